# shellcheck shell=bash
# A Kubernetes control plane with RBAC: etcd, kube-apiserver and kube-controller-manager.

kube_up() { # VERSION [CONTROLLER-MANAGER FLAG...]
  local version=$1 dir=$LAB_STATE/kube bin token
  local etcd=http://127.0.0.1:$((LAB_PORT + 6)) port=$((LAB_PORT + 8))
  shift
  need_kubernetes "$version"
  bin=$(kubernetes_bin "$version")
  mkdir -p "$dir" "$LAB_STATE/bin"
  ln -sf "$bin/kubectl" "$LAB_STATE/bin/"
  openssl ecparam -name prime256v1 -genkey -noout -out "$dir/sa.key"
  token=$(openssl rand -hex 16)
  echo "$token,admin,1,system:masters" >"$dir/tokens.csv"

  # Up to 1.23 both programs also listen on a fixed plain-text port unless told not to.
  local server_flags=() manager_flags=()
  if ((${version:2:2} < 24)); then
    server_flags=(--insecure-port 0) manager_flags=(--port 0)
  fi
  printf '%s\n' 'apiVersion: audit.k8s.io/v1' 'kind: Policy' 'omitStages: [RequestReceived]' 'rules:' \
    '- {level: None, users: [system:apiserver]}' '- {level: Metadata}' >"$dir/audit-policy.yaml"
  [[ ! ${LAB_AUDIT:-} ]] || server_flags+=(--audit-policy-file "$dir/audit-policy.yaml" --audit-log-path "$dir/audit.log")

  launch etcd "$LAB_TOOLS/etcd/usr/bin/etcd" --data-dir "$dir/etcd" --listen-client-urls "$etcd" \
    --advertise-client-urls "$etcd" --listen-peer-urls "http://127.0.0.1:$((LAB_PORT + 7))"
  launch kube-apiserver "$bin/kube-apiserver" --etcd-servers "$etcd" \
    --bind-address "$LAB_ADDR" --advertise-address "$LAB_ADDR" --endpoint-reconciler-type none \
    --secure-port "$port" --cert-dir "$dir" --service-cluster-ip-range 10.0.0.0/24 \
    --authorization-mode RBAC --token-auth-file "$dir/tokens.csv" --service-account-issuer lab \
    --service-account-key-file "$dir/sa.key" --service-account-signing-key-file "$dir/sa.key" \
    "${server_flags[@]}"
  cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: admin}}]
clusters: [{name: lab, cluster: {server: "https://$LAB_HOST:$port", certificate-authority: "$dir/apiserver.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
END
  await "the API server" kubectl get --raw /readyz
  [[ ${LAB_KCM:-on} == on ]] || return 0

  local expander=,persistentvolume-expander
  [[ ${LAB_EXPANDER:-on} == on ]] || expander=
  # Like the official image, the controller manager's PATH holds no rbd unless KCM_PATH adds one.
  launch kube-controller-manager env -u CEPH_CONF PATH="${KCM_PATH:-/nonexistent}" "$bin/kube-controller-manager" \
    --kubeconfig "$KUBECONFIG" --leader-elect=false --bind-address 127.0.0.1 --secure-port 0 \
    --service-account-private-key-file "$dir/sa.key" --flex-volume-plugin-dir "$dir/flex" \
    --controllers "persistentvolume-binder,pvc-protection,pv-protection,serviceaccount$expander" \
    "${manager_flags[@]}" "$@"
  await "the controller manager" kubectl get serviceaccount default
}

kube_upgrade() { # VERSION
  need_kubernetes "$1"
  relaunch_from "$(kubernetes_bin "$1")" kube-apiserver
  await "the API server" kubectl get --raw /readyz
  [[ ${LAB_KCM:-on} != on ]] || relaunch_from "$(kubernetes_bin "$1")" kube-controller-manager
}

kube_wipe() {
  local name
  for name in kube-controller-manager kube-apiserver etcd; do halt "$name"; done
  rm -r "$LAB_STATE/kube/etcd"
  relaunch etcd
  relaunch kube-apiserver
  await "the API server" kubectl get --raw /readyz
  relaunch kube-controller-manager
  await "the controller manager" kubectl get serviceaccount default
}

# Starts a daemon again with the same arguments, but with the program in another folder.
relaunch_from() { # FOLDER NAME
  local command
  mapfile -d '' command <"$LAB_STATE/run/$2.command"
  halt "$2"
  launch "$2" "${command[@]/#*\/$2/$1/$2}"
}
