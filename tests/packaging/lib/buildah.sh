# shellcheck shell=bash
# Buildah with a store of its own under LAB_TOOLS, and base images made without a registry.

CONTAINERS=$LAB_TOOLS/containers

# Buildah keeps the Containerfile's cache mounts under TMPDIR. Chroot isolation needs no runtime,
# so it also works inside a container.
buildah() {
  mkdir -p "$CONTAINERS/tmp"
  as_root env TMPDIR="$CONTAINERS/tmp" BUILDAH_ISOLATION=chroot \
    buildah --root "$CONTAINERS/storage" --runroot "$CONTAINERS/run" "$@"
}

has_image() { buildah inspect --type image "$1" >/dev/null 2>&1; }

unpack_image() { # IMAGE FOLDER
  local container
  container=$(buildah from --pull-never "$1")
  as_root cp --archive "$(buildah mount "$container")" "$2"
  buildah rm "$container" >/dev/null
}

# Stands in for debian:SUITE-slim. Prints the image's name.
stand_in_debian() { # SUITE
  local image=localhost/stand-in/debian:$1 archive=$CONTAINERS/tmp/debian-$1.tar container
  if ! has_image "$image"; then
    bootstrap_debian "$1" "$archive"
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$archive" /
    # A mirror may be signed by an authority that only this machine knows.
    buildah copy --quiet "$container" /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "$container"
    buildah commit --quiet --rm "$container" "$image" >/dev/null
    as_root rm "$archive"
  fi
  echo "$image"
}

# Stands in for rust:VERSION-slim-SUITE, with this machine's toolchain. Prints the image's name.
stand_in_rust() { # SUITE
  local image base container toolchain part config=${CARGO_HOME:-$HOME/.cargo}/config.toml
  image=localhost/stand-in/rust:$(rustc --version | cut -d ' ' -f 2)-$1
  if ! has_image "$image"; then
    toolchain=$(rustc --print sysroot)
    [[ $toolchain != /usr ]] || die "the stand-in base needs a Rust toolchain from rustup"
    base=$(stand_in_debian "$1")
    container=$(buildah from --pull-never "$base")
    for part in bin/cargo bin/rustc lib; do
      buildah copy --quiet "$container" "$toolchain/$part" "/usr/local/$part"
    done
    [[ ! -f $config ]] || buildah copy --quiet "$container" "$config" /usr/local/cargo/
    buildah config --env CARGO_HOME=/usr/local/cargo "$container"
    buildah commit --quiet --rm "$container" "$image" >/dev/null
  fi
  echo "$image"
}
