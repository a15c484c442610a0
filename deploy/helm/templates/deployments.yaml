{{- range $role, $own := .Values.roles }}
{{- $pod := deepCopy $.Values.pod }}
{{- range $name, $value := $own }}{{ $_ := set $pod $name $value }}{{ end }}
{{- $component := dict "app.kubernetes.io/component" $role }}
{{- $selector := merge (include "semel.selector" $ | fromYaml) $component }}
{{- $secrets := include "semel.secrets" (dict "Values" $.Values "role" $role) | fromYaml }}
{{- $scheme := ternary "https" "http" (and (eq $role "api") (not (empty $.Values.tlsSecret))) }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "semel.metadata" (list $ (printf "-%s" $role) $component) | nindent 2 }}
spec:
  {{- if hasKey $own "replicas" }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (deepCopy $selector) (default dict $pod.labels) | toYaml | nindent 8 }}
      {{- /* Semel reads the tools file only at start. */}}
      annotations: {{- merge (dict "checksum/tools" (sha256sum $.Values.tools)) (default dict $pod.annotations) | toYaml | nindent 8 }}
    spec:
      terminationGracePeriodSeconds: {{ add $.Values.drainSeconds 20 }}
      automountServiceAccountToken: false
      {{- /* A Service named semel would add SEMEL_* variables. */}}
      enableServiceLinks: false
      securityContext: {{- toYaml $.Values.podSecurityContext | nindent 8 }}
      {{- with $.Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $name := list "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $pod $name }}
      {{ $name }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with $pod.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - {topologyKey: {{ . }}, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {{ toJson $selector }}}}
        {{- end }}
        {{- end }}
      containers:
        - name: semel
          {{- with $.Values.image }}
          image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - serve
            - --roles={{ $role }}
            - --listen=:8470
            - --data-dir=/var/lib/semel
            - --drain={{ $.Values.drainSeconds }}s
            - --log-format={{ $.Values.logFormat }}
            - --stream-replicas={{ $.Values.nats.streamReplicas }}
            {{- if $.Values.tools }}
            - --config=/etc/semel/semel.yaml
            {{- end }}
          env:
            - {name: PGSSLMODE, value: {{ $.Values.postgres.sslMode }}}
            {{- range $name, $from := $secrets.variables }}
            - {name: {{ $name }}, valueFrom: {secretKeyRef: {name: {{ quote $from.secret }}, key: {{ quote $from.key }}}}}
            {{- end }}
            {{- range $name, $_ := $secrets.files }}
            - {name: {{ $name }}, value: /run/semel/{{ lower $name }}}
            {{- end }}
            {{- with $.Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $.Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: {{ $scheme }}, containerPort: 8470}
          {{- /* It answers once the schema is migrated, which may take minutes. */}}
          startupProbe:
            httpGet: {path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            periodSeconds: 2
            failureThreshold: 300
          {{- /* It asks neither Postgres nor NATS: a restart would not bring them back. */}}
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 3
          {{- /* Requests still arrive while the Service forgets the pod. */}}
          {{- if and (eq $role "api") (semverCompare ">=1.30-0" $.Capabilities.KubeVersion.Version) }}
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- toYaml $.Values.securityContext | nindent 12 }}
          resources: {{- toYaml $pod.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/semel}
            - {name: tmp, mountPath: /tmp}
            {{- if $.Values.tools }}
            - {name: tools, mountPath: /etc/semel, readOnly: true}
            {{- end }}
            {{- if $secrets.files }}
            - {name: secrets, mountPath: /run/semel, readOnly: true}
            {{- end }}
            {{- with $pod.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if $.Values.tools }}
        - {name: tools, configMap: {name: {{ include "semel.name" $ }}-tools}}
        {{- end }}
        {{- with $secrets.files }}
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              {{- range $name, $from := . }}
              - secret: {name: {{ quote $from.secret }}, items: [{key: {{ quote $from.key }}, path: {{ lower $name }}}]}
              {{- end }}
        {{- end }}
        {{- with $pod.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "semel.metadata" (list $ (printf "-%s" $role) $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
{{- end }}
