# EKS with the VPC CNI. With an overlay CNI, such as Calico or Cilium, add eks-overlay.yaml.

# The nodes' security group admits the control plane to this port, since it is also the kubelet's. On Fargate, where a
# pod shares its kubelet's address, choose another.
webhook:
  port: 10250

# These apply once prometheus.url names an Amazon Managed Service for Prometheus workspace, or CloudWatch. The service
# account podfit then needs a Pod Identity association, or eks.amazonaws.com/role-arn in serviceAccountAnnotations.
prometheus:
  auth: aws
  historyOnly: true
