{{- $may := .Values.permissions }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podfit.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podfit.clusterMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, pods, limitranges, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [get, list, watch]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [get, list, watch]}
  {{- range $may.customOwners }}
  - {apiGroups: [{{ .apiGroup }}], resources: [{{ .resource }}], verbs: [get, list, watch]}
  {{- end }}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list, watch]}
  - {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list, watch]}
  # Usage.
  - {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
  # podfit's own objects.
  - {apiGroups: [podfit.dev], resources: [sizingpolicies, clustersizingpolicies], verbs: [list, watch]}
  - {apiGroups: [podfit.dev], resources: [sizingpolicies/status, clustersizingpolicies/status], verbs: [patch]}
  - {apiGroups: [podfit.dev], resources: [workloadsizes], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [podfit.dev], resources: [usagecheckpoints], verbs: [get, list, create, patch, delete]}
  {{- if not $may.recommendOnly }}
  # The webhook's caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [podfit]
    verbs: [list, watch, patch]
  # Resizing.
  - {apiGroups: [""], resources: [pods, pods/resize], verbs: [patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  {{- if $may.persist }}
  # Persisting.
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets, controllerrevisions], verbs: [patch]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [patch]}
  {{- end }}
  {{- if $may.eviction }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- end }}
  # Read before a persist, so that one that is not permitted is refused as such.
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podfit.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podfit], verbs: [get, update]}
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [podfit-kubelet], verbs: [create]}
  {{- if not (or $may.recommendOnly .Values.certificate.secretName) }}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [podfit-webhook-tls], verbs: [list, watch, update]}
  {{- end }}
{{- range $kind, $metadata := dict "ClusterRole" "podfit.clusterMetadata" "Role" "podfit.metadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include $metadata $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: podfit}
subjects:
  - {kind: ServiceAccount, name: podfit, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
# Kubelets get this account's token and never podfit's own, since whoever has taken a node can read it.
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podfit.metadataNamed" (list "podfit-kubelet" .) | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podfit.metadataNamed" (list "podfit-kubelet" .) | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podfit.metadataNamed" (list "podfit-kubelet" .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podfit-kubelet}
subjects:
  - {kind: ServiceAccount, name: podfit-kubelet, namespace: {{ .Release.Namespace | quote }}}
---
# Whoever may view a namespace may see what podfit does there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfit-view
  labels:
    {{- include "podfit.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [podfit.dev], resources: [sizingpolicies, clustersizingpolicies, workloadsizes, usagecheckpoints], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfit-edit
  labels:
    {{- include "podfit.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [podfit.dev], resources: [sizingpolicies], verbs: [create, update, patch, delete]}
