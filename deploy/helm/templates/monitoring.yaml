{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "semel.metadata" (list . "" .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "semel.selector" . | nindent 6 }}
  podMetricsEndpoints:
    {{- range $scheme := ternary (list "http") (list "http" "https") (empty .Values.tlsSecret) }}
    - port: {{ $scheme }}
      scheme: {{ $scheme }}
      interval: {{ $.Values.podMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "semel.job" $ | quote }}}
      {{- if eq $scheme "https" }}
      tlsConfig:
        {{- with $.Values.podMonitor.tlsConfig }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        serverName: {{ include "semel.name" $ }}.{{ $.Release.Namespace }}.svc
        ca: {secret: {name: {{ quote $.Values.tlsSecret }}, key: ca.crt}}
        {{- end }}
      {{- end }}
    {{- end }}
{{- end }}

{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- $values := . }}
{{- $file := $.Files.Get "files/alerts.yaml" }}
{{- range .disabled }}
{{- if not (contains (printf "alert: %s\n" .) $file) }}{{ fail (printf "prometheusRule.disabled: there is no alert %s" .) }}{{ end }}
{{- end }}
{{- $groups := (fromYaml $file).groups }}
{{- range $group := $groups }}
{{- $kept := list }}
{{- range $rule := .rules }}
{{- /* Every selector is narrowed to this installation. */}}
{{- $expr := regexReplaceAll "\\bsemel_[a-z0-9_:]+" .expr (printf "${0}{job=%q}" (include "semel.job" $)) }}
{{- $_ := set $rule "expr" (replace "}{" "," $expr) }}
{{- if .alert }}
{{- $_ = merge .labels (dict "namespace" $.Release.Namespace | merge (deepCopy $values.alertLabels)) }}
{{- $_ = set .annotations "runbook_url" (replace "docs/runbook.md" $values.runbookURL .annotations.runbook_url) }}
{{- end }}
{{- if not (has .alert $values.disabled) }}{{ $kept = append $kept $rule }}{{ end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "semel.metadata" (list $ "" .labels) | nindent 2 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- end }}

{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "semel.metadata" (list . "-dashboard" .Values.dashboard.labels) | nindent 2 }}
data:
  semel.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
