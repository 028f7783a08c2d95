{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "rbd-sidecar.metadata" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The alerts and the dashboard select job="rbd-sidecar".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "rbd-sidecar.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # The label `namespace` of a claim's series is the claim's, and not the pod's.
      honorLabels: true
{{- end }}
