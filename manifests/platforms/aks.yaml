# AKS. Without this annotation it rewrites the webhook's namespaceSelector, and the next `helm upgrade` conflicts with
# that. podfit keeps out of kube-system by itself.
webhook:
  annotations:
    admissions.enforcer/disabled: "true"

# These apply once prometheus.url names an Azure Monitor workspace. The service account podfit then needs
# azure.workload.identity/client-id in serviceAccountAnnotations.
prometheus:
  auth: azure
  historyOnly: true
