# shellcheck shell=bash disable=SC2154 # context, namespace, work and image are set by run
# Gives the demo a podfit: the one that the cluster has, or else one that runs beside it on this machine.

podfit_pid=

use_or_start_podfit() {
  local host
  # This mode calls the webhook, and resizes nothing before the demo has shown the pods as they were declared.
  kubectl label namespace "$namespace" podfit.dev/mode=initial >/dev/null
  if [[ -n $(kubectl get mutatingwebhookconfiguration podfit --ignore-not-found --output name) ]]; then
    webhook_answers || die "this cluster has podfit, but its webhook does not answer; 'podfit doctor' says why"
    echo "Using the podfit that this cluster has."
    return
  fi
  refuse_if_others_would_be_sized
  install_crds
  remove_at_exit mutatingwebhookconfiguration/podfit "namespace/$namespace-system"
  kubectl create namespace "$namespace-system"
  for host in $(webhook_hosts); do
    start_podfit "$host"
    if webhook_answers; then
      echo "podfit runs on this machine, where the API server reaches it at $host."
      return
    fi
    stop_podfit
  done
  die "the API server cannot reach this machine at $(webhook_hosts | xargs); set WEBHOOK_HOST, or install podfit in the cluster"
}

# podfit serves a whole cluster, and the demo must change nothing outside its own namespace.
refuse_if_others_would_be_sized() {
  local others
  others=$(kubectl get namespaces --selector "podfit.dev/mode,kubernetes.io/metadata.name!=$namespace" --output name)
  # A podfit that only recommends has no webhook, and would fight this one over its WorkloadSizes.
  [[ -z $(kubectl get deployments --all-namespaces --selector app.kubernetes.io/name=podfit --output name) ]] ||
    die "this cluster has a podfit with no webhook, which cannot size pods"
  if has_crds; then others+=$(kubectl get workloadsizes --all-namespaces --output name); fi
  [[ -z $others ]] || die "a podfit started by the demo would also act on these: $(echo "$others" | head -n 5 | xargs)"
}

has_crds() { [[ -n $(kubectl get --filename manifests/crds.yaml --ignore-not-found --output name) ]]; }

install_crds() {
  ! has_crds || return 0
  remove_at_exit "$(kubectl create --dry-run=client --filename manifests/crds.yaml --output name)"
  kubectl create --filename manifests/crds.yaml
  await "the CRDs are served" kubectl wait --for condition=Established --filename manifests/crds.yaml
}

# The API server of kind on Linux reaches this machine at the address from which this machine reaches the nodes. Docker
# Desktop has a name for the machine's loopback.
webhook_hosts() {
  local node
  if [[ -z $context || -n ${WEBHOOK_HOST:-} ]]; then
    echo "${WEBHOOK_HOST:-127.0.0.1}"
    return
  fi
  node=$(kubectl get nodes --output 'jsonpath={.items[0].status.addresses[?(@.type=="InternalIP")].address}')
  { ip -4 route get "${node%% *}" 2>/dev/null || true; } | sed -n '/ via /d; s/.* src \([0-9.]*\).*/\1/p'
  echo host.docker.internal
}

# start_podfit HOST
start_podfit() {
  local ports address=127.0.0.1 flags=(--usage-interval 2s)
  if [[ $1 =~ ^[0-9.]+$ ]]; then address=$1; elif [[ $1 != host.docker.internal ]]; then address=; fi
  # Test clusters' kubelets have self-signed certificates. A user's token must not go to a host that is not verified,
  # while a client certificate, as kind and Docker Desktop use, gives nothing away.
  if [[ -z $context ]] || ! grep -qE '^ +(token|tokenFile|password|exec|auth-provider):' "$KUBECONFIG"; then
    flags+=(--kubelet-insecure-tls)
  fi
  read -ra ports <<<"$(python3 -c 'import socket
print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in "ab"]))')"
  "${CARGO_TARGET_DIR:-target}/debug/podfit" serve --namespace "$namespace-system" "${flags[@]}" \
    --webhook-url "https://$1:${ports[0]}" --listen "$address:${ports[0]}" --metrics-listen "127.0.0.1:${ports[1]}" \
    2>"$work/podfit.log" &
  podfit_pid=$!
  await "podfit is ready" is_ready_or_gone "${ports[1]}"
  kill -0 "$podfit_pid" 2>/dev/null || fail "podfit did not start"
}

is_ready_or_gone() { curl --fail --silent --noproxy '*' "http://127.0.0.1:$1/readyz" || ! kill -0 "$podfit_pid"; }

stop_podfit() {
  [[ -n $podfit_pid ]] || return 0
  kill "$podfit_pid" 2>/dev/null || true
  wait "$podfit_pid" || true
  podfit_pid=
}

# The webhook answers this annotation with its version. The API server takes a moment to learn of a new webhook.
webhook_answers() {
  local answer
  for _ in 1 2 3 4 5 6 7 8 9 10; do
    answer=$(shop run probe --image "$image" --annotations podfit.dev/probe=asked --dry-run=server \
      --output 'jsonpath={.metadata.annotations.podfit\.dev/probe}') || die "this cluster refuses the demo's pods"
    [[ $answer == asked ]] || return 0
    sleep 1
  done
  return 1
}
