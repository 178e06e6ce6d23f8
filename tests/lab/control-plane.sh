# shellcheck shell=bash disable=SC2154 # the addresses are set by node.sh
# etcd, kube-apiserver and kube-controller-manager. The working folder is the cluster's.

gates=--feature-gates=${FEATURE_GATES:-}

# Prints the first of three free ports in a row. They lie below the range that the kernel gives to
# outgoing connections.
free_ports() {
  local port pattern
  while :; do
    port=$((20000 + RANDOM % 4000 * 3))
    printf -v pattern ':(%04X|%04X|%04X) ' "$port" $((port + 1)) $((port + 2))
    grep -qsE "$pattern" /proc/net/tcp /proc/net/tcp6 || break
  done
  echo "$port"
}

write_credentials() {
  local token
  token=$(random_id)
  openssl genrsa -out sa.key 2048 2>openssl.log
  openssl req -x509 -key sa.key -subj /O=system:masters/CN=apiserver -out client.crt
  echo "$token,admin,1,system:masters" >tokens.csv
  cat >kubeconfig <<YAML
apiVersion: v1
kind: Config
clusters: [{name: lab, cluster: {server: "$1", certificate-authority: "$PWD/pki/apiserver.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: lab, context: {cluster: lab, user: admin}}]
current-context: lab
YAML
}

# start_control_plane ADDRESS: sets `api_port`.
start_control_plane() {
  local client peer host=$1
  [[ $host != *:* ]] || host=[$host]
  api_port=$(free_ports)
  client=http://127.0.0.1:$((api_port + 1)) peer=http://127.0.0.1:$((api_port + 2))
  write_credentials "https://$host:$api_port"
  start etcd --data-dir=etcd --unsafe-no-fsync \
    --listen-client-urls="$client" --advertise-client-urls="$client" \
    --listen-peer-urls="$peer" --initial-advertise-peer-urls="$peer" --initial-cluster="default=$peer"
  # No --enable-aggregator-routing: with it, an APIService cannot use an ExternalName Service.
  # The admission plugin is one that OpenShift has on.
  start kube-apiserver "$gates" --etcd-servers="$client" --cert-dir=pki \
    --bind-address="$1" --advertise-address="$gateway" --secure-port="$api_port" \
    --service-cluster-ip-range="$service_network" \
    --token-auth-file=tokens.csv --client-ca-file=client.crt --authorization-mode=RBAC --allow-privileged \
    --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
    --service-account-key-file=sa.key --service-account-signing-key-file=sa.key \
    --service-account-issuer=https://kubernetes.default.svc \
    --kubelet-client-certificate=client.crt --kubelet-client-key=sa.key \
    --kubelet-preferred-address-types=InternalIP
  await kube-apiserver kubectl get --raw /readyz
  start kube-controller-manager "$gates" --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
    --controllers="$CONTROLLERS" --kube-api-qps=1000 --kube-api-burst=1000 --flex-volume-plugin-dir="$PWD/volume-plugins" \
    --service-account-private-key-file=sa.key --root-ca-file=pki/apiserver.crt
}
