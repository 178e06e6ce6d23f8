image:
  # The chart of a release names that release's image. In a checkout, push the one that `make image` builds.
  repository: localhost/podfit
  # Default: the chart's appVersion.
  tag: ""
  # Pins the image, unless you give a tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

webhook:
  # The port in the pod. The Service's is 443.
  port: 8443
  # For the MutatingWebhookConfiguration.
  annotations: {}
metrics:
  # The port in the pod of the metrics and the probes. The Service's is 8080.
  port: 8080
  # The most workloads that get gauges of their own. 0 turns those off.
  workloadSeries: 0
# Listens on the node's own address, for an API server that cannot reach pods. Each replica then needs its own node.
hostNetwork: false

openshift:
  # Grants the SecurityContextConstraints that the agent and hostNetwork need.
  enabled: false
  # Also makes the account podfit-prometheus, which may read the cluster's monitoring, and a Secret with its token.
  monitoringAccount: false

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
  # The Prometheus that podfit queries. It needs none, and without one the values below are ignored.
  url: ""
  # Reads only each workload's past from it, and live usage from the cluster.
  historyOnly: false
  # aws, google or azure. podfit signs in with its workload identity, unless there is a credentialsSecret.
  auth: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or with Google's key.json, or with AZURE_TENANT_ID,
  # AZURE_CLIENT_ID and AZURE_CLIENT_SECRET.
  credentialsSecret: ""
  # Default for both: what the URL names.
  awsRegion: ""
  awsService: ""
  # A Secret whose key `token` is sent as a bearer token.
  tokenSecret: ""
  # For basic auth, with a Secret that has the key `password`.
  user: ""
  passwordSecret: ""
  # By a header's name, its value.
  headers: {}
  # By a header's name, a Secret that has the key `value`.
  headerSecrets: {}
  # A ConfigMap whose key `caKey` is trusted instead of the system's certificates.
  caConfigMap: ""
  caKey: ca.crt
  # Such as [cluster=prod].
  matchers: []
  # opentelemetry, cloudwatch, or pairs such as pod=pod_name,container=container_name.
  labels: ""
  # The most queries in a second. 0 is podfit's default, 10.
  rate: 0
  # How long a sample may take to reach the store. Default: 1m.
  delay: ""
datadog:
  # Reads each workload's past from this site, such as datadoghq.com.
  site: ""
  # A Secret with the keys `api-key` and `app-key`.
  keysSecret: ""
  # Such as [kube_cluster_name:prod].
  tags: []
  # The most queries in a second. 0 is podfit's default, 2.
  rate: 0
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
