{{- with .Values.csiConfigMap }}
{{- $role := dict "root" $ "kind" "Role" "name" (print $.Release.Name "-csi") "namespace" (dir .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "rbd-sidecar.roleMetadata" $role | nindent 2 }}
rules:
  # Look up the monitors of a static ceph-csi volume by its clusterID.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ base . | quote }}], verbs: [get]}
---
{{ include "rbd-sidecar.binding" $role }}
{{- end }}
