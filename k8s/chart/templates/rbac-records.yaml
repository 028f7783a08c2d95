{{- if and .Values.holdDeletes (or (not .Values.keepRecords) (eq .Release.Namespace "kube-system")) }}
{{- fail "holdDeletes needs keepRecords, and so a namespace other than kube-system" }}
{{- end }}
{{- if include "rbd-sidecar.usesKubernetes" . }}
{{- $role := dict "root" . "kind" "Role" "name" (print .Release.Name "-records") "namespace" .Release.Namespace }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "rbd-sidecar.roleMetadata" $role | nindent 2 }}
rules:
  # See which volumes `migrate` is moving. Without this, nothing is deleted.
  - {apiGroups: [""], resources: [configmaps], verbs: [list]}
  {{- /* In kube-system, these rights would reach the cluster's own configuration. */}}
  {{- if and .Values.keepRecords (ne .Release.Namespace "kube-system") }}
  # Keep the records of deleted claims for `undelete`.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch, delete]}
  {{- end }}
---
{{ include "rbd-sidecar.binding" $role }}
{{- end }}
