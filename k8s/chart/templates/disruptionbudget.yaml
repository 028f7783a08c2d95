{{- if and .Values.disruptionBudget .Values.replicas }}
apiVersion: policy/{{ semverCompare ">=1.21.0-0" .Capabilities.KubeVersion.Version | ternary "v1" "v1beta1" }}
kind: PodDisruptionBudget
metadata:
  {{- include "rbd-sidecar.metadata" . | nindent 2 }}
spec:
  # Unlike minAvailable, this never keeps a node with the only replica from being drained.
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "rbd-sidecar.labels" . | nindent 6 }}
{{- end }}
