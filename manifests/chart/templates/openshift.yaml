{{- /* It takes a list of the SecurityContextConstraints' name, the account, its namespace, and the chart's context. */}}
{{- define "podfit.mayUseConstraints" }}
{{- $namespace := index . 2 }}
{{- $metadata := include "podfit.metadataNamed" (list (print (index . 1) "-scc") (last .)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ quote $namespace }}
  {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ first . }}], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ quote $namespace }}
  {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ index . 1 }}-scc}
subjects:
  - {kind: ServiceAccount, name: {{ index . 1 }}, namespace: {{ quote $namespace }}}
{{- end }}

{{- if (.Values.openshift).enabled }}
{{- /* Otherwise the server fits restricted-v2, which every account may use. */}}
{{- if .Values.hostNetwork }}
{{- include "podfit.mayUseConstraints" (list "hostnetwork-v2" "podfit" .Release.Namespace .) }}
{{- end }}

{{- if .Values.agent.enabled }}
{{- include "podfit.mayUseConstraints" (list "podfit-agent" "podfit-agent" "podfit-agent" .) }}
---
# The built-in constraints that allow a hostPath volume also allow root, or more.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  {{- include "podfit.agentMetadata" . | nindent 2 }}
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
allowPrivilegeEscalation: false
allowPrivilegedContainer: false
readOnlyRootFilesystem: true
requiredDropCapabilities: [ALL]
runAsUser: {type: MustRunAs, uid: 65532}
seLinuxContext: {type: MustRunAs}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [hostPath, projected, secret]
{{- end }}

{{- if .Values.openshift.monitoringAccount }}
---
# The cluster's monitoring gets this account's token, so that podfit's own goes only to the API server.
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podfit.metadataNamed" (list "podfit-prometheus" .) | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podfit.metadataNamed" (list "podfit-prometheus" .) | nindent 2 }}
  annotations:
    kubernetes.io/service-account.name: podfit-prometheus
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "podfit.metadataNamed" (list "podfit-prometheus" .) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-monitoring-view}
subjects:
  - {kind: ServiceAccount, name: podfit-prometheus, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
