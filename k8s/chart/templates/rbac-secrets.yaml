{{- /* A namespace gets a Role only through a name in it: empty resourceNames would grant every Secret. */}}
{{- $namesIn := dict }}
{{- /* Helm reads `--set secrets={}` as one empty name. */}}
{{- range compact .Values.secrets }}
{{- $_ := set $namesIn (dir .) (append (get $namesIn (dir .) | default list) (base .)) }}
{{- end }}
{{- range $namespace, $names := $namesIn }}
{{- $role := dict "root" $ "kind" "Role" "name" (print $.Release.Name "-secrets") "namespace" $namespace "accounts" (include "rbd-sidecar.readers" $ | splitList ",") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "rbd-sidecar.roleMetadata" $role | nindent 2 }}
rules:
  # Read the Ceph keys that classes and volumes refer to.
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ uniq $names | toJson }}, verbs: [get]}
---
{{ include "rbd-sidecar.binding" $role }}
{{- end }}
