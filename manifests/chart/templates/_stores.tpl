{{/*
What the container needs for Prometheus and Datadog, as JSON:
  args       its flags
  volumes    each is mounted at /etc/podfit/NAME
  env, envFrom
*/}}
{{- define "podfit.stores" -}}
{{- $args := list }}
{{- $volumes := list }}
{{- $env := list }}
{{- $envFrom := list }}

{{- if .Values.prometheus.url }}
{{- with .Values.prometheus }}
{{- if gt (len (compact (list .auth .tokenSecret .user))) 1 }}
{{- fail "set only one of prometheus.auth, prometheus.tokenSecret and prometheus.user" }}
{{- end }}
{{- if ne (empty .user) (empty .passwordSecret) }}
{{- fail "prometheus.user and prometheus.passwordSecret go together" }}
{{- end }}
{{- if and (not .auth) (or .credentialsSecret .awsRegion .awsService) }}
{{- fail "prometheus.credentialsSecret, awsRegion and awsService need prometheus.auth" }}
{{- end }}
{{- $flags := dict "url" .url "auth" .auth "aws-region" .awsRegion "aws-service" .awsService "user" .user "labels" .labels "rate" .rate "delay" .delay }}
{{- range $flag, $value := $flags }}
{{- if $value }}
{{- $args = append $args (print "--prometheus-" $flag "=" $value) }}
{{- end }}
{{- end }}
{{- if .historyOnly }}
{{- $args = append $args "--prometheus-history-only" }}
{{- end }}
{{- range .matchers }}
{{- $args = append $args (print "--prometheus-matcher=" .) }}
{{- end }}
{{- range $header, $value := .headers }}
{{- $args = append $args (print "--prometheus-header=" $header ": " $value) }}
{{- end }}
{{- range $position, $header := keys (.headerSecrets | default dict) | sortAlpha }}
{{- $name := print "prometheus-header-" $position }}
{{- $args = append $args (print "--prometheus-header-file=" $header ": /etc/podfit/" $name "/value") }}
{{- $volumes = append $volumes (dict "name" $name "secret" (dict "secretName" (get $.Values.prometheus.headerSecrets $header))) }}
{{- end }}
{{- range $key, $secret := dict "token" .tokenSecret "password" .passwordSecret }}
{{- if $secret }}
{{- $args = append $args (print "--prometheus-" $key "-file=/etc/podfit/prometheus-" $key "/" $key) }}
{{- $volumes = append $volumes (dict "name" (print "prometheus-" $key) "secret" (dict "secretName" $secret)) }}
{{- end }}
{{- end }}
{{- if .caConfigMap }}
{{- $args = append $args (print "--prometheus-ca-file=/etc/podfit/prometheus-ca/" (.caKey | default "ca.crt")) }}
{{- $volumes = append $volumes (dict "name" "prometheus-ca" "configMap" (dict "name" .caConfigMap)) }}
{{- end }}
{{- if .credentialsSecret }}
{{- $args = append $args "--prometheus-credentials=environment" }}
{{- if eq .auth "google" }}
{{- $env = append $env (dict "name" "GOOGLE_APPLICATION_CREDENTIALS" "value" "/etc/podfit/google/key.json") }}
{{- $volumes = append $volumes (dict "name" "google" "secret" (dict "secretName" .credentialsSecret)) }}
{{- else }}
{{- $envFrom = append $envFrom (dict "secretRef" (dict "name" .credentialsSecret)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if (.Values.datadog).site }}
{{- with .Values.datadog }}
{{- $args = append $args (print "--datadog-site=" .site) }}
{{- $args = concat $args (list "--datadog-api-key-file=/etc/podfit/datadog/api-key" "--datadog-app-key-file=/etc/podfit/datadog/app-key") }}
{{- $volumes = append $volumes (dict "name" "datadog" "secret" (dict "secretName" (required "datadog.site needs datadog.keysSecret" .keysSecret))) }}
{{- range .tags }}
{{- $args = append $args (print "--datadog-tag=" .) }}
{{- end }}
{{- with .rate }}
{{- $args = append $args (print "--datadog-rate=" .) }}
{{- end }}
{{- end }}
{{- end }}

{{- if and (.Values.datadog).site .Values.prometheus.historyOnly .Values.prometheus.url }}
{{- fail "history comes from one store, so datadog.site needs prometheus.historyOnly=false" }}
{{- end }}
{{- dict "args" $args "volumes" $volumes "env" $env "envFrom" $envFrom | toJson }}
{{- end }}
