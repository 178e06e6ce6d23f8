{{- /* It takes a list of two maps and some keys, and gives CEL that holds if the maps agree on every other key. */}}
{{- define "podfit.sameBut" -}}
{{- $new := index . 0 }}{{ $old := index . 1 }}{{ $but := index . 2 -}}
{{ $new }}.all(key, key in {{ $but }} || (key in {{ $old }} && {{ $new }}[key] == {{ $old }}[key]))
&& {{ $old }}.all(key, key in {{ $but }} || key in {{ $new }})
{{- end }}

{{- define "podfit.byPodfit" -}}
failurePolicy: Fail
matchConditions:
  - name: by-podfit
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:podfit'
{{- end }}

{{- if and .Values.permissions.guard (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
# RBAC cannot limit a write to some fields. This lists what podfit may change, so it also covers fields yet to come.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "podfit.clusterMetadata" . | nindent 2 }}
spec:
  {{- include "podfit.byPodfit" . | nindent 2 }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/resize]}
      - apiGroups: [apps, batch]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [deployments, replicasets, statefulsets, daemonsets, controllerrevisions, cronjobs]
      - {apiGroups: [podfit.dev], apiVersions: ["*"], operations: [UPDATE], resources: [workloadsizes, usagecheckpoints]}
      - apiGroups: ["", coordination.k8s.io, admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [secrets, leases, mutatingwebhookconfigurations]
        resourceNames: [podfit, podfit-webhook-tls]
  variables:
    - {name: kind, expression: request.kind.kind}
    {{- range $age, $object := dict "new" "object" "old" "oldObject" }}
    - {name: {{ $age }}, expression: "dyn({{ $object }})"}
    - {name: {{ $age }}Labels, expression: "variables.{{ $age }}.metadata.?labels.orValue({})"}
    - {name: {{ $age }}Annotations, expression: "variables.{{ $age }}.metadata.?annotations.orValue({})"}
    - name: {{ $age }}Pod
      expression: >-
        variables.kind == 'Pod' ? variables.{{ $age }}
        : variables.kind == 'CronJob' ? variables.{{ $age }}.spec.jobTemplate.spec.template
        : variables.{{ $age }}.spec.template
    {{- end }}
    # The API server itself keeps a status from being written this way.
    - name: topLevelFields
      expression: >-
        ['metadata', 'status'] + {'ControllerRevision': ['revision'], 'Secret': ['data'],
        'MutatingWebhookConfiguration': ['webhooks']}[?variables.kind].orValue(['spec'])
    - name: specFields
      expression: >-
        {'Pod': ['containers', 'initContainers', 'resources'], 'Deployment': ['template', 'paused'],
        'ReplicaSet': ['template'], 'StatefulSet': ['template', 'updateStrategy'],
        'DaemonSet': ['template', 'updateStrategy'], 'CronJob': ['jobTemplate']}[?variables.kind].orValue([])
    - {name: hasPod, expression: size(variables.specFields) > 0}
    - name: metadataFields
      expression: >-
        ['annotations', 'labels', 'managedFields', 'generation']
        + (request.kind.group == 'podfit.dev' ? ['ownerReferences'] : [])
    - name: labels
      expression: >-
        variables.kind == 'Pod' && {{ .Values.permissions.persist }}
        && variables.old.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind in ['StatefulSet', 'DaemonSet'])
        ? ['controller-revision-hash'] : []
    # The API server counts a DaemonSet's templates in that annotation.
    - name: otherAnnotations
      expression: >-
        {'ReplicaSet': ['deployment.kubernetes.io/revision'], 'DaemonSet': ['deprecated.daemonset.template.generation'],
        'MutatingWebhookConfiguration': ['podfit.dev/authorities'],
        'Secret': ['podfit.dev/format-version']}[?variables.kind].orValue([])
    - name: annotations
      expression: >-
        variables.otherAnnotations + (variables.hasPod
        ? variables.newAnnotations.filter(key, key.startsWith('podfit.dev/'))
        + variables.oldAnnotations.filter(key, key.startsWith('podfit.dev/')) : [])
  validations:
    - message: podfit may change none of these top-level fields
      reason: Forbidden
      expression: >-
        {{- include "podfit.sameBut" (list "variables.new" "variables.old" "variables.topLevelFields") | nindent 8 }}
    - message: podfit may change none of this metadata
      reason: Forbidden
      expression: >-
        {{- include "podfit.sameBut" (list "variables.new.metadata" "variables.old.metadata" "variables.metadataFields") | nindent 8 }}
        && variables.new.metadata.?ownerReferences.orValue([]).all(owner, request.kind.group != 'podfit.dev'
        || owner in variables.old.metadata.?ownerReferences.orValue([]) || !owner.?blockOwnerDeletion.orValue(false))
    - message: podfit may change no label but the revision of a pod whose size it persists
      reason: Forbidden
      expression: >-
        {{- include "podfit.sameBut" (list "variables.newLabels" "variables.oldLabels" "variables.labels") | nindent 8 }}
    - message: podfit may change no annotation but its own
      reason: Forbidden
      expression: >-
        {{- include "podfit.sameBut" (list "variables.newAnnotations" "variables.oldAnnotations" "variables.annotations") | nindent 8 }}
    - message: podfit may change nothing in this spec but resources, and what a persist needs
      reason: Forbidden
      expression: >-
        !variables.hasPod || (
        {{- include "podfit.sameBut" (list "variables.new.spec" "variables.old.spec" "variables.specFields") | nindent 8 }})
    - message: podfit may change nothing in a job template but its pod template
      reason: Forbidden
      expression: >-
        variables.kind != 'CronJob' || (variables.new.spec.jobTemplate.?metadata == variables.old.spec.jobTemplate.?metadata &&
        {{- include "podfit.sameBut" (list "variables.new.spec.jobTemplate.spec" "variables.old.spec.jobTemplate.spec" "['template']") | nindent 8 }})
    - message: podfit may change nothing in a pod template but resources
      reason: Forbidden
      expression: >-
        !variables.hasPod || variables.kind == 'Pod' || (variables.newPod.?metadata == variables.oldPod.?metadata &&
        {{- include "podfit.sameBut" (list "variables.newPod.spec" "variables.oldPod.spec" "['containers', 'initContainers', 'resources']") | nindent 8 }})
    {{- range list "containers" "initContainers" }}
    - message: podfit may change nothing in {{ . }} but resources
      reason: Forbidden
      expression: >-
        !variables.hasPod || (variables.newPod.spec.?{{ . }}.orValue([]).map(own, own.name)
        == variables.oldPod.spec.?{{ . }}.orValue([]).map(own, own.name)
        && variables.newPod.spec.?{{ . }}.orValue([]).all(new,
        variables.oldPod.spec.{{ . }}.filter(old, old.name == new.name).all(old,
        {{- include "podfit.sameBut" (list "new" "old" "['resources', 'resizePolicy']") | nindent 8 }}
        && new.?resources.?claims == old.?resources.?claims
        {{- /* Up to 1.32 the server adds a resizePolicy of NotRequired for each resource that a container has. */}}
        && new.?resizePolicy.orValue([]).filter(rule, rule.restartPolicy != 'NotRequired')
        == old.?resizePolicy.orValue([]).filter(rule, rule.restartPolicy != 'NotRequired'))))
    {{- end }}
    - message: podfit may change nothing in its webhook but the caBundle
      reason: Forbidden
      expression: >-
        variables.kind != 'MutatingWebhookConfiguration'
        || (variables.new.?webhooks.orValue([]).map(own, own.name) == variables.old.?webhooks.orValue([]).map(own, own.name)
        && variables.new.?webhooks.orValue([]).all(new, variables.old.webhooks.filter(old, old.name == new.name).all(old,
        {{- include "podfit.sameBut" (list "new" "old" "['clientConfig']") | nindent 8 }} &&
        {{- include "podfit.sameBut" (list "new.clientConfig" "old.clientConfig" "['caBundle']") | nindent 8 }})))
---
# Labels and annotations of a new object are free, since policy engines add their own.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "podfit.metadataNamed" (list "podfit-creates" .) | nindent 2 }}
spec:
  {{- include "podfit.byPodfit" . | nindent 2 }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events, secrets, pods/eviction, serviceaccounts/token]}
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [leases]}
      - {apiGroups: [podfit.dev], apiVersions: ["*"], operations: [CREATE], resources: [workloadsizes, usagecheckpoints]}
  variables:
    - {name: kind, expression: request.kind.kind}
    - {name: new, expression: dyn(object)}
  validations:
    - message: podfit may create nothing that holds up a deletion
      reason: Forbidden
      expression: >-
        !variables.new.?metadata.?finalizers.hasValue()
        && variables.new.?metadata.?ownerReferences.orValue([]).all(owner,
        request.kind.group == 'podfit.dev' && !owner.?blockOwnerDeletion.orValue(false))
    - message: podfit may create only its own Lease and certificate
      reason: Forbidden
      expression: >-
        (variables.kind != 'Lease' || variables.new.metadata.name == 'podfit')
        && (variables.kind != 'Secret' || (variables.new.metadata.name == 'podfit-webhook-tls'
        && variables.new.type == 'kubernetes.io/tls' && !variables.new.?immutable.orValue(false)))
    - message: podfit may create Events only in its own name
      reason: Forbidden
      expression: >-
        variables.kind != 'Event' || (variables.new.?source.?component.orValue('') == 'podfit'
        && variables.new.?reportingComponent.orValue('') == '' && variables.new.?reason.orValue('') != 'FailedCreate')
    - message: podfit may create only short-lived tokens
      reason: Forbidden
      expression: variables.kind != 'TokenRequest' || variables.new.spec.expirationSeconds <= 600
    - message: podfit may create evictions only in namespaces in auto mode, and with the pod's own grace period
      reason: Forbidden
      expression: >-
        variables.kind != 'Eviction' || (namespaceObject.metadata.?labels[?'podfit.dev/mode'].orValue('') == 'auto'
        && !variables.new.?deleteOptions.?gracePeriodSeconds.hasValue())
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "podfit.metadataNamed" (list "podfit-namespaces" .) | nindent 2 }}
spec:
  {{- include "podfit.byPodfit" . | nindent 2 }}
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: [kube-system, {{ .Release.Namespace | quote }}]}
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: ["*"], resources: [events, pods, pods/resize, pods/eviction], scope: Namespaced}
      - {apiGroups: [apps, batch], apiVersions: ["*"], operations: ["*"], resources: ["*"], scope: Namespaced}
      - {apiGroups: [podfit.dev], apiVersions: ["*"], operations: ["*"], resources: ["*/*"], scope: Namespaced}
  validations:
    - message: podfit may write nothing in kube-system, and in its own namespace only its Lease and its certificate
      reason: Forbidden
      expression: "false"
{{- range list "podfit" "podfit-creates" "podfit-namespaces" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "podfit.metadataNamed" (list . $) | nindent 2 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
