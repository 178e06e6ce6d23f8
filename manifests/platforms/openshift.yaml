# OpenShift, with usage from the cluster's own monitoring.
openshift:
  enabled: true
  monitoringAccount: true

prometheus:
  url: https://thanos-querier.openshift-monitoring.svc:9091
  tokenSecret: podfit-prometheus
  # OpenShift puts this ConfigMap into every namespace.
  caConfigMap: openshift-service-ca.crt
  caKey: service-ca.crt
