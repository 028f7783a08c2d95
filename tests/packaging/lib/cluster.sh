# shellcheck shell=bash
# One Ceph cluster and one control plane, which each check finds empty. Starting them anew would take
# longer than most checks.

SERVICE_ACCOUNT=system:serviceaccount:rbd-sidecar:rbd-sidecar

need_cluster() {
  if [[ -e $KUBECONFIG ]]; then
    empty_kubernetes
    empty_ceph
  else
    "$LAB" ceph-up
    # Without the controller manager's own expander, whatever happens to a claim is the sidecar's work.
    LAB_EXPANDER=off LAB_AUDIT=on "$LAB" kube-up "$DEFAULT_KUBERNETES" --pvclaimbinder-sync-period 1s \
      --controllers namespace,statefulset,garbagecollector --kube-api-qps 200 --kube-api-burst 400
    quietly kubectl create namespace staging
  fi
  load_lab
  earlier_requests=$(wc -l <"$LAB_STATE/kube/audit.log")
}

# Ceph knows the room in a pool only while a manager runs, which `remove_pods` ends.
need_room() {
  mkdir -p "$(pod_root mgr)"
  quietly "$LAB" manager-up
  eventually mentions '"max_avail":[1-9]' ceph df -f json
}

# Namespaces are emptied and kept, since deleting one takes five seconds.
empty_kubernetes() {
  local names
  quietly kubectl delete -A --all statefulsets,deployments,services,pods,pvc,pv,storageclasses,secrets --wait=false
  quietly kubectl delete -A --field-selector metadata.name=rbd-sidecar leases,serviceaccounts,clusterroles,clusterrolebindings
  names=$(kubectl get -A roles,rolebindings,configmaps -o json | jq '.items |= map(select(.metadata.name | test("^(rbd-sidecar|ceph-csi)")))')
  if [[ $names == *'"name"'* ]]; then quietly kubectl delete -f - <<<"$names"; fi
  quietly kubectl delete -A configmaps -l rbd-sidecar/record
  quietly kubectl label namespaces --all pod-security.kubernetes.io/enforce-
  eventually prints '' kubectl get -A pods,pvc,pv -o name
  quietly kubectl delete --raw /api/v1/namespaces/default/events
}

empty_ceph() {
  local names name
  names=$(rbd ls kube)
  for name in $names; do rbd rm --no-progress "kube/$name"; done
  names=$(rbd trash ls kube | cut -d ' ' -f 1)
  for name in $names; do rbd trash rm --no-progress --force "kube/$name"; done
}

# Ends what a check has left running, and removes its logs and files.
remove_pods() {
  local folder name
  for folder in "$LAB_STATE"/pods/*/; do
    name=$(basename "$folder")
    halt "$name"
    rm -rf "$folder" "$LAB_STATE/run/$name".*
  done
}

install_chart() { # [HELM FLAG...]
  quietly helm install rbd-sidecar "${CHART:-k8s/chart}" --namespace rbd-sidecar --create-namespace \
    --set image=registry.invalid/tested:1 --set 'secrets={kube-system/ceph-admin}' "$@"
}

set_values() { quietly helm upgrade rbd-sidecar k8s/chart --namespace rbd-sidecar --reuse-values "$@"; }

# What the server, as the ServiceAccount, has asked of the API server in this check: CODE VERB RESOURCE,
# once each. It fails if that is nothing.
requests() {
  tail -n "+$((earlier_requests + 1))" "$LAB_STATE/kube/audit.log" |
    jq -r --arg user "$SERVICE_ACCOUNT" 'select(.user.username == $user and .objectRef) |
      select(.userAgent // "" | startswith("kubectl") | not) |
      "\(.responseStatus.code) \(.verb) \([.objectRef | .resource, .subresource | values] | join("/"))"' |
    sort -u | grep .
}

requests_like() { requests | sed -En "/$1/p"; }

no_request_was_forbidden() { prints '' requests_like '^40[13] '; }
