{{- if include "rbd-sidecar.usesKubernetes" . }}
{{- $role := dict "root" . "kind" "ClusterRole" "name" .Release.Name }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "rbd-sidecar.roleMetadata" $role | nindent 2 }}
rules:
  # Find the claims that need work, their images and their classes' credentials.
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  # See that no pod or node has an image that is to be rolled back.
  - {apiGroups: [""], resources: [pods, nodes], verbs: [list]}
  # Tell a claim's owner what happened.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if .Values.watchClaims }}
  # Record the size that Ceph confirmed, and hand the claim on to kubelet.
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims/status], verbs: [patch]}
  {{- end }}
  {{- if .Values.csiConfigMap }}
  # See that no VolumeSnapshot needs an orphan that is to be purged.
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [list]}
  {{- end }}
  {{- if or .Values.holdDeletes .Values.autogrow.prometheus }}
  # Read the annotations of namespaces, and note a hold or a growth on the volume.
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
  {{- end }}
  {{- if .Values.autogrow.prometheus }}
  # Read the annotations of StatefulSets, and raise a claim's request.
  - {apiGroups: [apps], resources: [statefulsets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [patch]}
  {{- end }}
  {{- with .Values.provisioner }}
  # Provision and delete. A finalizer holds a claim while its image has no volume yet.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [patch]}
  # Annotate a volume before deleting its image. Seeing that write come back proves the watch current.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
  # See whether the retired provisioner still has a leader, in whichever namespace it runs.
  - {apiGroups: [""], resources: [endpoints], resourceNames: [{{ replace "/" "-" . | quote }}], verbs: [list]}
  {{- end }}
---
{{ include "rbd-sidecar.binding" $role }}
{{- end }}
