# shellcheck shell=bash disable=SC2154 # dir, gates and the addresses are set by the other files
# Nodes in virtual machines, vm1 and up, on cgroup v2. The working folder is the cluster's.
#
# Beside a native node, each is plugged into the sandbox's bridge. Otherwise they meet at a hub that qemu runs, and
# each has a second link, to qemu's user network, which lets it out to the API server alone, and lets the host in to its
# kubelet alone.

# ext4 asks for crc32c only when it mounts a disk, so that is no dependency of its module.
node_modules=(virtio_pci virtio_blk virtio_net crc32c_generic ext4 9pnet_virtio 9p overlay veth bridge)

# start_vm_nodes COUNT
start_vm_nodes() {
  local number
  (($1)) || return 0
  use_vm_packages
  mkdir initramfs
  cp "$here/vm-boot" initramfs/init
  pack_initramfs initramfs initramfs.cpio "${node_modules[@]}"
  has_native_node || start_hub "$1"
  for number in $(seq "$1"); do start_vm_node "$number"; done
}

start_hub() {
  local number links=()
  for number in $(seq "$1"); do
    links+=(-netdev "stream,id=vm$number,server=on,addr.type=unix,addr.path=vm$number.socket")
    links+=(-netdev "hubport,id=port$number,hubid=0,netdev=vm$number")
  done
  start_as hub qemu -machine none "${links[@]}"
  await "the hub" test -S "vm$1.socket"
}

start_vm_node() {
  local name=vm$1 link flags port outside=()
  if has_native_node; then
    ip tuntap add "$name" mode tap
    ip link set "$name" master cni0 up
    link=tap,ifname=$name,script=no,downscript=no
    flags=--node-ip=$(node_address "$1")
  else
    register_behind_hub "$name"
    link=stream,server=off,addr.type=unix,addr.path=$name.socket
    port=$(free_ports)
    flags="--cloud-provider=external --port=$port"
    outside=(-netdev "$(user_network "$1" "$port")" -device "virtio-net-pci,netdev=outside,romfile=")
  fi
  build_disk "$1" "$gates $flags $KUBELET_FLAGS"
  start_as "$name" boot initramfs.cpio -m 3072 -smp 2 -drive "file=$name.disk,format=raw,if=virtio,cache=unsafe" \
    -virtfs local,path=shared,mount_tag=shared,security_model=none \
    -netdev "$link,id=link" -device "virtio-net-pci,netdev=link,romfile=,mac=$(mac_address "$1")" "${outside[@]}"
}

# user_network NUMBER KUBELET_PORT
# It resets every connection that it sees and does not know, whoever that is meant for, so it cannot be on the hub.
user_network() {
  printf %s "user,id=outside,restrict=on,ipv6=off,net=$network,host=10.88.255.1,dns=10.88.255.2,dhcpstart=10.88.255.3" \
    ",guestfwd=tcp:$gateway:$api_port-cmd:busybox nc 127.0.0.1 $api_port" \
    ",hostfwd=tcp:127.0.0.1:$2-$(node_address "$1"):$2"
}

# The host reaches such a kubelet on loopback. A kubelet never reports that address itself, but one that expects a
# cloud provider leaves the addresses of its Node alone.
register_behind_hub() {
  kubectl create --filename - >/dev/null <<YAML
{apiVersion: v1, kind: Node, metadata: {name: $1}, status: {addresses: [{type: InternalIP, address: 127.0.0.1}]}}
YAML
}

# build_disk NUMBER KUBELET_FLAGS
build_disk() {
  local root=vm$1.root name
  mkdir -p "$root"/{dev,proc,sys,run,tmp,etc,var/log} "$root$dir"/{pki,shared}
  for name in busybox containerd containerd-shim-runc-v2 ctr runc kubelet; do copy_program "$(type -P $name)" "$root" /bin; done
  for name in bridge host-local loopback; do copy_program "$(cni_folder)/$name" "$root" "$(cni_folder)"; done
  write_node_config "$1" "$root$dir"
  cp --parents image.tar client.crt pki/apiserver.crt "$root$dir"
  sed "s#https://127.0.0.1:#https://$gateway:#" kubeconfig >"$root$dir/kubeconfig"
  touch "$root"/etc/{hosts,resolv.conf}
  echo root:x:0:0::/:/bin/sh >"$root/etc/passwd"
  random_id >"$root/etc/machine-id"
  printf '%s=%q\n' name "vm$1" address "$(node_address "$1")/${network#*/}" gateway "$gateway" dir "$dir" \
    kubelet_flags "$2" >"$root/etc/node"
  cp "$here/vm-init" "$root/init"
  chmod 755 "$root"
  with_vm_libraries mke2fs -q -t ext4 -O ^has_journal -d "$root" "vm$1.disk" 4G >/dev/null
  rm -rf "$root"
}

# copy_program FILE ROOT FOLDER: the program, and the libraries that it needs.
copy_program() {
  local library
  install -D -t "$2$3" "$1"
  for library in $(with_vm_libraries ldd "$1" 2>/dev/null | grep -o '/[^ ]*'); do
    install -D "$library" "$2${library#"$vm_packages"}"
  done
}

# import_into_vm NAME ARCHIVE: see the end of vm-init.
import_into_vm() {
  local inbox=$dir/shared/$1.image
  rm -f "$inbox.result"
  cp "$2" "$inbox.partial"
  mv "$inbox.partial" "$inbox"
  await "$1 to import $2" test -s "$inbox.result"
  [[ $(<"$inbox.result") == 0 ]] || die "$1 could not import $2: $(<"$inbox.log")"
}
