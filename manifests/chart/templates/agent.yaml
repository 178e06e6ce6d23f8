{{- define "podfit.agentLabels" -}}
app.kubernetes.io/name: podfit-agent
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "podfit.agentMetadata" -}}
name: podfit-agent
labels:
  {{- include "podfit.agentLabels" . | nindent 2 }}
{{- end }}

{{- if .Values.agent.enabled }}
{{- if .Values.permissions.recommendOnly }}
{{- fail "agent.enabled cannot be combined with permissions.recommendOnly, which leaves the agent no port to report to" }}
{{- end }}
{{- if not (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail "agent.enabled needs Kubernetes 1.30, from which a pod's token names its node" }}
{{- end }}
# Pod Security refuses a hostPath volume even at baseline, so the agent has a namespace to itself.
apiVersion: v1
kind: Namespace
metadata:
  {{- include "podfit.agentMetadata" . | nindent 2 }}
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: podfit-agent
  {{- include "podfit.agentMetadata" . | nindent 2 }}
---
# The agent reads the server's CA from the webhook's configuration, and its address from the Service.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podfit.agentMetadata" . | nindent 2 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [podfit]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "podfit.agentMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [services], resourceNames: [podfit], verbs: [get]}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  {{- include "podfit.agentMetadata" $ | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: podfit-agent}
subjects:
  - {kind: ServiceAccount, name: podfit-agent, namespace: podfit-agent}
{{- end }}
---
# Without this the server believes no report.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podfit-token-review
  labels:
    {{- include "podfit.agentLabels" . | nindent 4 }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podfit-token-review
  labels:
    {{- include "podfit.agentLabels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podfit-token-review}
subjects:
  - {kind: ServiceAccount, name: podfit, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: podfit-agent
  {{- include "podfit.agentMetadata" . | nindent 2 }}
spec:
  updateStrategy:
    type: RollingUpdate
    # The new agent starts beside the old one, so that no node goes unwatched.
    rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: podfit-agent
  template:
    metadata:
      labels:
        {{- include "podfit.agentLabels" . | nindent 8 }}
    spec:
      serviceAccountName: podfit-agent
      securityContext:
        # On cgroup v1 the mounts under a read-only one stay writable, but only for root.
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") .Values.agent.nodeSelector | toYaml | nindent 8 }}
      {{- range $field, $value := pick .Values.agent "priorityClassName" "tolerations" | merge (dict "imagePullSecrets" .Values.image.pullSecrets) }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "podfit.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --log-format={{ .Values.log.format }}
          env:
            - name: PODFIT_LOG
              value: warn,podfit={{ .Values.log.level }}
          resources:
            {{- toYaml .Values.agent.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cgroup, mountPath: /host/cgroup, readOnly: true}
            - {name: token, mountPath: /var/run/podfit, readOnly: true}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: podfit, path: token, expirationSeconds: 3600}
{{- end }}
