apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rbd-sidecar.metadata" . | nindent 2 }}
