# What `chart-values` prints for the lab's class.
secrets:
  - kube-system/ceph-admin
csiConfigMap: ""
