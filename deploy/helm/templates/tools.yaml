{{- with .Values.tools }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "semel.metadata" (list $ "-tools" dict) | nindent 2 }}
data: {{- dict "semel.yaml" . | toYaml | nindent 2 }}
{{- end }}
