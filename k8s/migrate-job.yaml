# Runs `rbd-sidecar migrate` inside the cluster, for operators whose machine has no route to Ceph.
# Set the image, the arguments and the names in the last two Roles: see docs/migrate.md.
# These rights are wide, so delete the file's objects when the move is done.
apiVersion: v1
kind: ServiceAccount
metadata: {name: rbd-sidecar-migrate, namespace: rbd-sidecar}
---
apiVersion: batch/v1
kind: Job
metadata: {name: rbd-sidecar-migrate, namespace: rbd-sidecar}
spec:
  # A run that has left volumes would only leave them again. Read its log.
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: rbd-sidecar-migrate
      restartPolicy: Never
      enableServiceLinks: false
      # On SIGTERM it puts back the volumes that are half way.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        # Remove this line before Kubernetes 1.19.
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rbd-sidecar
          image: registry.invalid/rbd-sidecar:0.1.0
          # As it is, it only prints the plan. Add --apply, and any other flag.
          args:
            - migrate
            - --all-namespaces
            - --csi-class=csi-rbd
            - --csi-config-map=ceph-csi/ceph-csi-config
            - --log-level=info
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rbd-sidecar-migrate}
rules:
  # Swap the PVs and the classes.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, create, delete]}
  # Have a claim bound again at once, keep its pending resize, and explain ClaimLost.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list]}
  - {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # See who has a volume, and whether ceph-csi runs where its pod may go.
  - {apiGroups: [""], resources: [pods, nodes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [get]}
  # End an attachment that Kubernetes has deleted, which its attacher cannot do while the PV is away.
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, patch]}
  # Tell a mistyped namespace from one with nothing to move.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  # Evict only pods that will come back, and rename no image that a workload has as an inline volume.
  - {apiGroups: [apps], resources: [statefulsets, replicasets, daemonsets, deployments], verbs: [get, list]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [get, list]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rbd-sidecar-migrate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rbd-sidecar-migrate}
subjects: [{kind: ServiceAccount, namespace: rbd-sidecar, name: rbd-sidecar-migrate}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: rbd-sidecar-migrate, namespace: rbd-sidecar}
rules:
  # The saved records, and the Lease that keeps two runs apart.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [rbd-sidecar-migrate], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rbd-sidecar-migrate, namespace: rbd-sidecar}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rbd-sidecar-migrate}
subjects: [{kind: ServiceAccount, namespace: rbd-sidecar, name: rbd-sidecar-migrate}]
---
# The in-tree classes' Secrets. `rbd-sidecar audit` lists them; add a Role for each further namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: rbd-sidecar-migrate, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [ceph-admin], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rbd-sidecar-migrate, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rbd-sidecar-migrate}
subjects: [{kind: ServiceAccount, namespace: rbd-sidecar, name: rbd-sidecar-migrate}]
---
# ceph-csi's ConfigMap, or Rook's two, and the Secrets that --csi-class names.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: rbd-sidecar-migrate, namespace: ceph-csi}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [ceph-csi-config, rook-ceph-csi-config, rook-ceph-csi-mapping-config]
    verbs: [get]
  - {apiGroups: [""], resources: [secrets], resourceNames: [csi-rbd-secret], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: rbd-sidecar-migrate, namespace: ceph-csi}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rbd-sidecar-migrate}
subjects: [{kind: ServiceAccount, namespace: rbd-sidecar, name: rbd-sidecar-migrate}]
