{{- if include "rbd-sidecar.usesKubernetes" . }}
{{- $role := dict "root" . "kind" "Role" "name" (print .Release.Name "-lease") "namespace" .Release.Namespace }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "rbd-sidecar.roleMetadata" $role | nindent 2 }}
rules:
  # Elect a leader. RBAC cannot limit a create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ .Release.Name }}], verbs: [get, update]}
---
{{ include "rbd-sidecar.binding" $role }}
{{- end }}
