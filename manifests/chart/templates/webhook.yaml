{{- if not .Values.permissions.recommendOnly }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "podfit.clusterMetadata" . | nindent 2 }}
  {{- with (.Values.webhook).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
webhooks:
  - name: pods.podfit.dev
    admissionReviewVersions: [v1]
    # podfit fills in the caBundle.
    clientConfig:
      service: {name: podfit, namespace: {{ .Release.Namespace | quote }}, port: 443, path: /mutate}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: podfit.dev/mode, operator: In, values: [initial, auto]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ .Release.Namespace | quote }}]}
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    sideEffects: None
{{- end }}
