# shellcheck shell=bash
# Finds or fetches the programs that the lab runs. They are unpacked under LAB_TOOLS, never
# installed: Ceph's server packages would replace system packages and start services.

LAB_TOOLS=${LAB_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/rbd-sidecar}
CEPH_ROOT=$LAB_TOOLS/ceph
CEPH_LIB=$CEPH_ROOT/usr/lib/$(uname -m)-linux-gnu
export DEFAULT_KUBERNETES=1.30.3
# The last release. Its API must still be served, and its chart must still upgrade.
export RELEASED_COMMIT=f0f38b8

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

apt_update() {
  [[ ${apt_is_fresh:-} ]] || as_root apt-get -qq update >&2
  apt_is_fresh=yes
}

# Installs those of the named Debian packages that are missing.
need_packages() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  apt_update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends "${missing[@]}" >&2
}

# unpack_packages DIR PATTERN PACKAGE...: the packages, and their missing dependencies that match.
unpack_packages() {
  local root=$1 pattern=$2 stage deb wanted
  shift 2
  apt_update
  mapfile -t wanted < <(apt-get install -s --reinstall --no-install-recommends "$@" |
    awk '/^Inst/ {print $2}' | grep -E "$pattern")
  ((${#wanted[@]})) || die "apt does not offer $*"
  mkdir -p "$LAB_TOOLS"
  stage=$(mktemp -d "$LAB_TOOLS/stage.XXXXXX")
  (cd "$stage" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "${wanted[@]}" >&2)
  for deb in "$stage"/*.deb; do dpkg -x "$deb" "$stage/root"; done
  rm -rf "$root"
  mv "$stage/root" "$root"
  rm -r "$stage"
}

# Copies a folder of the last release.
unpack_released() { # FOLDER DESTINATION
  git cat-file -e "$RELEASED_COMMIT" || die "this clone lacks the commit $RELEASED_COMMIT; run git fetch --unshallow"
  git archive "$RELEASED_COMMIT" "$1" | tar -xC "$2"
}

# Sets LAB_PORT to the first of 50 ports: a lab's 10, then those of the run's own servers. They are locked until this
# shell and all that it has started have ended.
reserve_ports() {
  need_packages iproute2
  local locks=/tmp/rbd-sidecar-ports lock
  [[ -d $locks ]] || mkdir -m 1777 "$locks" || [[ -d $locks ]]
  for ((LAB_PORT = 17000; LAB_PORT < 19000; LAB_PORT += 50)); do
    mkdir -p "$locks/$LAB_PORT"
    exec {lock}<"$locks/$LAB_PORT"
    if flock -n "$lock" && [[ ! $(ss -Hltn "sport >= :$LAB_PORT and sport < :$((LAB_PORT + 50))") ]]; then
      export LAB_PORT
      return
    fi
    exec {lock}<&-
  done
  die "no free ports between 17000 and 19000"
}

crate_version() { sed -n 's/^version = "\(.*\)"/\1/p' "$(dirname "${BASH_SOURCE[0]}")/../../Cargo.toml"; }

link_tool() { # PROGRAM
  mkdir -p "$LAB_TOOLS/bin"
  ln -sfn "$1" "$LAB_TOOLS/bin/"
}

need_ceph() {
  need_packages librbd-dev librados-dev libfaketime python3 python3-yaml
  local version program
  version=$(dpkg-query -Wf '${Version}' librados2)
  # The daemons load a private library from librados2, so the two must be of one build.
  [[ $(cat "$CEPH_ROOT/version" 2>/dev/null) == "$version" && -x $LAB_TOOLS/bin/ceph-conf ]] && return
  say "Unpacking Ceph $version"
  unpack_packages "$CEPH_ROOT" '^(ceph|python3-|lib)' ceph-mon ceph-osd ceph-common
  # Wrappers keep the unpacked libraries away from every other program.
  mkdir -p "$LAB_TOOLS/bin"
  for program in ceph ceph-authtool ceph-conf ceph-mon ceph-osd monmaptool rados rbd; do
    {
      echo '#!/bin/sh'
      echo "export LD_LIBRARY_PATH='$CEPH_LIB:$CEPH_LIB/ceph:${CEPH_LIB/\/usr\/lib\//\/lib\/}'"
      echo "export PYTHONPATH='$CEPH_ROOT/usr/lib/python3/dist-packages'"
      echo "exec '$CEPH_ROOT/usr/bin/$program' \"\$@\""
    } >"$LAB_TOOLS/bin/$program"
    chmod +x "$LAB_TOOLS/bin/$program"
  done
  echo "$version" >"$CEPH_ROOT/version"
}

conda_program() { command -v micromamba || command -v mamba || command -v conda; }

from_conda() { # DIR SPEC...
  local prefix=$1
  shift
  say "Fetching $* from conda-forge"
  rm -rf "$prefix"
  "$(conda_program)" create -qy -p "$prefix" --override-channels -c conda-forge "$@" >&2
}

# download URL SUMS_URL FILE: FILE appears only if its SHA-256 is among the published ones.
download() {
  local url=$1 sums=$2 file=$3 sum published
  say "Downloading $url"
  mkdir -p "$(dirname "$file")"
  curl -fsSL --retry 3 -o "$file.part" "$url"
  published=$(curl -fsSL --retry 3 "$sums")
  sum=$(sha256sum <"$file.part" | cut -d ' ' -f 1)
  if [[ ! $sum || $published != *"$sum"* ]]; then
    rm "$file.part"
    die "$url does not match the checksum at $sums"
  fi
  chmod +x "$file.part"
  mv "$file.part" "$file"
}

# The folder with kube-apiserver, kube-controller-manager and kubectl of one version.
kubernetes_bin() { # VERSION
  if [[ ! ${KUBERNETES_BIN:-} ]]; then
    echo "$LAB_TOOLS/kubernetes-$1/bin"
  elif [[ -d $KUBERNETES_BIN/$1 ]]; then
    echo "$KUBERNETES_BIN/$1"
  else
    echo "$KUBERNETES_BIN"
  fi
}

need_kubernetes() { # VERSION [PROGRAM...]
  local version=$1 bin program url
  shift
  bin=$(kubernetes_bin "$version")
  need_packages curl ca-certificates openssl
  for program in kube-apiserver kube-controller-manager kubectl "$@"; do
    if [[ -x $bin/$program ]]; then
      continue
    elif [[ ${KUBERNETES_BIN:-} ]]; then
      die "KUBERNETES_BIN is set, but $bin has no $program"
    elif conda_program >/dev/null; then
      from_conda "${bin%/bin}" "kubernetes-server=$version" "kubernetes-node=$version" "kubernetes-client=$version"
    else
      url=${KUBERNETES_RELEASES:-https://dl.k8s.io/release}/v$version/bin/linux/$(dpkg --print-architecture)/$program
      download "$url" "$url.sha256" "$bin/$program"
    fi
  done
  [[ $("$bin/kube-apiserver" --version) == *" v${version%.*}."* ]] ||
    die "$bin does not hold Kubernetes ${version%.*}"
  [[ -x $LAB_TOOLS/etcd/usr/bin/etcd ]] || unpack_packages "$LAB_TOOLS/etcd" '^etcd-server$' etcd-server
}

# The makers' own build of a tool, for machines without conda.
from_release() { # NAME VERSION DIR
  local name=$1 version=$2 dir=$3 arch base
  arch=$(dpkg --print-architecture)
  mkdir -p "$dir/bin"
  case $name in
    grpcurl)
      base=https://github.com/fullstorydev/grpcurl/releases/download/v$version/grpcurl_$version
      download "${base}_linux_${arch/amd64/x86_64}.tar.gz" "${base}_checksums.txt" "$dir/archive"
      tar -xzf "$dir/archive" -C "$dir/bin" grpcurl
      ;;
    buf)
      base=https://github.com/bufbuild/buf/releases/download/v$version
      download "$base/buf-Linux-$(uname -m)" "$base/sha256.txt" "$dir/bin/buf"
      ;;
    helm)
      base=https://get.helm.sh/helm-v$version-linux-$arch.tar.gz
      download "$base" "$base.sha256sum" "$dir/archive"
      tar -xzf "$dir/archive" -C "$dir/bin" --strip-components 1 "linux-$arch/helm"
      ;;
    actionlint)
      base=https://github.com/rhysd/actionlint/releases/download/v$version/actionlint_$version
      download "${base}_linux_$arch.tar.gz" "${base}_checksums.txt" "$dir/archive"
      tar -xzf "$dir/archive" -C "$dir/bin" actionlint
      ;;
    cargo-deny) cargo install --locked --root "$dir" "cargo-deny@$version" ;;
  esac
}

need_tools() { # NAME...
  local name package version dir
  for name; do
    case $name in
      grpcurl) package=grpcurl version=1.9.3 ;;
      actionlint) package=actionlint version=1.7.12 ;;
      buf) package=buf version=1.66.0 ;;
      helm) package=kubernetes-helm version=3.19.0 ;;
      prometheus | promtool)
        dir=$LAB_TOOLS/prometheus
        [[ -x $dir/usr/bin/$name ]] || unpack_packages "$dir" '^(prometheus|promtool)$' prometheus
        link_tool "$dir/usr/bin/$name"
        continue
        ;;
      cargo-deny) package=cargo-deny version=0.19.0 ;;
      *) die "no recipe for $name" ;;
    esac
    dir=$LAB_TOOLS/$package-$version
    if [[ -x $dir/bin/$name ]]; then
      :
    elif conda_program >/dev/null; then
      from_conda "$dir" "$package=$version"
    else
      need_packages curl ca-certificates
      from_release "$name" "$version" "$dir"
    fi
    link_tool "$dir/bin/$name"
  done
}

# The Debian archive that this machine's apt uses.
debian_mirror() {
  local mirror=${DEBIAN_MIRROR:-}
  if [[ ! $mirror ]]; then
    apt_update
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  fi
  [[ $mirror ]] || die "apt has no Debian source; set DEBIAN_MIRROR"
  echo "$mirror"
}

# bootstrap_debian SUITE TARGET [MMDEBSTRAP FLAG...]
bootstrap_debian() {
  local suite=$1 target=$2 mirror
  shift 2
  need_packages mmdebstrap debian-archive-keyring
  mirror=$(debian_mirror)
  say "Bootstrapping Debian $suite"
  as_root mmdebstrap --quiet --variant=apt "$@" "$suite" "$target" "$mirror" >&2
}
