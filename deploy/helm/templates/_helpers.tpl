{{/* It leaves room for a role's name. */}}
{{- define "semel.name" -}}
{{ ternary .Release.Name (printf "%s-semel" .Release.Name) (contains "semel" .Release.Name) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "semel.selector" -}}
app.kubernetes.io/name: semel
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "semel.labels" -}}
{{ include "semel.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: semel-{{ .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes the root, the object's suffix and its further labels. */}}
{{- define "semel.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "semel.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- merge (include "semel.labels" $root | fromYaml) (index . 2) | toYaml | nindent 2 }}
{{- end }}

{{/* The job label that tells this installation from others in one Prometheus. */}}
{{- define "semel.job" -}}
{{ .Release.Namespace }}/{{ include "semel.name" . }}
{{- end }}

{{/* A role's secrets, as variables and as files. Each role gets only those that it uses. */}}
{{- define "semel.secrets" -}}
{{- $v := .Values }}
variables:
  SEMEL_KEY: {{ toJson $v.key }}
  SEMEL_DATABASE_URL: {{ toJson $v.postgres.url }}
  {{- if ne .role "reconciler" }}
  SEMEL_NATS_URL: {{ toJson $v.nats.url }}
  {{- end }}
  {{- if eq .role "api" }}
  SEMEL_ADMIN_TOKEN: {{ toJson $v.adminToken }}
  {{- end }}
files:
  {{- if $v.postgres.ca.secret }}
  PGSSLROOTCERT: {{ toJson $v.postgres.ca }}
  {{- end }}
  {{- with $v.postgres.clientCertSecret }}
  PGSSLCERT: {secret: {{ quote . }}, key: tls.crt}
  PGSSLKEY: {secret: {{ quote . }}, key: tls.key}
  {{- end }}
  {{- if ne .role "reconciler" }}
  {{- if $v.nats.ca.secret }}
  SEMEL_NATS_CA: {{ toJson $v.nats.ca }}
  {{- end }}
  {{- if $v.nats.credentials.secret }}
  SEMEL_NATS_CREDS: {{ toJson $v.nats.credentials }}
  {{- end }}
  {{- with $v.nats.clientCertSecret }}
  SEMEL_NATS_CERT: {secret: {{ quote . }}, key: tls.crt}
  SEMEL_NATS_KEY: {secret: {{ quote . }}, key: tls.key}
  {{- end }}
  {{- end }}
  {{- if and (eq .role "api") $v.tlsSecret }}
  SEMEL_TLS_CERT: {secret: {{ quote $v.tlsSecret }}, key: tls.crt}
  SEMEL_TLS_KEY: {secret: {{ quote $v.tlsSecret }}, key: tls.key}
  {{- end }}
{{- end }}
