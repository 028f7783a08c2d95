{{- /* In kube-system, these rights would reach the cluster's own configuration. */}}
{{- if and (include "rbd-sidecar.usesKubernetes" .) (ne (toString .Values.keepRecords) "false") (ne .Release.Namespace "kube-system") }}
{{- $role := dict "root" . "kind" "Role" "name" (print .Release.Name "-records") "namespace" .Release.Namespace }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "rbd-sidecar.roleMetadata" $role | nindent 2 }}
rules:
  # Keep the records of deleted claims for `undelete`, and see which volumes `migrate` is moving.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, patch, delete]}
---
{{ include "rbd-sidecar.binding" $role }}
{{- end }}
