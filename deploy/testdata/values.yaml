# Every part of the chart, with TLS to everything.
tools: |
  tools:
    refund:
      http: {url: "${PROVIDER}/invoices/{args.invoice}/refunds"}
envFrom: [{secretRef: {name: semel-tools}}]
env: [{name: SEMEL_LOG_LEVEL, value: info}]
postgres:
  ca: {secret: authority}
  clientCertSecret: client
nats:
  ca: {secret: authority}
  clientCertSecret: client
  credentials: {secret: semel}
tlsSecret: server
ingress: {enabled: true, className: internal, host: semel.example, tlsSecret: public}
pod:
  labels: {team: payments}
  nodeSelector: {pool: general}
roles:
  dispatcher:
    replicas: 4
    nodeSelector: {egress: fixed}
podMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule:
  enabled: true
  labels: {release: prometheus}
  alertLabels: {team: payments}
  disabled: [SemelKeyConflicts]
  runbookURL: https://wiki.example/semel
dashboard: {enabled: true}
