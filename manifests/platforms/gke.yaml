# GKE. The default firewall of a private cluster lets the control plane reach only ports 443 and 10250.
webhook:
  port: 10250

# These apply once prometheus.url names Managed Service for Prometheus. The service account podfit then needs the role
# roles/monitoring.viewer, and prometheus.matchers must name this cluster among those of the project.
prometheus:
  auth: google
  historyOnly: true
