{{- $scheme := ternary "http" "https" (empty .Values.tlsSecret) -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "semel.metadata" (list . "" dict) | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "semel.selector" . | nindent 4 }}
    app.kubernetes.io/component: api
  ports:
    - {name: {{ $scheme }}, appProtocol: {{ $scheme }}, port: {{ .Values.service.port }}, targetPort: 8470}
{{- with .Values.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "semel.metadata" (list $ "" dict) | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- /* Without a Secret, the controller's own certificate is used. */}}
  tls:
    - hosts: [{{ required "ingress.host is needed" .host | quote }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          {{- range list "/v1" "/mcp" "/a2a" "/console" }}
          - {path: {{ . }}, pathType: Prefix, backend: {service: {name: {{ include "semel.name" $ }}, port: {name: {{ $scheme }}}}}}
          {{- end }}
{{- end }}
{{- end }}
