# shellcheck shell=bash disable=SC2154 # dir, programs, gates and the addresses are set by the other files
# The native node: containerd, a kubelet and kube-proxy on the host's own kernel, in the sandbox.

native_node=node1

missing_native_packages() {
  missing_runtime_packages
  have ip || echo iproute2
  have iptables || echo iptables
}

# If this fails, native_obstacle names what is still missing.
install_native_packages() (
  [[ -n $(missing_native_packages) ]] && have apt-get || exit 0
  mkdir -p "$cache" && exec 9>"$cache/lock" && flock 9
  mapfile -t packages < <(missing_native_packages)
  ((${#packages[@]})) || exit 0
  say "installing ${packages[*]} with apt"
  # --no-remove: Debian's containerd and runc conflict with Docker's own packages.
  { apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-remove \
    --no-install-recommends -o DPkg::Lock::Timeout=120 "${packages[@]}"; } >&2 9>&- || true
)

# Prints why there can be no native node, or nothing. It installs what one needs.
native_obstacle() {
  local missing error path
  error=$(sandbox_obstacle)
  [[ -z $error ]] || { echo "$error" && return; }
  install_native_packages
  missing=$(missing_native_packages | xargs)
  if [[ -n $missing ]]; then
    echo "a native node needs $missing"
  elif ! error=$(unshare --net ip link add cni0 type bridge 2>&1); then
    echo "a native node needs a network bridge (${error%%$'\n'*})"
  elif [[ $ip_family == ipv6 ]] && ! error=$(unshare --net ip6tables -t nat -A POSTROUTING -j MASQUERADE 2>&1); then
    echo "a node with IPv6 needs a kernel that can translate its addresses (${error%%$'\n'*})"
  else
    for path in "$dir" "${programs[@]}"; do
      [[ $path =~ ^/(run|var/lib|var/log)/ ]] || continue
      echo "a native node has its own ${BASH_REMATCH[0]}, which would hide $path"
      return
    done
  fi
}

start_native_node() {
  local flags
  read -ra flags <<<"$KUBELET_FLAGS"
  write_node_config 0 .
  start containerd -c containerd.toml
  await containerd ctr -n k8s.io images import image.tar
  start kubelet "$gates" --config=kubelet.yaml --kubeconfig=kubeconfig --node-ip="$gateway" "${flags[@]}"
  await "the node to register" kubectl get node $native_node
  # Started any sooner, kube-proxy finds no node and backs off.
  start kube-proxy "$gates" --kubeconfig=kubeconfig --cluster-cidr="$network" --masquerade-all \
    --conntrack-max-per-core=0 --oom-score-adj=0
  await_node $native_node
  await "the rules of kube-proxy" "$iptables" -t nat -S KUBE-SERVICES
}
