{{/* There is one podfit in a cluster, so names and selectors do not depend on the release. */}}
{{- define "podfit.selector" -}}
app.kubernetes.io/name: podfit
{{- end }}

{{- define "podfit.labels" -}}
{{ include "podfit.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* It takes a list of the name and the chart's context. */}}
{{- define "podfit.metadataNamed" -}}
name: {{ first . }}
labels:
  {{- include "podfit.labels" (last .) | nindent 2 }}
{{- end }}

{{- define "podfit.clusterMetadata" -}}
{{ include "podfit.metadataNamed" (list "podfit" .) }}
{{- end }}

{{/* It ends in the labels, so that more can follow. */}}
{{- define "podfit.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
{{ include "podfit.clusterMetadata" . }}
{{- end }}

{{- define "podfit.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- /* A digest would win over a tag that was asked for. */}}
{{- if and .Values.image.digest (not .Values.image.tag) }}@{{ .Values.image.digest }}{{ end }}
{{- end }}
