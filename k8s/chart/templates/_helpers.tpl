{{- define "rbd-sidecar.labels" -}}
app.kubernetes.io/name: rbd-sidecar
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{/* The metadata of an object in the release's namespace. Ends inside the labels. */}}
{{- define "rbd-sidecar.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "rbd-sidecar.labels" . | nindent 2 }}
{{- end }}

{{/* A binding of the ServiceAccount. Takes root, kind, name and, for a Role, namespace. */}}
{{- define "rbd-sidecar.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  {{- include "rbd-sidecar.roleMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ .root.Release.Namespace }}, name: {{ .root.Release.Name }}}
{{- end }}

{{- define "rbd-sidecar.roleMetadata" -}}
name: {{ .name }}
{{- with .namespace }}
namespace: {{ quote . }}
{{- end }}
labels:
  {{- include "rbd-sidecar.labels" .root | nindent 2 }}
{{- end }}

{{/* Not empty if any controller runs. */}}
{{- define "rbd-sidecar.usesKubernetes" -}}
{{- if or .Values.watchClaims .Values.provisioner }}yes{{ end }}
{{- end }}
