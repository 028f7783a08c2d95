# Rendered from k8s/chart by tests/packaging/render; change the chart, not this file.
# It needs your image and grants no Secret: see docs/install.md.
apiVersion: v1
kind: Namespace
metadata:
  name: rbd-sidecar
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Source: rbd-sidecar/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rbd-sidecar
  namespace: rbd-sidecar
  labels:
    app.kubernetes.io/name: rbd-sidecar
    app.kubernetes.io/instance: rbd-sidecar
---
# Source: rbd-sidecar/templates/rbac-volumes.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rbd-sidecar
  labels:
    app.kubernetes.io/name: rbd-sidecar
    app.kubernetes.io/instance: rbd-sidecar
rules:
  # Find the claims that need work, their images and their classes' credentials.
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  # See that no pod or node has an image that is to be rolled back.
  - {apiGroups: [""], resources: [pods, nodes], verbs: [list]}
  # Tell a claim's owner what happened.
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Record the size that Ceph confirmed, and hand the claim on to kubelet.
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims/status], verbs: [patch]}
---
# Source: rbd-sidecar/templates/rbac-volumes.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rbd-sidecar
  labels:
    app.kubernetes.io/name: rbd-sidecar
    app.kubernetes.io/instance: rbd-sidecar
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rbd-sidecar}
subjects:
  - {kind: ServiceAccount, namespace: rbd-sidecar, name: rbd-sidecar}
---
# Source: rbd-sidecar/templates/rbac-lease.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbd-sidecar-lease
  namespace: "rbd-sidecar"
  labels:
    app.kubernetes.io/name: rbd-sidecar
    app.kubernetes.io/instance: rbd-sidecar
rules:
  # Elect a leader. RBAC cannot limit a create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [rbd-sidecar], verbs: [get, update]}
---
# Source: rbd-sidecar/templates/rbac-records.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rbd-sidecar-records
  namespace: "rbd-sidecar"
  labels:
    app.kubernetes.io/name: rbd-sidecar
    app.kubernetes.io/instance: rbd-sidecar
rules:
  # See which volumes `migrate` is moving. Without this, nothing is deleted.
  - {apiGroups: [""], resources: [configmaps], verbs: [list]}
  # Keep the records of deleted claims for `undelete`.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch, delete]}
---
# Source: rbd-sidecar/templates/rbac-lease.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbd-sidecar-lease
  namespace: "rbd-sidecar"
  labels:
    app.kubernetes.io/name: rbd-sidecar
    app.kubernetes.io/instance: rbd-sidecar
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rbd-sidecar-lease}
subjects:
  - {kind: ServiceAccount, namespace: rbd-sidecar, name: rbd-sidecar}
---
# Source: rbd-sidecar/templates/rbac-records.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rbd-sidecar-records
  namespace: "rbd-sidecar"
  labels:
    app.kubernetes.io/name: rbd-sidecar
    app.kubernetes.io/instance: rbd-sidecar
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rbd-sidecar-records}
subjects:
  - {kind: ServiceAccount, namespace: rbd-sidecar, name: rbd-sidecar}
---
# Source: rbd-sidecar/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rbd-sidecar
  namespace: rbd-sidecar
  labels:
    app.kubernetes.io/name: rbd-sidecar
    app.kubernetes.io/instance: rbd-sidecar
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: rbd-sidecar
      app.kubernetes.io/instance: rbd-sidecar
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rbd-sidecar
        app.kubernetes.io/instance: rbd-sidecar
    spec:
      serviceAccountName: rbd-sidecar
      # A Service named rbd-sidecar would add variables with the settings' prefix.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rbd-sidecar
          image: "registry.invalid/rbd-sidecar:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            - {name: RBD_SIDECAR_CLAIM_METRICS, value: "false"}
            - {name: RBD_SIDECAR_DRY_RUN, value: "false"}
            - {name: RBD_SIDECAR_HOLD_DELETES, value: "false"}
            - {name: RBD_SIDECAR_HTTP_LISTEN, value: "0.0.0.0:9928"}
            - {name: RBD_SIDECAR_LEADER_ELECT, value: "true"}
            - {name: RBD_SIDECAR_LEADER_ELECT_NAME, value: "rbd-sidecar"}
            - {name: RBD_SIDECAR_PROTECT_BOUND, value: "true"}
            - {name: RBD_SIDECAR_STATE_NAMESPACE, value: "rbd-sidecar"}
            - {name: RBD_SIDECAR_TRASH_PERIOD, value: "7d"}
            - {name: RBD_SIDECAR_WATCH_CLAIMS, value: "true"}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/rbd-sidecar}
          args: ["serve"]
          ports:
            - {name: metrics, containerPort: 9928}
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 160Mi
            requests:
              cpu: 10m
              memory: 64Mi
      volumes:
        - {name: socket, emptyDir: {}}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: rbd-sidecar
                    app.kubernetes.io/instance: rbd-sidecar
