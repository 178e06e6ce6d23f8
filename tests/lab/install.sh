# shellcheck shell=bash
# Finding and installing the programs.

default_version=1.34.3
conda_versions=(1.34.3 1.33.4 1.32.3 1.31.4)
pinned_versions=(1.36.2 1.35.0 "${conda_versions[@]}")
conda_etcd=3.4.16
official_etcd=3.5.21 # the 3.4 releases refuse to start on arm64
control_plane_programs=(etcd kube-apiserver kube-controller-manager kubectl)
node_programs=(kubelet kube-scheduler kube-proxy)
all_programs=("${control_plane_programs[@]}" "${node_programs[@]}")
cache=$(realpath -m "${XDG_CACHE_HOME:-${HOME:-}/.cache}/podfit-lab")
declare -A programs=()

# Fills `programs` with a path for each name. Sets `no_node` if the node's cannot be had.
find_programs() {
  local version=${KUBE_VERSION:-$default_version}
  [[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] || die "KUBE_VERSION is '$version'; try one of ${pinned_versions[*]}"
  if [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
    use_assets
  else
    install_version "$version" || die "could not install Kubernetes $version"
    take_programs "$cache/$version"
  fi
}

take_programs() {
  local name
  for name in "${all_programs[@]}"; do
    if [[ -z ${programs[$name]:-} && -x $1/$name ]]; then programs[$name]=$(realpath "$1/$name"); fi
  done
}

lacking() {
  local name names=()
  for name; do [[ -n ${programs[$name]:-} ]] || names+=("$name"); done
  echo "${names[*]}"
}

use_assets() {
  local needed=("${control_plane_programs[@]}") minor version missing why
  [[ -z ${SCHEDULER:-} ]] || needed+=(kube-scheduler)
  [[ -n $no_node ]] || needed+=("${node_programs[@]}")
  take_programs "$KUBEBUILDER_ASSETS"
  [[ -n ${programs[kube-apiserver]:-} ]] || die "KUBEBUILDER_ASSETS ($KUBEBUILDER_ASSETS) lacks kube-apiserver"
  [[ $("${programs[kube-apiserver]}" --version) =~ v([0-9]+\.[0-9]+) ]] ||
    die "the kube-apiserver in KUBEBUILDER_ASSETS does not tell its version"
  minor=${BASH_REMATCH[1]}
  [[ ${KUBE_VERSION:-$minor.} == "$minor".* ]] ||
    say "KUBE_VERSION=$KUBE_VERSION is ignored: KUBEBUILDER_ASSETS holds $minor"
  [[ -n $(lacking "${needed[@]}") ]] || return 0

  why="no $minor release is pinned"
  for version in "${pinned_versions[@]}"; do
    [[ $version == "$minor".* ]] || continue
    why="$version could not be installed"
    if install_version "$version"; then take_programs "$cache/$version"; fi
  done
  missing=$(lacking "${control_plane_programs[@]}")
  [[ -z $missing ]] || die "KUBEBUILDER_ASSETS lacks $missing, and $why"
  missing=$(lacking "${needed[@]}")
  [[ -z $missing ]] || no_node="KUBEBUILDER_ASSETS lacks $missing, and $why"
}

# A CRC finds damage, and is quick enough to check on every start.
fingerprint() { (cd "$1" && cksum "${all_programs[@]}"); }

is_installed() { [[ -s $1/fingerprint && $(fingerprint "$1" 2>&1) == "$(<"$1/fingerprint")" ]]; }

# Callers test the result, which turns `set -e` off, so each step from here on checks its own.
install_version() (
  target=$cache/$1 stage=$cache/$1.partial
  is_installed "$target" && exit
  mkdir -p "$cache" && exec 9>"$cache/lock" && flock 9 || exit
  is_installed "$target" && exit
  trap 'rm -rf "$stage"' EXIT
  rm -rf "$stage" "$target" && mkdir -p "$stage/bin" && cd "$stage" || exit
  conda=$(type -P micromamba || type -P mamba || type -P conda)
  source=official
  if [[ -n $conda && " ${conda_versions[*]} " == *" $1 "* ]]; then source=conda; fi
  case ${LAB_SOURCE:-$source} in
    conda) fetch_conda "${conda:-conda}" "$1" ;;
    official) fetch_official "$1" ;;
    *) die "LAB_SOURCE is '$LAB_SOURCE'; it must be conda or official" ;;
  esac || exit
  chmod 755 bin/* && fingerprint bin >bin/fingerprint && mv -T bin "$target"
)

fetch_conda() {
  local name
  say "installing Kubernetes $2 from conda-forge into $cache"
  "$1" create -q -y -p "$PWD/conda" --override-channels -c conda-forge \
    "kubernetes-server=$2" "kubernetes-client=$2" "etcd=$conda_etcd" >&2 ||
    die "conda-forge failed; LAB_SOURCE=official takes the official downloads instead"
  # Go programs need nothing else from the environment. Copies, because conda links these files
  # to its package cache, and damage to one would come back with every reinstall.
  for name in "${all_programs[@]}"; do cp "conda/bin/$name" bin/ || return; done
}

fetch_official() {
  local arch name url etcd
  case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64 | arm64) arch=arm64 ;;
    *) die "there are no downloads for $(uname -m); set KUBEBUILDER_ASSETS" ;;
  esac
  say "downloading Kubernetes $1 into $cache"
  for name in "${all_programs[@]}"; do
    [[ $name != etcd ]] || continue
    url=${LAB_KUBE_URL:-https://dl.k8s.io/release}/v$1/bin/linux/$arch/$name
    download "$url.sha256" sums
    download "$url" "bin/$name"
    verify "bin/$name" "$(awk '{ print $1 }' sums)"
  done
  url=${LAB_ETCD_URL:-https://github.com/etcd-io/etcd/releases/download}/v$official_etcd
  etcd=etcd-v$official_etcd-linux-$arch
  download "$url/SHA256SUMS" sums
  download "$url/$etcd.tar.gz" "$etcd.tar.gz"
  verify "$etcd.tar.gz" "$(awk -v file="$etcd.tar.gz" '$2 == file { print $1 }' sums)"
  tar -xzf "$etcd.tar.gz" -C bin --no-same-owner --strip-components=1 "$etcd/etcd"
}

download() { curl -fsSL --retry 2 --connect-timeout 20 -o "$2" "$1" || die "could not download $1"; }

verify() {
  local actual
  actual=$(sha256sum "$1" | cut -d' ' -f1)
  [[ -n $2 && $actual == "$2" ]] || die "wrong checksum for ${1##*/}: it is $actual, and should be ${2:-listed}"
}

# private_apt get|cache ARGUMENT...: apt with lists and downloads in the working folder, so that it needs no root.
private_apt() {
  mkdir -p lists/partial apt/archives/partial
  "apt-$1" -q -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/apt" -o Debug::NoLocking=1 \
    -o "APT::Sandbox::User=$(id -un)" "${@:2}"
}

# unpack_from_debian PATH_IN_PACKAGES DESTINATION PACKAGE...: installs nothing system-wide.
unpack_from_debian() (
  local stage package
  mkdir -p "$cache"
  stage=$(mktemp -d "$cache/debian.XXXXXX")
  trap 'rm -rf "$stage"' EXIT
  cd "$stage" || exit
  { private_apt get update && private_apt get download "${@:3}"; } >&2
  for package in ./*.deb; do dpkg-deb -x "$package" .; done
  mv -fT "$1" "$2"
)
