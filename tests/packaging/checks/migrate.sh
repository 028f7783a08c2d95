# shellcheck shell=bash
# k8s/migrate-job.yaml, and the blocks of docs/migrate.md.

# Runs the Job's container with further arguments. Its only credential is the ServiceAccount's token.
run_job() { # [ARGUMENT...]
  local words args token config=$LAB_STATE/job.kubeconfig
  words=$(field '.spec.template.spec.containers[0].args' -n rbd-sidecar job/rbd-sidecar-migrate | jq -er '.[]')
  mapfile -t args <<<"${words/ceph-csi-config/${CONFIG_MAP:-ceph-csi-config}}"
  token=$(kubectl -n rbd-sidecar create token rbd-sidecar-migrate)
  sed -E "s/token: \"[^\"]*\"/token: \"$token\"/" "$KUBECONFIG" >"$config"
  sidecar "${args[@]}" --kubeconfig "$config" "$@"
}

# Does what the scheduler and kubelet would for the pod db-0, until the process has exited.
restart_the_pod_for() { # PID
  local ready='{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}'
  eventually mentions . field .metadata.deletionTimestamp pod/db-0
  quietly kubectl delete pod db-0 --force
  eventually mentions rbd.csi.ceph.com field .spec.csi.driver pv/data
  schedule_the_pod
  quietly kubectl patch pod db-0 --subresource status -p "$ready"
  wait "$1"
}

schedule_the_pod() {
  eventually quietly kubectl get pod db-0
  quietly kubectl create -f - <<<'{"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "db-0"}, "target": {"name": "node"}}'
}

the_job_has_the_rights_to_move_a_volume_and_take_it_back() {
  need_cluster
  legacy_volume data
  tests/lab/ceph-csi-objects
  quietly from_docs migrate start-job
  quietly kubectl create -f - <<END
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: db, image: registry.invalid/db}], volumes: [{name: a, persistentVolumeClaim: {claimName: data}}]}
END
  schedule_the_pod
  eventually fails_with 'default/data +statefulset/db +static, Retain +left IN_USE' run_job

  run_job --apply --restart-pods --rename --replace-classes >/dev/null 2>&1 &
  restart_the_pod_for $!
  prints rbd.csi.ceph.com field .provisioner storageclass/rbd
  mentions rbd-sidecar event_sources data VolumeMigrated

  quietly kubectl delete statefulset/db pod/db-0 --force
  eventually prints '' kubectl get pods -o name
  quietly kubectl -n default create role user-secret --verb get --resource secrets --resource-name ceph-user
  quietly kubectl -n default create rolebinding user-secret --role user-secret --serviceaccount rbd-sidecar:rbd-sidecar-migrate
  quietly run_job --apply --undo
  prints 'data ceph.com/rbd' field '.items[0].spec.rbd.image} {.items[1].provisioner' pv/data storageclass/rbd

  local config
  config=$(field '.data.config\.json' -n ceph-csi configmap/ceph-csi-config)
  quietly kubectl -n ceph-csi create configmap rook-ceph-csi-config --from-literal csi-cluster-config-json="$config"
  CONFIG_MAP=rook-ceph-csi-config quietly run_job --apply --replace-classes
  quietly kubectl -n rbd-sidecar label configmap replaced-class-rbd --overwrite rbd-sidecar/state=unfinished
  quietly paste_from_docs migrate remove-job
  prints '' kubectl get -A jobs,clusterroles,roles --field-selector metadata.name=rbd-sidecar-migrate -o name
  mentions moved-volume-data kubectl -n rbd-sidecar get configmaps
  quietly kubectl -n rbd-sidecar create configmap deleted-claim-a
  quietly kubectl -n rbd-sidecar label configmap deleted-claim-a rbd-sidecar/{record=deleted-claim,state=finished}
  quietly paste_from_docs migrate drop-records
  prints "$(lines configmap/{deleted-claim-a,replaced-class-rbd})" kubectl -n rbd-sidecar get configmaps -l rbd-sidecar/record -o name
  prints 'Bound data' field '.status.phase} {.spec.volumeName' pvc/data
  quietly kubectl -n rbd-sidecar delete configmaps -l rbd-sidecar/record
  quietly kubectl delete role/user-secret rolebinding/user-secret node/node csinode/node
}
