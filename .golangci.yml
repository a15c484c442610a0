version: "2"
linters:
  default: standard
  enable: [bodyclose, depguard, durationcheck, errorlint, makezero, nilnesserr, rowserrcheck, unconvert, unparam]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    staticcheck:
      dot-import-whitelist: [github.com/semel-dev/semel/internal/testenv]
    depguard:
      rules:
        rules-do-no-io:
          files: ["**/internal/rules/*.go", "**/schemas/*.go"]
          deny:
            - {pkg: github.com/jackc, desc: decisions and types do no I/O}
            - {pkg: github.com/nats-io, desc: decisions and types do no I/O}
        client-stays-light:
          files: ["**/outbox/*.go", "!$test"]
          deny:
            - {pkg: github.com/nats-io, desc: a client needs only Postgres}
            - {pkg: github.com/semel-dev/semel/internal/catalog, desc: a client needs only Postgres}
        doors-hold-no-sql:
          files: ["**/internal/httpapi/*.go", "**/internal/*door/*.go", "**/internal/console/*.go"]
          deny:
            - {pkg: github.com/jackc, desc: doors call internal/service}
            - {pkg: github.com/semel-dev/semel/internal/rules, desc: doors call internal/service}
  exclusions:
    rules:
      # A deferred clean-up has nobody to tell.
      - linters: [errcheck]
        source: "^\\s*defer "
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
