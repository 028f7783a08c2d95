{{- if .Values.audit.enabled }}
{{- $name := print .Release.Name "-audit" }}
{{- $role := dict "root" . "kind" "ClusterRole" "name" $name "accounts" (list $name) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "rbd-sidecar.roleMetadata" $role | nindent 2 }}
rules:
  # Read the volumes, and why a claim is stuck.
  - {apiGroups: [""], resources: [persistentvolumeclaims, namespaces, events], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  # Name the workloads that have a volume, and the nodes that have it mapped.
  - {apiGroups: [""], resources: [pods, replicationcontrollers, nodes], verbs: [list]}
  - {apiGroups: [apps], resources: [statefulsets, replicasets, daemonsets, deployments], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
---
{{ include "rbd-sidecar.binding" $role }}
{{- $role = dict "root" . "kind" "Role" "name" $name "accounts" (list $name) "namespace" .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "rbd-sidecar.roleMetadata" $role | nindent 2 }}
rules:
  # See which moves are unfinished.
  - {apiGroups: [""], resources: [configmaps], verbs: [list]}
---
{{ include "rbd-sidecar.binding" $role }}
{{- end }}
