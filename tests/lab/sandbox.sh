# shellcheck shell=bash disable=SC2154 # dir and the addresses are set by the other files
# The namespaces that keep a native node away from the host.

namespaces=(--net --mount --uts --ipc --pid --fork --kill-child --mount-proc)

# Prints why this host cannot have a sandbox, or nothing.
sandbox_obstacle() {
  local error
  if ((EUID != 0)); then
    echo "a native node needs root"
  elif ! error=$(unshare --cgroup "${namespaces[@]}" mount -t sysfs sysfs /sys 2>&1); then
    echo "a native node needs namespaces of its own (${error%%$'\n'*})"
  else
    cgroup_obstacle
  fi
}

furnish_sandbox() {
  echo "$native_node" >/proc/sys/kernel/hostname
  ip link set lo up
  if [[ $ip_family == ipv6 ]]; then
    # Otherwise nothing can listen on an address until it has been found to be unique.
    echo 0 | tee /proc/sys/net/ipv6/conf/{all,default}/accept_dad >/dev/null
    echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
  fi
  # Without an address of its own, a bridge takes that of one of its ports, and changes it as pods come and go.
  ip link add cni0 address "$(mac_address 0)" type bridge
  ip addr add "$gateway/${network#*/}" dev cni0
  ip link set cni0 up
  # kube-proxy rewrites a Service address only after the kernel has found a route for it.
  ip route add "$service_network" dev cni0
  # Other nodes reach Services through this one, and must not be told to go round it.
  echo 0 | tee /proc/sys/net/ipv4/conf/{all,cni0}/send_redirects >/dev/null
  echo 1 >/proc/sys/net/ipv4/ip_forward
  mount --make-rprivate /
  mount_sys
  # The kubelet, containerd and the CNI plugins have paths under these three built in.
  mkdir -p var/lib var/log
  mount -t tmpfs tmpfs /run
  mount --bind var/lib /var/lib
  mount --bind var/log /var/log
  mask_sysctls
  mount --make-rshared /
}

# The kubelet sets these on start. It finds them set, and the host's stay as they are.
mask_sysctls() {
  local setting file
  mkdir sysctl
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=sysctl/${setting//\//_}
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
}
