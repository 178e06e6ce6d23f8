# Goes after eks.yaml. The control plane of EKS cannot reach the pods of an overlay network, only the nodes.
hostNetwork: true

# Both must be free on the nodes, whose security group must admit the control plane to the first.
webhook:
  port: 9443
metrics:
  port: 9480
