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

{{/* Takes root, kind, name, for a Role its namespace, and accounts unless that is only the server's. */}}
{{- define "rbd-sidecar.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  {{- include "rbd-sidecar.roleMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
  {{- range .accounts | default (list .root.Release.Name) }}
  - {kind: ServiceAccount, namespace: {{ $.root.Release.Namespace }}, name: {{ . }}}
  {{- end }}
{{- end }}

{{- define "rbd-sidecar.roleMetadata" -}}
name: {{ .name }}
{{- with .namespace }}
namespace: {{ quote . }}
{{- end }}
labels:
  {{- include "rbd-sidecar.labels" .root | nindent 2 }}
{{- end }}

{{/* The ServiceAccounts that go from a volume to its image, with commas between them. */}}
{{- define "rbd-sidecar.readers" -}}
{{ .Release.Name }}{{ if .Values.audit.enabled }},{{ .Release.Name }}-audit{{ end }}
{{- end }}

{{/* Not empty if any controller runs. */}}
{{- define "rbd-sidecar.usesKubernetes" -}}
{{- if or .Values.watchClaims .Values.provisioner .Values.holdDeletes .Values.claimMetrics .Values.autogrow.prometheus }}yes{{ end }}
{{- end }}
