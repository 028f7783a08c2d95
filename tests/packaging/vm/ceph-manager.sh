# shellcheck shell=bash
# A Ceph manager with only the module to which ceph-csi hands its deletes. Without that module's retries,
# ceph-csi can never delete a cloned volume.

source tests/lab/manager.sh

start_ceph_manager() {
  quietly ceph auth caps client.kube mon 'profile rbd' osd 'profile rbd pool=kube' mgr 'profile rbd'
  launch_manager rbd_support
  eventually prints '[]' timeout 10 ceph --id kube rbd task list
}
