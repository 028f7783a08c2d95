{{- with .Values.csiConfigMap }}
{{- $role := dict "root" $ "kind" "Role" "name" (print $.Release.Name "-csi") "namespace" (dir .) "accounts" (include "rbd-sidecar.readers" $ | splitList ",") }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "rbd-sidecar.roleMetadata" $role | nindent 2 }}
rules:
  # Look up the monitors of a static ceph-csi volume by its clusterID.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ base . | quote }}], verbs: [get]}
  {{- if eq (base .) "rook-ceph-csi-config" }}
  # Rook keeps the mapping between clusterIDs in a ConfigMap of its own.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [rook-ceph-csi-mapping-config], verbs: [get]}
  {{- end }}
---
{{ include "rbd-sidecar.binding" $role }}
{{- end }}
