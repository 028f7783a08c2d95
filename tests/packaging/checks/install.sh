# shellcheck shell=bash
# docs/install.md, followed step by step.

export image=registry.invalid/tested:1 secrets=kube-system/ceph-admin values=tests/packaging/checks/secret-values.yaml

the_page_lists_the_volumes_that_would_be_deleted() {
  need_cluster
  legacy_volume data
  legacy_volume abandoned
  quietly kubectl patch pv data abandoned -p '{"spec": {"persistentVolumeReclaimPolicy": "Delete"}}'
  quietly kubectl delete pvc abandoned
  eventually prints 'abandoned kube/abandoned' from_docs install list-doomed
  volume=abandoned quietly from_docs install retain
  prints '' from_docs install list-doomed
}

the_page_lists_the_secrets() {
  need_cluster
  legacy_volume data
  quietly kubectl create -f - <<END
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: in-tree}, provisioner: kubernetes.io/rbd,
 parameters: {monitors: 127.0.0.1, adminSecretName: other-admin}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: cephfs}, provisioner: ceph.com/cephfs,
 parameters: {adminSecretName: not-for-rbd}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: bare}, provisioner: ceph.com/rbd}
END
  export PATH=$LAB_STATE/programs:$PATH values=$LAB_STATE/values.yaml
  prints "$(lines default/other-admin kube-system/ceph-admin)" from_docs install list-secrets
  quietly from_docs install chart-values
  quietly from_docs install helm-install
  prints yes kubectl auth can-i get secret/other-admin -n default --as system:serviceaccount:rbd-sidecar:rbd-sidecar
}

a_dry_run_names_the_claim_and_writes_nothing() {
  need_cluster
  legacy_volume data
  request_size data 2
  quietly from_docs install helm-install
  start_replica dry-run
  eventually mentions 'would.*default/data|default/data.*would' pod_log dry-run
  stop_pod dry-run
  mentions '200 list persistentvolumeclaims' requests
  prints '' requests_like ' (create|update|patch|delete) '
  prints "$(gibibytes 1)" image_size data
  no_request_was_forbidden
}

the_leader_grows_the_claim_and_the_standby_takes_over() {
  need_cluster
  legacy_volume data
  request_size data 2
  quietly from_docs install helm-install
  quietly from_docs install helm-start
  start_replica first
  eventually has_grown data 2
  eventually mentions rbd-sidecar event_sources data FileSystemResizeRequired
  start_replica second
  prints 1 metric first leader
  prints 0 metric second leader
  stop_pod first
  request_size data 3
  eventually has_grown data 3
  prints 1 metric second leader
  no_request_was_forbidden
}

the_chart_grants_only_the_listed_secrets() {
  need_cluster
  legacy_volume data
  install_chart
  only_listed_secrets_can_be_read
}

only_listed_secrets_can_be_read() {
  local token=$LAB_STATE/reader.kubeconfig
  give_kubeconfig "$token"
  quietly kubectl apply -f - <<<'{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "unlisted", "namespace": "kube-system"}}'
  quietly kubectl --kubeconfig "$token" -n kube-system get secret ceph-admin
  fails_with Forbidden kubectl --kubeconfig "$token" -n kube-system get secret unlisted
  fails_with Forbidden kubectl --kubeconfig "$token" -n kube-system get secrets
  fails_with Forbidden kubectl --kubeconfig "$token" -n default get secret ceph-user
}

the_provisioner_has_the_rights_it_needs() {
  need_cluster
  legacy_volume data
  install_chart
  quietly from_docs provisioner helm-provisioner
  set_values --set watchClaims=false
  start_replica provisioner
  new_claim fresh ceph.com/rbd
  eventually prints Bound field .status.phase pvc/fresh
  local name fresh_volume
  name=$(image_of fresh)
  fresh_volume=$(volume_of fresh)
  prints "$(gibibytes 1)" image_size "$name"
  quietly kubectl delete pvc fresh --timeout "${PATIENCE}s"
  eventually fails_with NotFound kubectl get pv "$fresh_volume"
  mentions "$name" rbd trash ls kube
  no_request_was_forbidden
}

create_csi_configuration() {
  quietly kubectl apply -f - <<END
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: ceph-csi-config, namespace: kube-system},
 data: {config.json: '[{"clusterID": "lab", "monitors": ["$LAB_MON"]}]'}}
---
{apiVersion: v1, kind: Secret, metadata: {name: csi}, stringData: {userID: kube, userKey: "$LAB_KEY"}}
END
}

static_csi_volumes_have_the_rights_they_need() {
  need_cluster
  rbd create kube/static --size 1G --image-feature layering
  create_csi_configuration
  quietly kubectl create -f - <<END
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: static}, provisioner: rbd.csi.ceph.com,
 allowVolumeExpansion: true}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: static}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  storageClassName: static
  csi:
    driver: rbd.csi.ceph.com
    volumeHandle: static
    nodeStageSecretRef: {namespace: default, name: csi}
    volumeAttributes: {clusterID: lab, pool: kube, staticVolume: "true", imageFeatures: layering}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: static},
 spec: {accessModes: [ReadWriteOnce], storageClassName: static, volumeName: static, resources: {requests: {storage: 1Gi}}}}
END
  install_chart --set csiConfigMap=kube-system/ceph-csi-config \
    --set 'secrets={default/csi}' --set 'storageClasses={static,other}'
  start_replica csi
  eventually prints Bound field .status.phase pvc/static
  request_size static 2
  eventually has_grown static 2
  no_request_was_forbidden
}

holds_and_autogrow_have_the_rights_they_need() {
  need_cluster
  need_room
  legacy_volume data
  csi_volume doomed
  mkdir -p "$(pod_root figures)"
  launch_figures "$((LAB_PORT + 10))" default/data 90
  install_chart --set "holdDeletes=true,trashPeriod=1s,autogrow.prometheus=http://127.0.0.1:$((LAB_PORT + 10))" \
    --set csiConfigMap=kube-system/ceph-csi-config --set 'secrets={kube-system/ceph-admin,default/csi}'
  start_replica protector
  claim=data quietly from_docs autogrow annotate
  eventually has_grown data 2
  eventually prints rbd-sidecar/held provisioner_of doomed
  quietly kubectl delete pvc doomed
  eventually prints rbd.csi.ceph.com provisioner_of doomed
  no_request_was_forbidden

  csi_volume kept
  eventually prints rbd-sidecar/held provisioner_of kept
  quietly from_docs install helm-uninstall
  PATH=$LAB_STATE/programs:$PATH quietly from_docs install hand-back
  prints rbd.csi.ceph.com provisioner_of kept
}

the_readmes_install_holds_deletes() {
  need_cluster
  csi_volume data
  quietly kubectl create -f - <<END
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: csi}, provisioner: rbd.csi.ceph.com,
  parameters: {clusterID: lab, pool: kube,
    csi.storage.k8s.io/provisioner-secret-name: ceph-admin, csi.storage.k8s.io/provisioner-secret-namespace: kube-system}}
END
  export PATH=$LAB_STATE/programs:$PATH values=$LAB_STATE/values.yaml
  quietly from_docs README install
  start_replica holder
  eventually prints rbd-sidecar/held provisioner_of data
  quietly kubectl delete pvc data
  eventually mentions until field .metadata.annotations pv/data
}

provisioner_of() { field '.metadata.annotations.pv\.kubernetes\.io/provisioned-by' "pv/$1"; }

# A bound volume with a handle of ceph-csi's own.
csi_volume() { # NAME
  local uuid
  uuid=$(</proc/sys/kernel/random/uuid)
  rbd create "kube/csi-vol-$uuid" --size 1G --image-feature layering
  create_csi_configuration
  quietly kubectl create -f - <<END
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: $1, annotations: {pv.kubernetes.io/provisioned-by: rbd.csi.ceph.com}},
  spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, persistentVolumeReclaimPolicy: Delete,
    csi: {driver: rbd.csi.ceph.com, volumeHandle: 0001-0003-lab-0000000000000001-$uuid,
      nodeStageSecretRef: {namespace: default, name: csi}, volumeAttributes: {clusterID: lab, pool: kube, imageName: csi-vol-$uuid}}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: $1},
  spec: {accessModes: [ReadWriteOnce], volumeName: $1, resources: {requests: {storage: 1Gi}}}}
END
}

issue_certificate() { # FOLDER NAME
  quietly openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout "$1/$2.key" -out "$1/$2.crt" \
    -subj "/CN=$2" -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false -CA "$1/ca.crt" -CAkey "$1/ca.key"
}

the_grpc_service_serves_only_allowed_clients() {
  need_cluster
  rbd create kube/data --size 1G
  local etc name
  etc=$(pod_root grpc)/etc
  mkdir -p "$etc/tls" "$etc/ceph"
  echo "$LAB_KEY" >"$etc/ceph/key"
  quietly openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca \
    -keyout "$etc/tls/ca.key" -out "$etc/tls/ca.crt"
  for name in tls backup monitoring stranger; do issue_certificate "$etc/tls" "$name"; done
  install_chart --set watchClaims=false \
    --set 'grpc.enabled=true,grpc.tlsSecret=tls,grpc.allowClients={backup},grpc.readOnlyClients={monitoring}' \
    --set "ceph.monitors=$LAB_MON,ceph.user=kube,ceph.keySecret=ceph"
  prints grpc field '.spec.ports[0].targetPort' -n rbd-sidecar service/rbd-sidecar
  start_replica grpc
  local call=(sidecar info kube/data --endpoint "127.0.0.1:${GRPC_PORT[grpc]}" --tls-ca "$etc/tls/ca.crt")
  quietly "${call[@]}" --tls-cert "$etc/tls/backup.crt" --tls-key "$etc/tls/backup.key"
  fails_with allow-client "${call[@]}" --tls-cert "$etc/tls/stranger.crt" --tls-key "$etc/tls/stranger.key"
  call+=(--tls-cert "$etc/tls/monitoring.crt" --tls-key "$etc/tls/monitoring.key")
  quietly "${call[@]}"
  call[1]=restore
  fails_with read-only-client "${call[@]}"
}

deployed_setting() { # NAME
  field ".spec.template.spec.containers[0].env[?(@.name==\"RBD_SIDECAR_$1\")].value" -n rbd-sidecar deployment/rbd-sidecar
}

deployed_image() { field '.spec.template.spec.containers[0].image' -n rbd-sidecar deployment/rbd-sidecar; }

an_upgrade_from_the_release_keeps_the_values_and_adds_the_rights() {
  need_cluster
  unpack_released k8s/chart "$LAB_STATE"
  CHART=$LAB_STATE/k8s/chart install_chart --set trashPeriod=30d
  local may_list_pods=(kubectl auth can-i list pods -A --as system:serviceaccount:rbd-sidecar:rbd-sidecar)
  fails_with no "${may_list_pods[@]}"
  image=registry.invalid/tested:2 quietly from_docs install helm-upgrade
  prints registry.invalid/tested:2 deployed_image
  prints yes "${may_list_pods[@]}"
  prints 30d deployed_setting TRASH_PERIOD
  prints true deployed_setting PROTECT_BOUND
  set_values --set protectBound=false
  quietly from_docs install helm-upgrade
  prints false deployed_setting PROTECT_BOUND
}

values_that_an_older_chart_left_are_refused_with_the_way_out() {
  need_cluster
  cp -r k8s/chart "$LAB_STATE/older"
  # Nothing is rendered of it, so its values may lack what the templates need.
  rm -r "$LAB_STATE/older/templates"
  to_json <k8s/chart/values.yaml | jq 'del(.audit, .protectBound)' >"$LAB_STATE/older/values.yaml"
  CHART=$LAB_STATE/older install_chart --set trashPeriod=30d
  fails_with 'the values lack protectBound.*--reset-then-reuse-values' \
    helm upgrade rbd-sidecar k8s/chart --namespace rbd-sidecar --reuse-values
  image=registry.invalid/tested:2 quietly from_docs install helm-upgrade
  prints 30d deployed_setting TRASH_PERIOD
  prints true deployed_setting PROTECT_BOUND
}

# A Deployment of the same name in another namespace, and a claim, neither of which an uninstall may touch.
add_bystanders() {
  legacy_volume data
  quietly kubectl create deployment rbd-sidecar --image "$image"
}

only_the_bystanders_are_left() {
  local rights
  rights=$(kubectl get clusterroles,clusterrolebindings,roles,rolebindings -A -o name)
  fails_with '^$' grep rbd-sidecar <<<"$rights"
  prints default field '.items[*].metadata.namespace' deployments -A
  prints Bound field .status.phase pvc/data
  quietly kubectl -n kube-system get secret ceph-admin
}

helm_uninstalls_only_the_release() {
  need_cluster
  add_bystanders
  install_chart
  quietly paste_from_docs install helm-uninstall
  only_the_bystanders_are_left
}

install_yaml_works_without_helm() {
  need_cluster
  add_bystanders
  quietly from_docs install plain-install
  prints "$image" deployed_image
  prints true deployed_setting DRY_RUN
  quietly from_docs install plain-start
  only_listed_secrets_can_be_read
  start_replica plain
  quietly from_docs install enlarge
  eventually has_grown data 4
  stop_pod plain
  no_request_was_forbidden

  secrets='' fails_with secrets paste_from_docs install plain-uninstall
  quietly kubectl -n rbd-sidecar create configmap moved-volume-a
  quietly kubectl -n rbd-sidecar label configmap moved-volume-a rbd-sidecar/state=unfinished
  fails_with moved-volume-a paste_from_docs install plain-uninstall
  quietly kubectl -n rbd-sidecar delete configmap moved-volume-a
  prints "$image" deployed_image
  quietly paste_from_docs install plain-uninstall
  only_the_bystanders_are_left
}
