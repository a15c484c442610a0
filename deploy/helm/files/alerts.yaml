# Compose mounts this file, and the chart makes a PrometheusRule of it. One job is one installation.
#
# Every process reads the same figures from Postgres, so they are joined with max, never summed.
# For the same reason a counter's growth is its value now less its least in the window:
# increase() would miss what happened while one process replaced another.
groups:
  - name: semel-pipeline
    rules:
      - alert: SemelDown
        expr: absent(semel_role)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Semel process can be scraped
          description: Semel is down, or Prometheus has lost it. No other Semel alert can fire.
          runbook_url: docs/runbook.md#semeldown

      - alert: SemelDatabaseUnreachable
        expr: max by (job) (semel_database_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Semel cannot read Postgres
          description: No process can read Postgres, so intents are neither accepted nor run.
          runbook_url: docs/runbook.md#semeldatabaseunreachable

      - alert: SemelDatabaseRewound
        expr: max by (job) (semel_database_rewound) == 1
        labels: {severity: critical}
        annotations:
          summary: Semel's database has lost commits
          description: Intents that look unsent may have run, so no call is made until someone runs semel recover.
          runbook_url: docs/runbook.md#semeldatabaserewound

      - alert: SemelBrokerUnreachable
        expr: max by (job) (semel_broker_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Semel cannot reach NATS
          description: No process is connected to NATS. Intents are accepted and kept, but do not run.
          runbook_url: docs/runbook.md#semelbrokerunreachable

      - alert: SemelProcessCutOff
        expr: |
          (semel_database_up == 0 and on (job) max by (job) (semel_database_up) == 1)
          or
          (semel_broker_up == 0 and on (job) max by (job) (semel_broker_up) == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One Semel process cannot reach Postgres or NATS
          description: "{{ $labels.instance }} cannot reach a server that other processes can."
          runbook_url: docs/runbook.md#semelprocesscutoff

      - alert: SemelAPIDown
        expr: max by (job) (semel_role) unless on (job) semel_role{role="api"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Semel's API is down
          description: No process runs the API, so only SQL and Go callers can submit intents.
          runbook_url: docs/runbook.md#semelapidown

      # A stage has one alert, whether it is gone or stuck. The value is the wait, or 0 if it is gone.
      - alert: SemelRelayStalled
        expr: |
          (0 * max by (job) (semel_role) unless on (job) semel_role{role="relay"})
          or
          (
            max by (job) (semel_oldest_age_seconds{stage=~"outbox|results"}) > 60
            unless on (job) max by (job) (semel_broker_up) == 0
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Semel's relay is not publishing
          description: >-
            {{ if gt $value 0.0 }}Work has waited {{ humanizeDuration $value }} for a relay{{ else }}No process runs the relay{{ end }}.
            Intents are accepted and kept, but do not run, and results are not published.
          runbook_url: docs/runbook.md#semelrelaystalled

      # A long queue that still moves is SemelDispatcherBehind.
      - alert: SemelDispatcherStalled
        expr: |
          (0 * max by (job) (semel_role) unless on (job) semel_role{role="dispatcher"})
          or
          (
            max by (job) (semel_oldest_age_seconds{stage="broker"}) > 120
            unless on (job) increase(semel_attempts_total[2m]) > 0
            unless on (job) semel_database_rewound == 1
            unless on (job) max by (job) (semel_broker_up) == 0
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Semel's dispatcher is not calling tools
          description: >-
            {{ if gt $value 0.0 }}Work has waited {{ humanizeDuration $value }} for a dispatcher{{ else }}No process runs the dispatcher{{ end }}.
            Intents are accepted and kept, but do not run.
          runbook_url: docs/runbook.md#semeldispatcherstalled

      - alert: SemelReconcilerStalled
        expr: |
          (0 * max by (job) (semel_role) unless on (job) semel_role{role="reconciler"})
          or
          max by (job) (semel_oldest_age_seconds{stage="audit"}) > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Semel's reconciler is not keeping up
          description: >-
            {{ if gt $value 0.0 }}Records have waited {{ humanizeDuration $value }} for a reconciler{{ else }}No process runs the reconciler{{ end }}.
            Unknown outcomes may not be probed, and the counters behind other alerts are late.
          runbook_url: docs/runbook.md#semelreconcilerstalled

      - alert: SemelDispatcherBehind
        expr: |
          max by (job) (semel_oldest_age_seconds{stage="broker"}) > 600
          and on (job) increase(semel_attempts_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Semel's dispatchers are behind
          description: Calls are being made, but the oldest intent has waited {{ humanizeDuration $value }} for its turn.
          runbook_url: docs/runbook.md#semeldispatcherbehind

      - alert: SemelLongTransaction
        expr: max by (job) (semel_oldest_transaction_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A transaction keeps vacuum from Semel's outbox
          description: It has been open for {{ humanizeDuration $value }}. Every stage slows down until it ends.
          runbook_url: docs/runbook.md#semellongtransaction

  - name: semel-outcomes
    rules:
      - alert: SemelDoubleEffect
        expr: max by (job, tool) (semel_double_effects_total) - min by (job, tool) (min_over_time(semel_double_effects_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: An intent took effect more than once
          description: "{{ $value }} intent(s) of {{ $labels.tool }} acted more than once in the last hour."
          runbook_url: docs/runbook.md#semeldoubleeffect

      - alert: SemelUnknownsNeedPerson
        expr: max by (job) (semel_depth{stage="escalated"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Unknown outcomes need a person
          description: "{{ $value }} intent(s) may have acted, and no probe can tell. They keep their locks until they are resolved."
          runbook_url: docs/runbook.md#semelunknownsneedperson

      - alert: SemelUnknownsPilingUp
        expr: max by (job) (semel_depth{stage="escalated"}) >= 100
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Many unknown outcomes need a person
          description: "{{ $value }} intents may have acted, and no probe can tell."
          runbook_url: docs/runbook.md#semelunknownspilingup

      # A pause holds probes too.
      - alert: SemelReconciliationSlow
        expr: |
          max by (job) (semel_oldest_age_seconds{stage="unknown"}) > 1800
          unless on (job) semel_depth{stage="escalated"} > 0
          unless on (job) semel_tool_held == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An unknown outcome is neither settled nor escalated
          description: The oldest has been in doubt for {{ humanizeDuration $value }}.
          runbook_url: docs/runbook.md#semelreconciliationslow

      - alert: SemelLockQueueStuck
        expr: |
          max by (job) (semel_oldest_age_seconds{stage="lock"}) > 3600
          unless on (job) semel_tool_held == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Intents wait long for a lock
          description: The oldest has waited {{ humanizeDuration $value }}. The holder is often an unknown.
          runbook_url: docs/runbook.md#semellockqueuestuck

      - alert: SemelHeldTooLong
        expr: max by (job) (semel_oldest_age_seconds{stage="paced"}) > 12 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Held intents may expire
          description: A pause, an outage or a limit has held one for {{ humanizeDuration $value }}. By default none is sent after 24 hours.
          runbook_url: docs/runbook.md#semelheldtoolong

  - name: semel-providers
    rules:
      # Trials go on only while intents wait and the tool is not paused, so a pause ends the page.
      - alert: SemelProviderDown
        expr: |
          max by (job, tool) (semel_tool_held{cause="outage"}) == 1
          and on (job, tool) increase(semel_attempts_total[3m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A provider is failing
          description: Semel holds the intents of {{ $labels.tool }}, and tries one at a time.
          runbook_url: docs/runbook.md#semelproviderdown

      - alert: SemelCredentialsRefused
        expr: |
          max by (job, tool) (semel_attempts_total{outcome="unauthorized"})
          - min by (job, tool) (min_over_time(semel_attempts_total{outcome="unauthorized"}[10m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: A provider refuses Semel's credentials
          description: "{{ $labels.tool }} got 401 {{ $value }} times in 10 minutes. Those intents wait."
          runbook_url: docs/runbook.md#semelcredentialsrefused

      - record: job_tool_outcome:semel_attempts:growth15m
        expr: max by (job, tool, outcome) (semel_attempts_total) - min by (job, tool, outcome) (min_over_time(semel_attempts_total[15m]))

      - alert: SemelCallsInDoubt
        expr: |
          (sum by (job, tool) (job_tool_outcome:semel_attempts:growth15m{outcome=~"in_doubt|lapsed"}) >= 10)
          / sum by (job, tool) (job_tool_outcome:semel_attempts:growth15m) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Many calls end in doubt
          description: "{{ humanizePercentage $value }} of the attempts of {{ $labels.tool }} in 15 minutes ended in doubt."
          runbook_url: docs/runbook.md#semelcallsindoubt

      - alert: SemelCallsRefused
        expr: |
          (sum by (job, tool) (job_tool_outcome:semel_attempts:growth15m{outcome="refused"}) >= 10)
          / sum by (job, tool) (job_tool_outcome:semel_attempts:growth15m) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A provider refuses most calls
          description: "{{ humanizePercentage $value }} of the attempts of {{ $labels.tool }} in 15 minutes were refused."
          runbook_url: docs/runbook.md#semelcallsrefused

  - name: semel-callers
    rules:
      - alert: SemelCrossSourceDuplicates
        expr: max by (job, tool) (semel_cross_source_duplicates_total) - min by (job, tool) (min_over_time(semel_cross_source_duplicates_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Two sources submit the same action
          description: "{{ $value }} duplicate(s) of {{ $labels.tool }} in the last hour came from another source than the first. They were absorbed."
          runbook_url: docs/runbook.md#semelcrosssourceduplicates

      - alert: SemelKeyConflicts
        expr: |
          max by (job, tool) (semel_conflicts_total) - min by (job, tool) (min_over_time(semel_conflicts_total[15m])) >= 10
          or
          max by (job) (semel_sql_conflicts_total) - min by (job) (min_over_time(semel_sql_conflicts_total[15m])) >= 10
        labels: {severity: warning}
        annotations:
          summary: Callers reuse keys for other requests
          description: "{{ $value }} submissions {{ with $labels.tool }}of {{ . }}{{ else }}through SQL{{ end }} in 15 minutes were refused as conflicts, and did not run."
          runbook_url: docs/runbook.md#semelkeyconflicts

      - alert: SemelConsumerBehind
        expr: max by (job) (semel_oldest_age_seconds{stage="consumers"}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A consumer of results is behind
          description: A durable consumer has left a result unacknowledged for {{ humanizeDuration $value }}.
          runbook_url: docs/runbook.md#semelconsumerbehind

      - alert: SemelWebhooksBehind
        expr: max by (job) (semel_oldest_age_seconds{stage="webhooks"}) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A webhook is not taking results
          description: The oldest delivery has waited {{ humanizeDuration $value }}.
          runbook_url: docs/runbook.md#semelwebhooksbehind
