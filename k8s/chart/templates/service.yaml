{{- if .Values.grpc.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "rbd-sidecar.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "rbd-sidecar.labels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 9927, targetPort: grpc}
{{- end }}
