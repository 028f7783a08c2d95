# The image that you built and pushed, with its tag or digest. Required unless replicas is 0.
image: ""
imagePullPolicy: IfNotPresent
# For a private registry, such as [{name: NAME}].
imagePullSecrets: []

# One leads. 0 installs the ServiceAccount and its rights alone, for an expander that runs elsewhere.
replicas: 2

# The Secrets that may be read, each as NAMESPACE/NAME. No other can be.
secrets: []

# Grow the volumes of claims that ask for more.
watchClaims: true
# Let the controllers log what they would do, and write nothing. It does not cover gRPC calls.
dryRun: false
# Serve only these classes. Empty means all.
storageClasses: []
# Provision and delete the volumes of classes with this provisioner, such as ceph.com/rbd.
provisioner: ""
# ceph-csi's ConfigMap as NAMESPACE/NAME, without which no image of ceph-csi's can be found.
csiConfigMap: ""
# Give ceph-csi's volumes the trash period. Before you switch it off or uninstall, see docs/install.md.
holdDeletes: false
# Export each claim's size and allocated bytes, and each pool's room.
claimMetrics: false
# Grow annotated claims before they fill. A CA and a token go in extraArgs and extraVolumes.
autogrow:
  # The address of a Prometheus that has kubelet's figures, such as http://prometheus.monitoring:9090.
  prometheus: ""
  # Those of this cluster's series, if it has several clusters, such as [cluster=blue].
  labels: []

# Refuse a gRPC call that would delete or shrink the image of a bound volume. Has no effect unless
# a controller runs.
protectBound: true
# How long a deleted image can be restored.
trashPeriod: 7d
# Let the pods write ConfigMaps in the release's namespace, which `undelete` needs. Never in kube-system.
keepRecords: true

# More flags of `rbd-sidecar serve`, such as --allow-pool=kube.
extraArgs: []

# A cluster of the sidecar's own, for gRPC calls that name none and for --purge-pool.
ceph:
  monitors: ""
  user: admin
  # A Secret in the release's namespace with the user's key under `key`.
  keySecret: ""

# A Service for the gRPC API on port 9927, with mutual TLS.
grpc:
  enabled: false
  # A Secret in the release's namespace with tls.crt, tls.key, and the clients' CA as ca.crt.
  tlsSecret: ""
  # Serve only certificates with these names. Empty means all that the CA signed.
  allowClients: []
  # Also serve certificates with these names, but refuse them every change.
  readOnlyClients: []

# These two need the Prometheus Operator. The labels are for its selectors.
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A CronJob that runs `rbd-sidecar audit`, with a ServiceAccount of its own. A run with findings fails,
# and its log is the report. Name the volumes' own Secrets in `secrets` too, or those are unchecked.
audit:
  enabled: false
  schedule: 17 5 * * *
  # Such as --ignore=blocks-upgrade.
  extraArgs: []
  # Empty means the server's.
  resources: {}

# Let a drain evict only one replica at a time.
disruptionBudget: false

# Reach Ceph through the node's network. Its ports 9928 and, with grpc.enabled, 9927 must be free,
# so each replica needs a node of its own. The namespace needs the Pod Security level `privileged`.
hostNetwork: false
# Listen on IPv6 as well. Needed where pods have no IPv4 address; fails on a kernel without IPv6.
ipv6: false

resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 160Mi}
nodeSelector: {}
tolerations: []
priorityClassName: ""
# Replaces the default, which prefers a node of its own for each replica.
affinity: {}
# One without a labelSelector spreads the server's pods.
topologySpreadConstraints: []
# The rest also applies to the audit's pods.
podLabels: {}
# Such as k8s.v1.cni.cncf.io/networks, for Multus.
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
