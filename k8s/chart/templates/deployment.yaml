{{- if .Values.replicas }}
{{- $labels := include "rbd-sidecar.labels" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rbd-sidecar.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if .Values.hostNetwork }}
  # A new pod cannot start on a node where an old one has the ports.
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  selector:
    matchLabels:
      {{- $labels | nindent 6 }}
  template:
    metadata:
      {{- include "rbd-sidecar.podMetadata" (dict "root" . "labels" $labels) | nindent 6 }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      {{- include "rbd-sidecar.podSpec" . | nindent 6 }}
      containers:
        - {{ include "rbd-sidecar.container" (dict "root" . "settings" (include "rbd-sidecar.settings" . | fromYaml)) | indent 10 | trim }}
            - {name: socket, mountPath: /run/rbd-sidecar}
            {{- if .Values.grpc.enabled }}
            - {name: tls, mountPath: /etc/rbd-sidecar/tls, readOnly: true}
            {{- end }}
          args: {{ prepend .Values.extraArgs "serve" | toJson }}
          ports:
            - {name: metrics, containerPort: 9928}
            {{- if .Values.grpc.enabled }}
            - {name: grpc, containerPort: 9927}
            {{- end }}
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
      {{- include "rbd-sidecar.volumes" . | nindent 6 }}
        - {name: socket, emptyDir: {}}
        {{- if .Values.grpc.enabled }}
        - name: tls
          secret: {secretName: {{ required "grpc.enabled needs grpc.tlsSecret" .Values.grpc.tlsSecret | quote }}, defaultMode: 0440}
        {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- $labels | nindent 20 }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ set (deepCopy .) "labelSelector" (.labelSelector | default (dict "matchLabels" (fromYaml $labels))) | toJson }}
        {{- end }}
      {{- end }}
{{- end }}
