# No image is published: build deploy/Dockerfile and push it. A digest takes the place of the tag.
image: {repository: semel, tag: dev, digest: "", pullPolicy: IfNotPresent}
imagePullSecrets: []

# The text of the tools file: --set-file tools=semel.yaml. Without it, the tools already in the database are used.
tools: ""
# Every role gets these: the variables that the tools file names, and any others, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: []
envFrom: []

# The chart makes no Secret. Each "secret" names one of yours, in the release's namespace.
key: {secret: semel, key: key}
adminToken: {secret: semel, key: admin-token}

postgres:
  url: {secret: semel, key: database-url}
  # An sslmode in the URL overrides this.
  sslMode: verify-full
  # Without a ca, the public authorities are trusted.
  ca: {secret: "", key: ca.crt}
  # A Secret with tls.crt and tls.key.
  clientCertSecret: ""

nats:
  # A tls:// URL insists on TLS, as does a ca.
  url: {secret: semel, key: nats-url}
  ca: {secret: "", key: ca.crt}
  clientCertSecret: ""
  credentials: {secret: "", key: nats.creds}
  # A single server needs 1.
  streamReplicas: 3

# A Secret with tls.crt and tls.key, with which the API speaks TLS. The other roles serve only health and metrics.
tlsSecret: ""
service: {type: ClusterIP, port: 8470, annotations: {}}
# It routes the API, the gateways and the console; not health and metrics, which need no token.
ingress: {enabled: false, className: "", host: "", tlsSecret: "", annotations: {}}

# Keep it above your tools' longest timeout. A pod's grace period is 20 s more.
drainSeconds: 35
logFormat: json

roles:
  api: {replicas: 2}
  relay: {replicas: 2}
  dispatcher: {replicas: 2}
  reconciler: {replicas: 2}

# A role can replace each of these, beside its replicas.
pod:
  # No memory limit, since a dispatcher that is killed leaves its calls in doubt.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  annotations: {}
  labels: {}
  serviceAccountName: ""
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # By default a role's pods prefer different nodes and zones.
  topologySpreadConstraints: []
  volumes: []
  volumeMounts: []

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# These two need the Prometheus Operator, and the labels by which your Prometheus selects them.
podMonitor:
  enabled: false
  labels: {}
  interval: 15s
  # How to check the API's certificate. By default: tlsSecret's ca.crt, and the name SERVICE.NAMESPACE.svc.
  tlsConfig: {}
prometheusRule:
  enabled: false
  labels: {}
  # Added to every alert, for routing.
  alertLabels: {}
  # The names of alerts to leave out.
  disabled: []
  # Where your people can read the runbook.
  runbookURL: docs/runbook.md

# A ConfigMap, for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
