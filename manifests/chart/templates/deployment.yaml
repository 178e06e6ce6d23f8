{{- $hasWebhook := not .Values.permissions.recommendOnly }}
{{- $mountedSecret := and $hasWebhook .Values.certificate.secretName }}
{{- $events := ternary .Values.usageEvents dict (ne .Values.usageEvents.url "") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podfit.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "podfit.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "podfit.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: podfit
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
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --namespace=$(POD_NAMESPACE)
            - --log-format={{ .Values.log.format }}
            {{- if not $hasWebhook }}
            - --no-webhook
            {{- end }}
            {{- if $mountedSecret }}
            - --cert-dir=/etc/podfit/tls
            {{- end }}
            {{- if ne (.Values.usageSource | default "auto") "auto" }}
            - --usage-source={{ .Values.usageSource }}
            {{- end }}
            {{- with .Values.prometheus.url }}
            - {{ print "--prometheus-url=" . | quote }}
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
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- if $hasWebhook }}
            - {name: webhook, containerPort: 8443, protocol: TCP}
            {{- end }}
            - {name: metrics, containerPort: 8080, protocol: TCP}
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
