# shellcheck shell=bash disable=SC2154,SC2034 # dir and gates are set by the other files, which use the addresses
# What every node has, native or in a virtual machine. The working folder is the cluster's.
#
# All nodes share one Ethernet segment. Node number N has the address 10.88.N.1, and its pods the rest of 10.88.N.x.
# The native node is number 0, and the API server has its address whether or not there is one.

ip_family=${IP_FAMILY:-ipv4}
if [[ $ip_family == ipv6 ]]; then
  network=fd00:88::/64 gateway=fd00:88::1 service_network=fd00:96::/112 anywhere=::/0 loopback=::1 iptables=ip6tables
else
  network=10.88.0.0/16 gateway=10.88.0.1 service_network=10.96.0.0/16 anywhere=0.0.0.0/0 loopback=127.0.0.1 iptables=iptables
fi
image=lab.local/busybox:1

node_address() { echo "10.88.$1.1"; }

mac_address() { printf '52:54:00:88:00:%02x' "$1"; }

cni_folder() {
  local folder
  for folder in {"$vm_packages",}/usr/lib/cni /usr/libexec/cni /opt/cni/bin; do
    [[ -x $folder/bridge ]] && echo "$folder" && return
  done
}

# Prints Debian's names, but looks for the programs, so that other builds of them count too.
missing_runtime_packages() {
  have containerd && have ctr || echo containerd
  have runc || echo runc
  cni_folder >/dev/null || echo containernetworking-plugins
  have busybox && ! ldd "$(type -P busybox)" &>/dev/null || echo busybox-static
}

# No registry is in reach, so one busybox image is both the pause container and the test workload.
build_image() {
  local applet
  mkdir -p image/root/bin
  install -d -m 1777 image/root/tmp
  cp "$(type -P busybox)" image/root/bin/
  for applet in $(busybox --list); do
    [[ $applet == busybox ]] || ln -s busybox "image/root/bin/$applet"
  done
  tar -C image/root --mode=a+rX -cf image/layer.tar .
  cat >image/config.json <<JSON
{"architecture": "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')", "os": "linux",
 "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum image/layer.tar | cut -d' ' -f1)"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$image\"], \"Layers\": [\"layer.tar\"]}]" >image/manifest.json
  tar -C image -cf image.tar manifest.json config.json layer.tar
}

# write_node_config NUMBER FOLDER: the node sees FOLDER at the path of the cluster's folder.
write_node_config() {
  local pods=10.88.$1.
  [[ $ip_family == ipv4 ]] || pods=fd00:88::
  mkdir -p "$2/cni"
  : >"$2/resolv.conf"
  cat >"$2/cni/10-lab.conflist" <<JSON
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0",
  "ipam": {"type": "host-local", "subnet": "$network", "rangeStart": "${pods}2", "rangeEnd": "${pods}254",
           "routes": [{"dst": "$anywhere", "gw": "$gateway"}]}}]}
JSON
  # Lowering an OOM score needs CAP_SYS_RESOURCE, which root may lack in a container: no daemon tries.
  cat >"$2/containerd.toml" <<TOML
version = 2
root = "$dir/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "$dir/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$image"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "$(cni_folder)"
conf_dir = "$dir/cni"
TOML
  cat >"$2/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
maxPods: 250
failSwapOn: false
# From 1.35 the kubelet refuses cgroup v1 unless it is told otherwise.
failCgroupV1: false
oomScoreAdj: 0
resolvConf: "$dir/resolv.conf"
volumePluginDir: "$dir/volume-plugins"
# A collected image could not be pulled again, and the host's disk is no reason to evict.
imageGCHighThresholdPercent: 100
imageGCLowThresholdPercent: 99
evictionHard: {memory.available: 100Mi}
authentication: {x509: {clientCAFile: "$dir/client.crt"}, webhook: {enabled: true}}
authorization: {mode: Webhook}
YAML
}

await_node() { await "the node $1 to be Ready" kubectl wait --for=condition=Ready "node/$1" --timeout=5s; }
