# Every value that shapes the pods, as an operator would write it.
hostNetwork: true
disruptionBudget: true
audit: {enabled: true}
podLabels: {tier: 1}
podAnnotations:
  k8s.v1.cni.cncf.io/networks: rook-ceph/public
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: storage, operator: Exists}]}]
topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}
extraEnv: [{name: RBD_SIDECAR_CEPH_TIMEOUT, value: 20s}]
extraVolumes: [{name: conf, configMap: {name: ceph-conf}}]
extraVolumeMounts: [{name: conf, mountPath: /etc/ceph}]
