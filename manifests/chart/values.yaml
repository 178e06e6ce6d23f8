image:
  # No image is published. Push the one that `make image` builds, and name it here.
  repository: localhost/podfit
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

permissions:
  # No webhook, and no right to write to any pod or workload, whatever the two switches below say.
  recommendOnly: false
  # Lets a policy's `persist` patch workloads.
  persist: true
  # Lets a policy's `disruption: Evict` evict pods.
  eviction: false
  # The custom kinds that own workloads or pods, which podfit needs to read.
  customOwners:
    - {apiGroup: argoproj.io, resource: rollouts}
  # Has the API server refuse any write by podfit's account that podfit does not need. Needs Kubernetes 1.30.
  guard: true

agent:
  # A DaemonSet in the namespace podfit-agent, which has containers rescued before they are OOM-killed.
  # Needs Kubernetes 1.30.
  enabled: false
  resources:
    requests: {cpu: 20m, memory: 16Mi}
    limits: {memory: 64Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: [{operator: Exists}]

certificate:
  # A Secret with tls.crt, tls.key and ca.crt for podfit.NAMESPACE.svc. Default: podfit issues its own.
  secretName: ""

crds:
  # They are upgraded with the chart, and kept when it is uninstalled.
  install: true

# auto, prometheus, metrics-api or kubelet.
usageSource: auto
prometheus:
  # The Prometheus that podfit queries. It needs none.
  url: ""
# For kubelets with self-signed certificates, on a cluster with no metrics-server.
kubeletInsecureTLS: false

usageEvents:
  # Where the leader posts what each workload has requested and used. Default: nowhere.
  url: ""
  interval: 5m
  # A Secret whose key `token` is sent as a bearer token.
  tokenSecret: ""
  # A ConfigMap whose key `ca.crt` is trusted instead of the system's certificates.
  caConfigMap: ""

log:
  format: json
  level: info

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: false
  # Added to all three.
  labels: {}

networkPolicy:
  enabled: false
  # Who may call each port, as NetworkPolicy peers. Empty means anyone.
  webhookFrom: []
  metricsFrom: []
  # Egress rules. If you give any, allow the API server, DNS, and the kubelets or Prometheus.
  egress: []

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {}
serviceAccountAnnotations: {}

# More flags for `podfit serve`, and what they need.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
