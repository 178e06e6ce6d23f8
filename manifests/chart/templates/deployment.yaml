{{- $hasWebhook := not .Values.permissions.recommendOnly }}
{{- $mountedSecret := and $hasWebhook .Values.certificate.secretName }}
{{- $events := ternary .Values.usageEvents dict (ne .Values.usageEvents.url "") }}
{{- $stores := include "podfit.stores" . | fromJson }}
{{- /* `helm upgrade --reuse-values` brings none of the defaults that a newer chart has added. */}}
{{- $webhookPort := (.Values.webhook).port | default 8443 | int }}
{{- $metricsPort := (.Values.metrics).port | default 8080 | int }}
{{- if eq $webhookPort $metricsPort }}
{{- fail "webhook.port and metrics.port must differ" }}
{{- end }}
{{- if and .Values.hostNetwork (has 10250 (list $webhookPort $metricsPort)) }}
{{- fail "with hostNetwork, port 10250 is the kubelet's; choose another webhook.port or metrics.port" }}
{{- end }}
{{- $labels := include "podfit.labels" . | fromYaml }}
{{- if and .Values.prometheus.url (eq (.Values.prometheus.auth | default "") "azure") (not .Values.prometheus.credentialsSecret) }}
{{- $_ := set $labels "azure.workload.identity/use" "true" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podfit.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    {{- if .Values.hostNetwork }}
    # A node has room for only one replica's ports, and there may be no node to spare.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "podfit.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge $labels .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: podfit
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      # Draining takes at most 23 s. Beside it, saving and releasing the Lease take at most 29 s, then usage events 8 s.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "podfit.selector" $ | nindent 14 }}
        {{- end }}
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toYaml | nindent 8 }}
      {{- range $field, $value := pick .Values "affinity" "priorityClassName" "tolerations" | merge (dict "imagePullSecrets" .Values.image.pullSecrets) }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: podfit
          image: {{ include "podfit.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --namespace=$(POD_NAMESPACE)
            - --log-format={{ .Values.log.format }}
            {{- if not $hasWebhook }}
            - --no-webhook
            {{- else if ne $webhookPort 8443 }}
            - --listen=:{{ $webhookPort }}
            {{- end }}
            {{- if ne $metricsPort 8080 }}
            - --metrics-listen=:{{ $metricsPort }}
            {{- end }}
            {{- if $mountedSecret }}
            - --cert-dir=/etc/podfit/tls
            {{- end }}
            {{- if ne (.Values.usageSource | default "auto") "auto" }}
            - --usage-source={{ .Values.usageSource }}
            {{- end }}
            {{- range $stores.args }}
            {{- /* The kubelet expands $(NAME), which only the URL may rely on. */}}
            - {{ ternary . (replace "$" "$$" .) (hasPrefix "--prometheus-url=" .) | quote }}
            {{- end }}
            {{- if .Values.kubeletInsecureTLS }}
            - --kubelet-insecure-tls
            {{- end }}
            {{- with $events }}
            - {{ print "--usage-events-url=" .url | quote }}
            - --usage-events-interval={{ .interval }}
            {{- if .tokenSecret }}
            - --usage-events-token-file=/etc/podfit/usage-events-token/token
            {{- end }}
            {{- if .caConfigMap }}
            - --usage-events-ca-file=/etc/podfit/usage-events-ca/ca.crt
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - name: PODFIT_LOG
              value: warn,podfit={{ .Values.log.level }},kube=error
            {{- with (.Values.metrics).workloadSeries }}
            - name: PODFIT_WORKLOAD_METRICS
              value: {{ int . | quote }}
            {{- end }}
            {{- with concat $stores.env .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $stores.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            {{- if $hasWebhook }}
            - {name: webhook, containerPort: {{ $webhookPort }}, protocol: TCP}
            {{- end }}
            - {name: metrics, containerPort: {{ $metricsPort }}, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- $mounts := .Values.extraVolumeMounts }}
          {{- $volumes := .Values.extraVolumes }}
          {{- with $mountedSecret }}
          {{- $mounts = append $mounts (dict "name" "tls" "mountPath" "/etc/podfit/tls" "readOnly" true) }}
          {{- $volumes = append $volumes (dict "name" "tls" "secret" (dict "secretName" .)) }}
          {{- end }}
          {{- with $events.tokenSecret }}
          {{- $mounts = append $mounts (dict "name" "usage-events-token" "mountPath" "/etc/podfit/usage-events-token" "readOnly" true) }}
          {{- $volumes = append $volumes (dict "name" "usage-events-token" "secret" (dict "secretName" .)) }}
          {{- end }}
          {{- with $events.caConfigMap }}
          {{- $mounts = append $mounts (dict "name" "usage-events-ca" "mountPath" "/etc/podfit/usage-events-ca" "readOnly" true) }}
          {{- $volumes = append $volumes (dict "name" "usage-events-ca" "configMap" (dict "name" .)) }}
          {{- end }}
          {{- range $stores.volumes }}
          {{- $mounts = append $mounts (dict "name" .name "mountPath" (print "/etc/podfit/" .name) "readOnly" true) }}
          {{- $volumes = append $volumes . }}
          {{- end }}
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "podfit.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "podfit.selector" . | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "podfit.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "podfit.selector" . | nindent 4 }}
  ports:
    {{- if $hasWebhook }}
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
    {{- end }}
    - {name: metrics, port: 8080, targetPort: metrics, protocol: TCP}
