# shellcheck shell=bash
# The images that the node has; it can pull none.

SIDECAR_IMAGE=localhost/rbd-sidecar:test

# Saves an image that holds one static program and nothing else.
save_program() { # IMAGE PROGRAM ARCHIVE [CONFIG FLAG...]
  local container
  container=$(buildah from scratch)
  buildah copy --quiet "$container" "$2" /usr/local/bin/
  buildah config --env PATH=/usr/local/bin "${@:4}" "$container"
  buildah commit --quiet --rm "$container" "docker-archive:$3:$1" >/dev/null
}

save_busybox() { # FOLDER
  save_program localhost/busybox:test "$NODE_DISK/busybox" "$1/busybox.tar" --entrypoint '["busybox", "sleep", "86400"]'
}

save_images() { # FOLDER
  mkdir -p "$1"
  IMAGE=$SIDECAR_IMAGE IMAGE_ARCHIVE=$1/sidecar.tar tests/packaging/build-image --stand-in >/dev/null
  save_busybox "$1"
  # Under the name that kubeadm gives it. Like the official image, it has no rbd and no shell.
  save_program "registry.k8s.io/kube-controller-manager:v$DEFAULT_KUBERNETES" \
    "$(kubernetes_bin "$DEFAULT_KUBERNETES")/kube-controller-manager" "$1/manager.tar"
}
