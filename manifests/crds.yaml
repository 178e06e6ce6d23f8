---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sizingpolicies.podfit.dev
spec:
  group: podfit.dev
  names:
    categories:
    - podfit
    kind: SizingPolicy
    plural: sizingpolicies
    shortNames:
    - szp
    singular: sizingpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.target.kind
      name: Kind
      type: string
    - jsonPath: .spec.target.name
      name: Target
      type: string
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.matched
      name: Matched
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Tunes how podfit sizes the workloads of one namespace.
        properties:
          spec:
            description: Tunes how podfit sizes the workloads of one namespace. Every field is optional.
            properties:
              containers:
                description: >-
                  Settings for single containers. Naming an injected container lets podfit size
                  it.
                items:
                  properties:
                    cpu:
                      description: Overrides the policy's cpu, field by field.
                      properties:
                        change:
                          description: "The directions in which the request may move. Default: Both."
                          enum:
                          - Both
                          - Up
                          - Never
                          type: string
                        limitRatio:
                          description: "With limits: Proportional, the ratio of limit to request. Default: the declared ratio."
                          maximum: 1000.0
                          minimum: 1.0
                          type: number
                        limits:
                          description: >-
                            Keep never touches a limit. RaiseOnly (the default) raises it when the request
                            needs the room. Proportional keeps the declared ratio of limit to request, in
                            both directions. No limit is ever invented, and measured memory raises one only on
                            evidence of need. Remove, for cpu only, gives new pods no limit where the
                            namespace allows that.
                          enum:
                          - Keep
                          - RaiseOnly
                          - Proportional
                          - Remove
                          type: string
                        marginPercent:
                          description: "The margin added to measured usage. Default: 9 for CPU, or 0 under Adaptive, and 3 for memory."
                          maximum: 1000.0
                          minimum: 0.0
                          type: integer
                        max:
                          description: The largest request.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        maxLimit:
                          description: "The most that a limit is raised to. Default: twice the declared limit."
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        maxStepPercent:
                          description: "The most that one change moves the request, as a percentage of the live size. Default: no cap."
                          maximum: 1000.0
                          minimum: 1.0
                          type: integer
                        min:
                          description: "The least request. Default: 10m of CPU, 32Mi of memory."
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        minChangePercent:
                          description: "A smaller change to a measured or VPA size is not made. Default: 10, but 2 for measured memory, and 1 for CPU under Adaptive."
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        percentile:
                          description: "The percentile of measured usage that the request covers. Default: 95 for CPU, and 100 of the daily peaks for memory. For CPU under Adaptive it is one of past rises, and by default podfit chooses it."
                          maximum: 100.0
                          minimum: 1.0
                          type: number
                      type: object
                      x-kubernetes-validations: []
                    memory:
                      description: Overrides the policy's memory, field by field.
                      properties:
                        change:
                          description: "The directions in which the request may move. Default: Both."
                          enum:
                          - Both
                          - Up
                          - Never
                          type: string
                        limitRatio:
                          description: "With limits: Proportional, the ratio of limit to request. Default: the declared ratio."
                          maximum: 1000.0
                          minimum: 1.0
                          type: number
                        limits:
                          description: >-
                            Keep never touches a limit. RaiseOnly (the default) raises it when the request
                            needs the room. Proportional keeps the declared ratio of limit to request, in
                            both directions. No limit is ever invented, and measured memory raises one only on
                            evidence of need. Remove, for cpu only, gives new pods no limit where the
                            namespace allows that.
                          enum:
                          - Keep
                          - RaiseOnly
                          - Proportional
                          - Remove
                          type: string
                        marginPercent:
                          description: "The margin added to measured usage. Default: 9 for CPU, or 0 under Adaptive, and 3 for memory."
                          maximum: 1000.0
                          minimum: 0.0
                          type: integer
                        max:
                          description: The largest request.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        maxLimit:
                          description: "The most that a limit is raised to. Default: twice the declared limit."
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        maxStepPercent:
                          description: "The most that one change moves the request, as a percentage of the live size. Default: no cap."
                          maximum: 1000.0
                          minimum: 1.0
                          type: integer
                        min:
                          description: "The least request. Default: 10m of CPU, 32Mi of memory."
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        minChangePercent:
                          description: "A smaller change to a measured or VPA size is not made. Default: 10, but 2 for measured memory, and 1 for CPU under Adaptive."
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        percentile:
                          description: "The percentile of measured usage that the request covers. Default: 95 for CPU, and 100 of the daily peaks for memory. For CPU under Adaptive it is one of past rises, and by default podfit chooses it."
                          maximum: 100.0
                          minimum: 1.0
                          type: number
                      type: object
                      x-kubernetes-validations: []
                    name:
                      description: The container's name.
                      maxLength: 63
                      minLength: 1
                      type: string
                    runtime:
                      description: >-
                        The runtime of its program, which may size a heap by the memory limit. Auto
                        (the default) tells it from the command, the environment and the image's name. None
                        turns the rules for runtimes off.
                      enum:
                      - Auto
                      - JVM
                      - Go
                      - Node
                      - DotNet
                      - None
                      type: string
                    skip:
                      description: Leaves this container alone.
                      type: boolean
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: "limits: Remove is only for cpu"
                    rule: "!has(self.memory) || !has(self.memory.limits) || self.memory.limits != 'Remove'"
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: containers[0].cpu.min must not be above max
                  rule: >-
                    size(self) <= 0 || !has(self[0].cpu) || !has(self[0].cpu.min) ||
                    !has(self[0].cpu.max) ||
                    !quantity(string(self[0].cpu.min)).isGreaterThan(quantity(string(self[0].cpu.max)))
                - message: containers[0].memory.min must not be above max
                  rule: >-
                    size(self) <= 0 || !has(self[0].memory) || !has(self[0].memory.min) ||
                    !has(self[0].memory.max) ||
                    !quantity(string(self[0].memory.min)).isGreaterThan(quantity(string(self[0].memory.max)))
                - message: containers[1].cpu.min must not be above max
                  rule: >-
                    size(self) <= 1 || !has(self[1].cpu) || !has(self[1].cpu.min) ||
                    !has(self[1].cpu.max) ||
                    !quantity(string(self[1].cpu.min)).isGreaterThan(quantity(string(self[1].cpu.max)))
                - message: containers[1].memory.min must not be above max
                  rule: >-
                    size(self) <= 1 || !has(self[1].memory) || !has(self[1].memory.min) ||
                    !has(self[1].memory.max) ||
                    !quantity(string(self[1].memory.min)).isGreaterThan(quantity(string(self[1].memory.max)))
                - message: containers[2].cpu.min must not be above max
                  rule: >-
                    size(self) <= 2 || !has(self[2].cpu) || !has(self[2].cpu.min) ||
                    !has(self[2].cpu.max) ||
                    !quantity(string(self[2].cpu.min)).isGreaterThan(quantity(string(self[2].cpu.max)))
                - message: containers[2].memory.min must not be above max
                  rule: >-
                    size(self) <= 2 || !has(self[2].memory) || !has(self[2].memory.min) ||
                    !has(self[2].memory.max) ||
                    !quantity(string(self[2].memory.min)).isGreaterThan(quantity(string(self[2].memory.max)))
                - message: containers[3].cpu.min must not be above max
                  rule: >-
                    size(self) <= 3 || !has(self[3].cpu) || !has(self[3].cpu.min) ||
                    !has(self[3].cpu.max) ||
                    !quantity(string(self[3].cpu.min)).isGreaterThan(quantity(string(self[3].cpu.max)))
                - message: containers[3].memory.min must not be above max
                  rule: >-
                    size(self) <= 3 || !has(self[3].memory) || !has(self[3].memory.min) ||
                    !has(self[3].memory.max) ||
                    !quantity(string(self[3].memory.min)).isGreaterThan(quantity(string(self[3].memory.max)))
                - message: containers[4].cpu.min must not be above max
                  rule: >-
                    size(self) <= 4 || !has(self[4].cpu) || !has(self[4].cpu.min) ||
                    !has(self[4].cpu.max) ||
                    !quantity(string(self[4].cpu.min)).isGreaterThan(quantity(string(self[4].cpu.max)))
                - message: containers[4].memory.min must not be above max
                  rule: >-
                    size(self) <= 4 || !has(self[4].memory) || !has(self[4].memory.min) ||
                    !has(self[4].memory.max) ||
                    !quantity(string(self[4].memory.min)).isGreaterThan(quantity(string(self[4].memory.max)))
                - message: containers[5].cpu.min must not be above max
                  rule: >-
                    size(self) <= 5 || !has(self[5].cpu) || !has(self[5].cpu.min) ||
                    !has(self[5].cpu.max) ||
                    !quantity(string(self[5].cpu.min)).isGreaterThan(quantity(string(self[5].cpu.max)))
                - message: containers[5].memory.min must not be above max
                  rule: >-
                    size(self) <= 5 || !has(self[5].memory) || !has(self[5].memory.min) ||
                    !has(self[5].memory.max) ||
                    !quantity(string(self[5].memory.min)).isGreaterThan(quantity(string(self[5].memory.max)))
                - message: containers[6].cpu.min must not be above max
                  rule: >-
                    size(self) <= 6 || !has(self[6].cpu) || !has(self[6].cpu.min) ||
                    !has(self[6].cpu.max) ||
                    !quantity(string(self[6].cpu.min)).isGreaterThan(quantity(string(self[6].cpu.max)))
                - message: containers[6].memory.min must not be above max
                  rule: >-
                    size(self) <= 6 || !has(self[6].memory) || !has(self[6].memory.min) ||
                    !has(self[6].memory.max) ||
                    !quantity(string(self[6].memory.min)).isGreaterThan(quantity(string(self[6].memory.max)))
                - message: containers[7].cpu.min must not be above max
                  rule: >-
                    size(self) <= 7 || !has(self[7].cpu) || !has(self[7].cpu.min) ||
                    !has(self[7].cpu.max) ||
                    !quantity(string(self[7].cpu.min)).isGreaterThan(quantity(string(self[7].cpu.max)))
                - message: containers[7].memory.min must not be above max
                  rule: >-
                    size(self) <= 7 || !has(self[7].memory) || !has(self[7].memory.min) ||
                    !has(self[7].memory.max) ||
                    !quantity(string(self[7].memory.min)).isGreaterThan(quantity(string(self[7].memory.max)))
              cpu:
                description: How CPU is sized.
                properties:
                  change:
                    description: "The directions in which the request may move. Default: Both."
                    enum:
                    - Both
                    - Up
                    - Never
                    type: string
                  limitRatio:
                    description: "With limits: Proportional, the ratio of limit to request. Default: the declared ratio."
                    maximum: 1000.0
                    minimum: 1.0
                    type: number
                  limits:
                    description: >-
                      Keep never touches a limit. RaiseOnly (the default) raises it when the request
                      needs the room. Proportional keeps the declared ratio of limit to request, in
                      both directions. No limit is ever invented, and measured memory raises one only on
                      evidence of need. Remove, for cpu only, gives new pods no limit where the
                      namespace allows that.
                    enum:
                    - Keep
                    - RaiseOnly
                    - Proportional
                    - Remove
                    type: string
                  marginPercent:
                    description: "The margin added to measured usage. Default: 9 for CPU, or 0 under Adaptive, and 3 for memory."
                    maximum: 1000.0
                    minimum: 0.0
                    type: integer
                  max:
                    description: The largest request.
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  maxLimit:
                    description: "The most that a limit is raised to. Default: twice the declared limit."
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  maxStepPercent:
                    description: "The most that one change moves the request, as a percentage of the live size. Default: no cap."
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  min:
                    description: "The least request. Default: 10m of CPU, 32Mi of memory."
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  minChangePercent:
                    description: "A smaller change to a measured or VPA size is not made. Default: 10, but 2 for measured memory, and 1 for CPU under Adaptive."
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  percentile:
                    description: "The percentile of measured usage that the request covers. Default: 95 for CPU, and 100 of the daily peaks for memory. For CPU under Adaptive it is one of past rises, and by default podfit chooses it."
                    maximum: 100.0
                    minimum: 1.0
                    type: number
                type: object
                x-kubernetes-validations:
                - message: min must be above zero
                  rule: "!has(self.min) || quantity(string(self.min)).isGreaterThan(quantity('0'))"
                - message: max must be above zero
                  rule: "!has(self.max) || quantity(string(self.max)).isGreaterThan(quantity('0'))"
                - message: maxLimit must be above zero
                  rule: "!has(self.maxLimit) || quantity(string(self.maxLimit)).isGreaterThan(quantity('0'))"
                - message: min must not be above max
                  rule: "!has(self.min) || !has(self.max) || !quantity(string(self.min)).isGreaterThan(quantity(string(self.max)))"
              disruption:
                description: >-
                  What a new size may cost a running pod. Never (the default) allows only resizes
                  that restart nothing. Restart also allows those that a RestartContainer
                  resizePolicy turns into restarts. Evict also allows eviction, where no resize can work.
                  Both go one pod at a time and honour PodDisruptionBudgets.
                enum:
                - Never
                - Restart
                - Evict
                type: string
              envelope:
                description: >-
                  What happens to pod-level requests. RaiseOnly (the default) never takes them
                  below what was declared; Fit also lowers them by what the containers gave up.
                enum:
                - RaiseOnly
                - Fit
                type: string
              groups:
                description: "Sizes the pods of one workload apart. Absent: they all have one size, which covers the busiest."
                properties:
                  by:
                    description: >-
                      Ordinal is for a StatefulSet. NodeSize, which is allocatable CPU rounded to a
                      power of two, and NodeLabel are for a DaemonSet. PodLabel is for roles such as
                      leader and follower, and splits only CPU.
                    enum:
                    - Ordinal
                    - NodeSize
                    - NodeLabel
                    - PodLabel
                    type: string
                  label:
                    description: The key of the label.
                    maxLength: 317
                    minLength: 1
                    pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                    type: string
                required:
                - by
                type: object
                x-kubernetes-validations:
                - message: "give a label with by: NodeLabel or by: PodLabel, and only with those"
                  rule: has(self.label) == (self.by in ['NodeLabel', 'PodLabel'])
              hpa:
                description: How a request is sized that a HorizontalPodAutoscaler scales on.
                properties:
                  mode:
                    description: >-
                      Fit (the default) sizes the request from the demand of all pods together. Hold
                      leaves it as the pods have it.
                    enum:
                    - Fit
                    - Hold
                    type: string
                  surge:
                    description: "How many times its peak demand the workload can still serve at maxReplicas and its target. Default: 3."
                    maximum: 1000.0
                    minimum: 1.0
                    type: number
                type: object
              memory:
                description: How memory is sized.
                properties:
                  change:
                    description: "The directions in which the request may move. Default: Both."
                    enum:
                    - Both
                    - Up
                    - Never
                    type: string
                  limitRatio:
                    description: "With limits: Proportional, the ratio of limit to request. Default: the declared ratio."
                    maximum: 1000.0
                    minimum: 1.0
                    type: number
                  limits:
                    description: >-
                      Keep never touches a limit. RaiseOnly (the default) raises it when the request
                      needs the room. Proportional keeps the declared ratio of limit to request, in
                      both directions. No limit is ever invented, and measured memory raises one only on
                      evidence of need. Remove, for cpu only, gives new pods no limit where the
                      namespace allows that.
                    enum:
                    - Keep
                    - RaiseOnly
                    - Proportional
                    - Remove
                    type: string
                  marginPercent:
                    description: "The margin added to measured usage. Default: 9 for CPU, or 0 under Adaptive, and 3 for memory."
                    maximum: 1000.0
                    minimum: 0.0
                    type: integer
                  max:
                    description: The largest request.
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  maxLimit:
                    description: "The most that a limit is raised to. Default: twice the declared limit."
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  maxStepPercent:
                    description: "The most that one change moves the request, as a percentage of the live size. Default: no cap."
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  min:
                    description: "The least request. Default: 10m of CPU, 32Mi of memory."
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  minChangePercent:
                    description: "A smaller change to a measured or VPA size is not made. Default: 10, but 2 for measured memory, and 1 for CPU under Adaptive."
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  percentile:
                    description: "The percentile of measured usage that the request covers. Default: 95 for CPU, and 100 of the daily peaks for memory. For CPU under Adaptive it is one of past rises, and by default podfit chooses it."
                    maximum: 100.0
                    minimum: 1.0
                    type: number
                type: object
                x-kubernetes-validations:
                - message: min must be above zero
                  rule: "!has(self.min) || quantity(string(self.min)).isGreaterThan(quantity('0'))"
                - message: max must be above zero
                  rule: "!has(self.max) || quantity(string(self.max)).isGreaterThan(quantity('0'))"
                - message: maxLimit must be above zero
                  rule: "!has(self.maxLimit) || quantity(string(self.maxLimit)).isGreaterThan(quantity('0'))"
                - message: min must not be above max
                  rule: "!has(self.min) || !has(self.max) || !quantity(string(self.min)).isGreaterThan(quantity(string(self.max)))"
              minHistory:
                description: "The span of usage needed for a decrease. An increase needs an hour, or this if shorter. Default: 7d."
                maxLength: 32
                pattern: ^([0-9]{1,7}[smhd]){1,4}$
                type: string
              mode:
                description: >-
                  Lowers the mode that the namespace's podfit.dev/mode label sets. It never
                  raises it.
                enum:
                - Disabled
                - Recommend
                - Initial
                - Auto
                type: string
              pacing:
                description: How fast a change spreads.
                properties:
                  canaryPercent:
                    description: "The share of pods that try a new size first, rounded up to one pod. 100 means no canary. Default: 10."
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                  cooldown:
                    description: "The time after a change before a measured or VPA size may fall. 0s is allowed. Default: 1h, and none under Adaptive."
                    maxLength: 32
                    pattern: ^([0-9]{1,7}[smhd]){1,4}$
                    type: string
                  maxParallel:
                    description: "The most pods being resized at once. Default: a quarter of the pods, rounded up."
                    maximum: 100000.0
                    minimum: 1.0
                    type: integer
                  observe:
                    description: "How long a new size is watched before it counts as good. 0s is allowed. Default: 5m."
                    maxLength: 32
                    pattern: ^([0-9]{1,7}[smhd]){1,4}$
                    type: string
                  promote:
                    description: >-
                      Auto (the default) promotes a canary after observe. Manual waits for the
                      workload's podfit.dev/promote annotation to take a new value.
                    enum:
                    - Auto
                    - Manual
                    type: string
                  windows:
                    description: "When changes may be made. OOM recovery and reverts ignore windows. Absent or empty: at any time."
                    items:
                      description: A weekly stretch of local time.
                      properties:
                        days:
                          description: "The days on which the window opens. Absent: every day."
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          maxItems: 7
                          minItems: 1
                          type: array
                        end:
                          description: When it closes, as HH:MM. A time that is not after start is on the next day.
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        start:
                          description: When it opens, as HH:MM.
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        timeZone:
                          description: "An IANA time zone, such as Europe/Paris. Default: UTC."
                          maxLength: 64
                          minLength: 1
                          type: string
                      required:
                      - end
                      - start
                      type: object
                    maxItems: 16
                    type: array
                type: object
              paused:
                description: Makes no new changes. New pods still get the size last handed out.
                type: boolean
              persist:
                description: Whether and how the size is written to the workload's template.
                properties:
                  overrideGitOps:
                    description: Also writes to workloads that Argo CD, Flux or Helm manages.
                    type: boolean
                  strategy:
                    description: >-
                      InPlace (the default) replaces no pod. Rollout makes a plain write, which
                      replaces them all.
                    enum:
                    - InPlace
                    - Rollout
                    type: string
                  when:
                    description: >-
                      Never (the default), once pods have run well at the new size, or as soon as it
                      is recommended.
                    enum:
                    - Never
                    - AfterSuccessfulResize
                    - OnRecommendation
                    type: string
                type: object
                x-kubernetes-validations:
                - message: "OnRecommendation does not wait for a resize, so it needs strategy: Rollout"
                  rule: "!has(self.when) || self.when != 'OnRecommendation' || (has(self.strategy) && self.strategy == 'Rollout')"
              priority:
                description: "Where several policies set a field, the highest priority wins, then a name before a selector before no target, then the first policy name. Default: 0."
                format: int32
                type: integer
              profile:
                description: "Steady (the default) gives one size that covers the week, and changes it rarely. Adaptive follows the load, with resizes in place; it cannot be combined with persist or promote: Manual."
                enum:
                - Steady
                - Adaptive
                type: string
              qos:
                description: >-
                  Keep (the default) never changes the QoS class of a pod that has requests. With
                  Relax, new pods of a Guaranteed workload keep their limits and get lower
                  requests, unless a container has whole cores, which may be pinned.
                enum:
                - Keep
                - Relax
                type: string
              rescue:
                description: >-
                  Whether a memory limit is raised just before the container would be OOM-killed.
                  It needs the node agent.
                properties:
                  mode:
                    description: >-
                      Auto (the default) raises the limit, up to memory.maxLimit, in mode Auto only.
                      Disabled never does.
                    enum:
                    - Auto
                    - Disabled
                    type: string
                type: object
              source:
                description: "Where the wanted requests come from. Absent: measured usage."
                properties:
                  fixed:
                    description: Requests, used with no margin added.
                    items:
                      properties:
                        container:
                          description: The container's name.
                          maxLength: 63
                          minLength: 1
                          type: string
                        cpu:
                          description: The CPU request.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        memory:
                          description: The memory request. A fraction of a byte such as 256m is refused; write 256Mi.
                          maxLength: 32
                          pattern: >-
                            ^\+?([0-9]{10,}m|([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[kMGTP]|[eE][-+]?[0-9]{1,2})?)$
                          x-kubernetes-int-or-string: true
                      required:
                      - container
                      type: object
                      x-kubernetes-validations:
                      - message: give cpu, memory or both
                        rule: has(self.cpu) || has(self.memory)
                    maxItems: 64
                    minItems: 1
                    type: array
                    x-kubernetes-list-map-keys:
                    - container
                    x-kubernetes-list-type: map
                  vpa:
                    description: >-
                      A VerticalPodAutoscaler in the same namespace, whose target is used with no
                      margin added.
                    properties:
                      name:
                        description: The VerticalPodAutoscaler's name. Its updateMode must be "Off".
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                type: object
                x-kubernetes-validations:
                - message: "give at most one source: vpa or fixed"
                  rule: "!(has(self.vpa) && has(self.fixed))"
              startupBoost:
                description: >-
                  Extra CPU for a starting pod, taken back in place when it is Ready or at
                  maxDuration.
                properties:
                  cpu:
                    description: Each container's CPU request while it starts, instead of a factor.
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  factor:
                    description: "Multiplies each container's CPU request. 1 turns the boost off. Default: 2."
                    maximum: 100.0
                    minimum: 1.0
                    type: number
                  maxDuration:
                    description: "The boost ends this long after the pod was created, even if it is not Ready. Default: 5m."
                    maxLength: 32
                    pattern: ^([0-9]{1,7}[smhd]){1,4}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give factor or cpu, not both
                  rule: "!(has(self.factor) && has(self.cpu))"
                - message: cpu must be above zero
                  rule: "!has(self.cpu) || quantity(string(self.cpu)).isGreaterThan(quantity('0'))"
              target:
                description: "The workloads that this policy applies to. Absent: every workload."
                properties:
                  apiGroup:
                    description: "The workload's API group, such as argoproj.io. Absent: any."
                    maxLength: 253
                    pattern: ^[a-z0-9.-]*$
                    type: string
                  kind:
                    description: >-
                      The workload's kind, such as Deployment. Naming a custom controller of pods
                      makes it a workload.
                    maxLength: 63
                    pattern: ^[A-Z][A-Za-z0-9]*$
                    type: string
                  name:
                    description: The workload's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                  selector:
                    description: Selects workloads by their own labels.
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for In and NotIn.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 32
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all be present with these values.
                        type: object
                    type: object
                type: object
                x-kubernetes-validations:
                - message: give a name or a selector, not both
                  rule: "!(has(self.name) && has(self.selector))"
            type: object
            x-kubernetes-validations:
            - message: "profile: Adaptive changes the size through the day, so it cannot be persisted"
              rule: "!has(self.profile) || self.profile != 'Adaptive' || !has(self.persist) || !has(self.persist.when) || self.persist.when == 'Never'"
            - message: "profile: Adaptive changes the size through the day, so it cannot wait for promote: Manual"
              rule: "!has(self.profile) || self.profile != 'Adaptive' || !has(self.pacing) || !has(self.pacing.promote) || self.pacing.promote != 'Manual'"
            - message: "limits: Remove is only for cpu"
              rule: "!has(self.memory) || !has(self.memory.limits) || self.memory.limits != 'Remove'"
            - message: groups are sized from measured usage, so they cannot have a source
              rule: "!has(self.groups) || !has(self.source) || !(has(self.source.fixed) || has(self.source.vpa))"
            - message: groups by Ordinal are only for a StatefulSet
              rule: "!has(self.groups) || self.groups.by != 'Ordinal' || !has(self.target) || !has(self.target.kind) || self.target.kind == 'StatefulSet'"
            - message: groups by NodeSize or NodeLabel are only for a DaemonSet
              rule: "!has(self.groups) || !(self.groups.by in ['NodeSize', 'NodeLabel']) || !has(self.target) || !has(self.target.kind) || self.target.kind == 'DaemonSet'"
          status:
            description: What a policy matches, as podfit last saw it.
            properties:
              conditions:
                description: Valid is False when podfit cannot read the policy.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              matched:
                description: The number of workloads that the policy matches.
                minimum: 0.0
                type: integer
              observedGeneration:
                description: The generation of the policy that this status describes.
                format: int64
                type: integer
              workloads:
                description: The first of those workloads.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustersizingpolicies.podfit.dev
spec:
  group: podfit.dev
  names:
    categories:
    - podfit
    kind: ClusterSizingPolicy
    plural: clustersizingpolicies
    shortNames:
    - cszp
    singular: clustersizingpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.target.kind
      name: Kind
      type: string
    - jsonPath: .spec.target.name
      name: Target
      type: string
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.matched
      name: Matched
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Tunes how podfit sizes workloads across namespaces.
        properties:
          spec:
            description: >-
              Tunes how podfit sizes workloads across namespaces. A SizingPolicy overrides it
              field by field, but cannot loosen its mode, paused, disruption, max or maxLimit.
            properties:
              containers:
                description: >-
                  Settings for single containers. Naming an injected container lets podfit size
                  it.
                items:
                  properties:
                    cpu:
                      description: Overrides the policy's cpu, field by field.
                      properties:
                        change:
                          description: "The directions in which the request may move. Default: Both."
                          enum:
                          - Both
                          - Up
                          - Never
                          type: string
                        limitRatio:
                          description: "With limits: Proportional, the ratio of limit to request. Default: the declared ratio."
                          maximum: 1000.0
                          minimum: 1.0
                          type: number
                        limits:
                          description: >-
                            Keep never touches a limit. RaiseOnly (the default) raises it when the request
                            needs the room. Proportional keeps the declared ratio of limit to request, in
                            both directions. No limit is ever invented, and measured memory raises one only on
                            evidence of need. Remove, for cpu only, gives new pods no limit where the
                            namespace allows that.
                          enum:
                          - Keep
                          - RaiseOnly
                          - Proportional
                          - Remove
                          type: string
                        marginPercent:
                          description: "The margin added to measured usage. Default: 9 for CPU, or 0 under Adaptive, and 3 for memory."
                          maximum: 1000.0
                          minimum: 0.0
                          type: integer
                        max:
                          description: The largest request.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        maxLimit:
                          description: "The most that a limit is raised to. Default: twice the declared limit."
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        maxStepPercent:
                          description: "The most that one change moves the request, as a percentage of the live size. Default: no cap."
                          maximum: 1000.0
                          minimum: 1.0
                          type: integer
                        min:
                          description: "The least request. Default: 10m of CPU, 32Mi of memory."
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        minChangePercent:
                          description: "A smaller change to a measured or VPA size is not made. Default: 10, but 2 for measured memory, and 1 for CPU under Adaptive."
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        percentile:
                          description: "The percentile of measured usage that the request covers. Default: 95 for CPU, and 100 of the daily peaks for memory. For CPU under Adaptive it is one of past rises, and by default podfit chooses it."
                          maximum: 100.0
                          minimum: 1.0
                          type: number
                      type: object
                      x-kubernetes-validations: []
                    memory:
                      description: Overrides the policy's memory, field by field.
                      properties:
                        change:
                          description: "The directions in which the request may move. Default: Both."
                          enum:
                          - Both
                          - Up
                          - Never
                          type: string
                        limitRatio:
                          description: "With limits: Proportional, the ratio of limit to request. Default: the declared ratio."
                          maximum: 1000.0
                          minimum: 1.0
                          type: number
                        limits:
                          description: >-
                            Keep never touches a limit. RaiseOnly (the default) raises it when the request
                            needs the room. Proportional keeps the declared ratio of limit to request, in
                            both directions. No limit is ever invented, and measured memory raises one only on
                            evidence of need. Remove, for cpu only, gives new pods no limit where the
                            namespace allows that.
                          enum:
                          - Keep
                          - RaiseOnly
                          - Proportional
                          - Remove
                          type: string
                        marginPercent:
                          description: "The margin added to measured usage. Default: 9 for CPU, or 0 under Adaptive, and 3 for memory."
                          maximum: 1000.0
                          minimum: 0.0
                          type: integer
                        max:
                          description: The largest request.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        maxLimit:
                          description: "The most that a limit is raised to. Default: twice the declared limit."
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        maxStepPercent:
                          description: "The most that one change moves the request, as a percentage of the live size. Default: no cap."
                          maximum: 1000.0
                          minimum: 1.0
                          type: integer
                        min:
                          description: "The least request. Default: 10m of CPU, 32Mi of memory."
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        minChangePercent:
                          description: "A smaller change to a measured or VPA size is not made. Default: 10, but 2 for measured memory, and 1 for CPU under Adaptive."
                          maximum: 100.0
                          minimum: 0.0
                          type: integer
                        percentile:
                          description: "The percentile of measured usage that the request covers. Default: 95 for CPU, and 100 of the daily peaks for memory. For CPU under Adaptive it is one of past rises, and by default podfit chooses it."
                          maximum: 100.0
                          minimum: 1.0
                          type: number
                      type: object
                      x-kubernetes-validations: []
                    name:
                      description: The container's name.
                      maxLength: 63
                      minLength: 1
                      type: string
                    runtime:
                      description: >-
                        The runtime of its program, which may size a heap by the memory limit. Auto
                        (the default) tells it from the command, the environment and the image's name. None
                        turns the rules for runtimes off.
                      enum:
                      - Auto
                      - JVM
                      - Go
                      - Node
                      - DotNet
                      - None
                      type: string
                    skip:
                      description: Leaves this container alone.
                      type: boolean
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: "limits: Remove is only for cpu"
                    rule: "!has(self.memory) || !has(self.memory.limits) || self.memory.limits != 'Remove'"
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: containers[0].cpu.min must not be above max
                  rule: >-
                    size(self) <= 0 || !has(self[0].cpu) || !has(self[0].cpu.min) ||
                    !has(self[0].cpu.max) ||
                    !quantity(string(self[0].cpu.min)).isGreaterThan(quantity(string(self[0].cpu.max)))
                - message: containers[0].memory.min must not be above max
                  rule: >-
                    size(self) <= 0 || !has(self[0].memory) || !has(self[0].memory.min) ||
                    !has(self[0].memory.max) ||
                    !quantity(string(self[0].memory.min)).isGreaterThan(quantity(string(self[0].memory.max)))
                - message: containers[1].cpu.min must not be above max
                  rule: >-
                    size(self) <= 1 || !has(self[1].cpu) || !has(self[1].cpu.min) ||
                    !has(self[1].cpu.max) ||
                    !quantity(string(self[1].cpu.min)).isGreaterThan(quantity(string(self[1].cpu.max)))
                - message: containers[1].memory.min must not be above max
                  rule: >-
                    size(self) <= 1 || !has(self[1].memory) || !has(self[1].memory.min) ||
                    !has(self[1].memory.max) ||
                    !quantity(string(self[1].memory.min)).isGreaterThan(quantity(string(self[1].memory.max)))
                - message: containers[2].cpu.min must not be above max
                  rule: >-
                    size(self) <= 2 || !has(self[2].cpu) || !has(self[2].cpu.min) ||
                    !has(self[2].cpu.max) ||
                    !quantity(string(self[2].cpu.min)).isGreaterThan(quantity(string(self[2].cpu.max)))
                - message: containers[2].memory.min must not be above max
                  rule: >-
                    size(self) <= 2 || !has(self[2].memory) || !has(self[2].memory.min) ||
                    !has(self[2].memory.max) ||
                    !quantity(string(self[2].memory.min)).isGreaterThan(quantity(string(self[2].memory.max)))
                - message: containers[3].cpu.min must not be above max
                  rule: >-
                    size(self) <= 3 || !has(self[3].cpu) || !has(self[3].cpu.min) ||
                    !has(self[3].cpu.max) ||
                    !quantity(string(self[3].cpu.min)).isGreaterThan(quantity(string(self[3].cpu.max)))
                - message: containers[3].memory.min must not be above max
                  rule: >-
                    size(self) <= 3 || !has(self[3].memory) || !has(self[3].memory.min) ||
                    !has(self[3].memory.max) ||
                    !quantity(string(self[3].memory.min)).isGreaterThan(quantity(string(self[3].memory.max)))
                - message: containers[4].cpu.min must not be above max
                  rule: >-
                    size(self) <= 4 || !has(self[4].cpu) || !has(self[4].cpu.min) ||
                    !has(self[4].cpu.max) ||
                    !quantity(string(self[4].cpu.min)).isGreaterThan(quantity(string(self[4].cpu.max)))
                - message: containers[4].memory.min must not be above max
                  rule: >-
                    size(self) <= 4 || !has(self[4].memory) || !has(self[4].memory.min) ||
                    !has(self[4].memory.max) ||
                    !quantity(string(self[4].memory.min)).isGreaterThan(quantity(string(self[4].memory.max)))
                - message: containers[5].cpu.min must not be above max
                  rule: >-
                    size(self) <= 5 || !has(self[5].cpu) || !has(self[5].cpu.min) ||
                    !has(self[5].cpu.max) ||
                    !quantity(string(self[5].cpu.min)).isGreaterThan(quantity(string(self[5].cpu.max)))
                - message: containers[5].memory.min must not be above max
                  rule: >-
                    size(self) <= 5 || !has(self[5].memory) || !has(self[5].memory.min) ||
                    !has(self[5].memory.max) ||
                    !quantity(string(self[5].memory.min)).isGreaterThan(quantity(string(self[5].memory.max)))
                - message: containers[6].cpu.min must not be above max
                  rule: >-
                    size(self) <= 6 || !has(self[6].cpu) || !has(self[6].cpu.min) ||
                    !has(self[6].cpu.max) ||
                    !quantity(string(self[6].cpu.min)).isGreaterThan(quantity(string(self[6].cpu.max)))
                - message: containers[6].memory.min must not be above max
                  rule: >-
                    size(self) <= 6 || !has(self[6].memory) || !has(self[6].memory.min) ||
                    !has(self[6].memory.max) ||
                    !quantity(string(self[6].memory.min)).isGreaterThan(quantity(string(self[6].memory.max)))
                - message: containers[7].cpu.min must not be above max
                  rule: >-
                    size(self) <= 7 || !has(self[7].cpu) || !has(self[7].cpu.min) ||
                    !has(self[7].cpu.max) ||
                    !quantity(string(self[7].cpu.min)).isGreaterThan(quantity(string(self[7].cpu.max)))
                - message: containers[7].memory.min must not be above max
                  rule: >-
                    size(self) <= 7 || !has(self[7].memory) || !has(self[7].memory.min) ||
                    !has(self[7].memory.max) ||
                    !quantity(string(self[7].memory.min)).isGreaterThan(quantity(string(self[7].memory.max)))
              cpu:
                description: How CPU is sized.
                properties:
                  change:
                    description: "The directions in which the request may move. Default: Both."
                    enum:
                    - Both
                    - Up
                    - Never
                    type: string
                  limitRatio:
                    description: "With limits: Proportional, the ratio of limit to request. Default: the declared ratio."
                    maximum: 1000.0
                    minimum: 1.0
                    type: number
                  limits:
                    description: >-
                      Keep never touches a limit. RaiseOnly (the default) raises it when the request
                      needs the room. Proportional keeps the declared ratio of limit to request, in
                      both directions. No limit is ever invented, and measured memory raises one only on
                      evidence of need. Remove, for cpu only, gives new pods no limit where the
                      namespace allows that.
                    enum:
                    - Keep
                    - RaiseOnly
                    - Proportional
                    - Remove
                    type: string
                  marginPercent:
                    description: "The margin added to measured usage. Default: 9 for CPU, or 0 under Adaptive, and 3 for memory."
                    maximum: 1000.0
                    minimum: 0.0
                    type: integer
                  max:
                    description: The largest request.
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  maxLimit:
                    description: "The most that a limit is raised to. Default: twice the declared limit."
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  maxStepPercent:
                    description: "The most that one change moves the request, as a percentage of the live size. Default: no cap."
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  min:
                    description: "The least request. Default: 10m of CPU, 32Mi of memory."
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  minChangePercent:
                    description: "A smaller change to a measured or VPA size is not made. Default: 10, but 2 for measured memory, and 1 for CPU under Adaptive."
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  percentile:
                    description: "The percentile of measured usage that the request covers. Default: 95 for CPU, and 100 of the daily peaks for memory. For CPU under Adaptive it is one of past rises, and by default podfit chooses it."
                    maximum: 100.0
                    minimum: 1.0
                    type: number
                type: object
                x-kubernetes-validations:
                - message: min must be above zero
                  rule: "!has(self.min) || quantity(string(self.min)).isGreaterThan(quantity('0'))"
                - message: max must be above zero
                  rule: "!has(self.max) || quantity(string(self.max)).isGreaterThan(quantity('0'))"
                - message: maxLimit must be above zero
                  rule: "!has(self.maxLimit) || quantity(string(self.maxLimit)).isGreaterThan(quantity('0'))"
                - message: min must not be above max
                  rule: "!has(self.min) || !has(self.max) || !quantity(string(self.min)).isGreaterThan(quantity(string(self.max)))"
              disruption:
                description: >-
                  What a new size may cost a running pod. Never (the default) allows only resizes
                  that restart nothing. Restart also allows those that a RestartContainer
                  resizePolicy turns into restarts. Evict also allows eviction, where no resize can work.
                  Both go one pod at a time and honour PodDisruptionBudgets.
                enum:
                - Never
                - Restart
                - Evict
                type: string
              envelope:
                description: >-
                  What happens to pod-level requests. RaiseOnly (the default) never takes them
                  below what was declared; Fit also lowers them by what the containers gave up.
                enum:
                - RaiseOnly
                - Fit
                type: string
              groups:
                description: "Sizes the pods of one workload apart. Absent: they all have one size, which covers the busiest."
                properties:
                  by:
                    description: >-
                      Ordinal is for a StatefulSet. NodeSize, which is allocatable CPU rounded to a
                      power of two, and NodeLabel are for a DaemonSet. PodLabel is for roles such as
                      leader and follower, and splits only CPU.
                    enum:
                    - Ordinal
                    - NodeSize
                    - NodeLabel
                    - PodLabel
                    type: string
                  label:
                    description: The key of the label.
                    maxLength: 317
                    minLength: 1
                    pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                    type: string
                required:
                - by
                type: object
                x-kubernetes-validations:
                - message: "give a label with by: NodeLabel or by: PodLabel, and only with those"
                  rule: has(self.label) == (self.by in ['NodeLabel', 'PodLabel'])
              guardrails:
                description: >-
                  PromQL checks that revert a decrease. They run with podfit's own Prometheus
                  credentials, so only a cluster policy has them.
                items:
                  properties:
                    above:
                      description: The guardrail is breached when any result is above this number.
                      maxLength: 32
                      pattern: ^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?$
                      type: string
                    name:
                      description: Names the guardrail in Events and conditions.
                      maxLength: 63
                      minLength: 1
                      type: string
                    query:
                      description: >-
                        An instant query. $namespace and $workload are substituted, escaped; put them
                        inside double quotes.
                      maxLength: 4096
                      minLength: 1
                      type: string
                  required:
                  - above
                  - name
                  - query
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              hpa:
                description: How a request is sized that a HorizontalPodAutoscaler scales on.
                properties:
                  mode:
                    description: >-
                      Fit (the default) sizes the request from the demand of all pods together. Hold
                      leaves it as the pods have it.
                    enum:
                    - Fit
                    - Hold
                    type: string
                  surge:
                    description: "How many times its peak demand the workload can still serve at maxReplicas and its target. Default: 3."
                    maximum: 1000.0
                    minimum: 1.0
                    type: number
                type: object
              memory:
                description: How memory is sized.
                properties:
                  change:
                    description: "The directions in which the request may move. Default: Both."
                    enum:
                    - Both
                    - Up
                    - Never
                    type: string
                  limitRatio:
                    description: "With limits: Proportional, the ratio of limit to request. Default: the declared ratio."
                    maximum: 1000.0
                    minimum: 1.0
                    type: number
                  limits:
                    description: >-
                      Keep never touches a limit. RaiseOnly (the default) raises it when the request
                      needs the room. Proportional keeps the declared ratio of limit to request, in
                      both directions. No limit is ever invented, and measured memory raises one only on
                      evidence of need. Remove, for cpu only, gives new pods no limit where the
                      namespace allows that.
                    enum:
                    - Keep
                    - RaiseOnly
                    - Proportional
                    - Remove
                    type: string
                  marginPercent:
                    description: "The margin added to measured usage. Default: 9 for CPU, or 0 under Adaptive, and 3 for memory."
                    maximum: 1000.0
                    minimum: 0.0
                    type: integer
                  max:
                    description: The largest request.
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  maxLimit:
                    description: "The most that a limit is raised to. Default: twice the declared limit."
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  maxStepPercent:
                    description: "The most that one change moves the request, as a percentage of the live size. Default: no cap."
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  min:
                    description: "The least request. Default: 10m of CPU, 32Mi of memory."
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  minChangePercent:
                    description: "A smaller change to a measured or VPA size is not made. Default: 10, but 2 for measured memory, and 1 for CPU under Adaptive."
                    maximum: 100.0
                    minimum: 0.0
                    type: integer
                  percentile:
                    description: "The percentile of measured usage that the request covers. Default: 95 for CPU, and 100 of the daily peaks for memory. For CPU under Adaptive it is one of past rises, and by default podfit chooses it."
                    maximum: 100.0
                    minimum: 1.0
                    type: number
                type: object
                x-kubernetes-validations:
                - message: min must be above zero
                  rule: "!has(self.min) || quantity(string(self.min)).isGreaterThan(quantity('0'))"
                - message: max must be above zero
                  rule: "!has(self.max) || quantity(string(self.max)).isGreaterThan(quantity('0'))"
                - message: maxLimit must be above zero
                  rule: "!has(self.maxLimit) || quantity(string(self.maxLimit)).isGreaterThan(quantity('0'))"
                - message: min must not be above max
                  rule: "!has(self.min) || !has(self.max) || !quantity(string(self.min)).isGreaterThan(quantity(string(self.max)))"
              minHistory:
                description: "The span of usage needed for a decrease. An increase needs an hour, or this if shorter. Default: 7d."
                maxLength: 32
                pattern: ^([0-9]{1,7}[smhd]){1,4}$
                type: string
              mode:
                description: >-
                  Lowers the mode that the namespace's podfit.dev/mode label sets. It never
                  raises it.
                enum:
                - Disabled
                - Recommend
                - Initial
                - Auto
                type: string
              namespaceSelector:
                description: "The namespaces that this policy applies to, among those labelled podfit.dev/mode. Absent: all of them."
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present with these values.
                    type: object
                type: object
              pacing:
                description: How fast a change spreads.
                properties:
                  canaryPercent:
                    description: "The share of pods that try a new size first, rounded up to one pod. 100 means no canary. Default: 10."
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                  cooldown:
                    description: "The time after a change before a measured or VPA size may fall. 0s is allowed. Default: 1h, and none under Adaptive."
                    maxLength: 32
                    pattern: ^([0-9]{1,7}[smhd]){1,4}$
                    type: string
                  maxParallel:
                    description: "The most pods being resized at once. Default: a quarter of the pods, rounded up."
                    maximum: 100000.0
                    minimum: 1.0
                    type: integer
                  observe:
                    description: "How long a new size is watched before it counts as good. 0s is allowed. Default: 5m."
                    maxLength: 32
                    pattern: ^([0-9]{1,7}[smhd]){1,4}$
                    type: string
                  promote:
                    description: >-
                      Auto (the default) promotes a canary after observe. Manual waits for the
                      workload's podfit.dev/promote annotation to take a new value.
                    enum:
                    - Auto
                    - Manual
                    type: string
                  windows:
                    description: "When changes may be made. OOM recovery and reverts ignore windows. Absent or empty: at any time."
                    items:
                      description: A weekly stretch of local time.
                      properties:
                        days:
                          description: "The days on which the window opens. Absent: every day."
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          maxItems: 7
                          minItems: 1
                          type: array
                        end:
                          description: When it closes, as HH:MM. A time that is not after start is on the next day.
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        start:
                          description: When it opens, as HH:MM.
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        timeZone:
                          description: "An IANA time zone, such as Europe/Paris. Default: UTC."
                          maxLength: 64
                          minLength: 1
                          type: string
                      required:
                      - end
                      - start
                      type: object
                    maxItems: 16
                    type: array
                type: object
              paused:
                description: Makes no new changes. New pods still get the size last handed out.
                type: boolean
              persist:
                description: Whether and how the size is written to the workload's template.
                properties:
                  overrideGitOps:
                    description: Also writes to workloads that Argo CD, Flux or Helm manages.
                    type: boolean
                  strategy:
                    description: >-
                      InPlace (the default) replaces no pod. Rollout makes a plain write, which
                      replaces them all.
                    enum:
                    - InPlace
                    - Rollout
                    type: string
                  when:
                    description: >-
                      Never (the default), once pods have run well at the new size, or as soon as it
                      is recommended.
                    enum:
                    - Never
                    - AfterSuccessfulResize
                    - OnRecommendation
                    type: string
                type: object
                x-kubernetes-validations:
                - message: "OnRecommendation does not wait for a resize, so it needs strategy: Rollout"
                  rule: "!has(self.when) || self.when != 'OnRecommendation' || (has(self.strategy) && self.strategy == 'Rollout')"
              priority:
                description: "Where several policies set a field, the highest priority wins, then a name before a selector before no target, then the first policy name. Default: 0."
                format: int32
                type: integer
              profile:
                description: "Steady (the default) gives one size that covers the week, and changes it rarely. Adaptive follows the load, with resizes in place; it cannot be combined with persist or promote: Manual."
                enum:
                - Steady
                - Adaptive
                type: string
              qos:
                description: >-
                  Keep (the default) never changes the QoS class of a pod that has requests. With
                  Relax, new pods of a Guaranteed workload keep their limits and get lower
                  requests, unless a container has whole cores, which may be pinned.
                enum:
                - Keep
                - Relax
                type: string
              rescue:
                description: >-
                  Whether a memory limit is raised just before the container would be OOM-killed.
                  It needs the node agent.
                properties:
                  mode:
                    description: >-
                      Auto (the default) raises the limit, up to memory.maxLimit, in mode Auto only.
                      Disabled never does.
                    enum:
                    - Auto
                    - Disabled
                    type: string
                type: object
              source:
                description: "Where the wanted requests come from. Absent: measured usage."
                properties:
                  fixed:
                    description: Requests, used with no margin added.
                    items:
                      properties:
                        container:
                          description: The container's name.
                          maxLength: 63
                          minLength: 1
                          type: string
                        cpu:
                          description: The CPU request.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        memory:
                          description: The memory request. A fraction of a byte such as 256m is refused; write 256Mi.
                          maxLength: 32
                          pattern: >-
                            ^\+?([0-9]{10,}m|([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[kMGTP]|[eE][-+]?[0-9]{1,2})?)$
                          x-kubernetes-int-or-string: true
                      required:
                      - container
                      type: object
                      x-kubernetes-validations:
                      - message: give cpu, memory or both
                        rule: has(self.cpu) || has(self.memory)
                    maxItems: 64
                    minItems: 1
                    type: array
                    x-kubernetes-list-map-keys:
                    - container
                    x-kubernetes-list-type: map
                  vpa:
                    description: >-
                      A VerticalPodAutoscaler in the same namespace, whose target is used with no
                      margin added.
                    properties:
                      name:
                        description: The VerticalPodAutoscaler's name. Its updateMode must be "Off".
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                type: object
                x-kubernetes-validations:
                - message: "give at most one source: vpa or fixed"
                  rule: "!(has(self.vpa) && has(self.fixed))"
              startupBoost:
                description: >-
                  Extra CPU for a starting pod, taken back in place when it is Ready or at
                  maxDuration.
                properties:
                  cpu:
                    description: Each container's CPU request while it starts, instead of a factor.
                    maxLength: 32
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  factor:
                    description: "Multiplies each container's CPU request. 1 turns the boost off. Default: 2."
                    maximum: 100.0
                    minimum: 1.0
                    type: number
                  maxDuration:
                    description: "The boost ends this long after the pod was created, even if it is not Ready. Default: 5m."
                    maxLength: 32
                    pattern: ^([0-9]{1,7}[smhd]){1,4}$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give factor or cpu, not both
                  rule: "!(has(self.factor) && has(self.cpu))"
                - message: cpu must be above zero
                  rule: "!has(self.cpu) || quantity(string(self.cpu)).isGreaterThan(quantity('0'))"
              target:
                description: "The workloads that this policy applies to. Absent: every workload."
                properties:
                  apiGroup:
                    description: "The workload's API group, such as argoproj.io. Absent: any."
                    maxLength: 253
                    pattern: ^[a-z0-9.-]*$
                    type: string
                  kind:
                    description: >-
                      The workload's kind, such as Deployment. Naming a custom controller of pods
                      makes it a workload.
                    maxLength: 63
                    pattern: ^[A-Z][A-Za-z0-9]*$
                    type: string
                  name:
                    description: The workload's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                  selector:
                    description: Selects workloads by their own labels.
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for In and NotIn.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 32
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all be present with these values.
                        type: object
                    type: object
                type: object
                x-kubernetes-validations:
                - message: give a name or a selector, not both
                  rule: "!(has(self.name) && has(self.selector))"
            type: object
            x-kubernetes-validations:
            - message: "profile: Adaptive changes the size through the day, so it cannot be persisted"
              rule: "!has(self.profile) || self.profile != 'Adaptive' || !has(self.persist) || !has(self.persist.when) || self.persist.when == 'Never'"
            - message: "profile: Adaptive changes the size through the day, so it cannot wait for promote: Manual"
              rule: "!has(self.profile) || self.profile != 'Adaptive' || !has(self.pacing) || !has(self.pacing.promote) || self.pacing.promote != 'Manual'"
            - message: "limits: Remove is only for cpu"
              rule: "!has(self.memory) || !has(self.memory.limits) || self.memory.limits != 'Remove'"
            - message: groups are sized from measured usage, so they cannot have a source
              rule: "!has(self.groups) || !has(self.source) || !(has(self.source.fixed) || has(self.source.vpa))"
            - message: groups by Ordinal are only for a StatefulSet
              rule: "!has(self.groups) || self.groups.by != 'Ordinal' || !has(self.target) || !has(self.target.kind) || self.target.kind == 'StatefulSet'"
            - message: groups by NodeSize or NodeLabel are only for a DaemonSet
              rule: "!has(self.groups) || !(self.groups.by in ['NodeSize', 'NodeLabel']) || !has(self.target) || !has(self.target.kind) || self.target.kind == 'DaemonSet'"
          status:
            description: What a policy matches, as podfit last saw it.
            properties:
              conditions:
                description: Valid is False when podfit cannot read the policy.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              matched:
                description: The number of workloads that the policy matches.
                minimum: 0.0
                type: integer
              observedGeneration:
                description: The generation of the policy that this status describes.
                format: int64
                type: integer
              workloads:
                description: The first of those workloads.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloadsizes.podfit.dev
spec:
  group: podfit.dev
  names:
    categories:
    - podfit
    kind: WorkloadSize
    plural: workloadsizes
    shortNames:
    - wls
    singular: workloadsize
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.mode
      name: Mode
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.summary.cpu
      name: CPU
      type: string
    - jsonPath: .status.summary.memory
      name: Memory
      type: string
    - jsonPath: .status.summary.pods
      name: Pods
      type: string
    - jsonPath: .status.summary.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          What podfit recommends for one workload, what it has done, and why. podfit
          writes it; people read it.
        properties:
          spec:
            description: Names the workload that this WorkloadSize is about.
            properties:
              workload:
                description: The workload. A later one of the same kind and name takes this object over.
                properties:
                  apiVersion:
                    description: The workload's API version.
                    type: string
                  kind:
                    description: The workload's kind.
                    type: string
                  name:
                    description: The workload's name.
                    type: string
                  uid:
                    description: The workload's UID.
                    type: string
                required:
                - apiVersion
                - kind
                - name
                - uid
                type: object
            required:
            - workload
            type: object
          status:
            description: The recommendation, the size in force, and the state of any change.
            properties:
              basis:
                description: >-
                  The template's requests and limits as last seen. The webhook never lowers a
                  value that arrives above these.
                properties:
                  containers:
                    additionalProperties:
                      properties:
                        limits:
                          properties:
                            cpu:
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                            memory:
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                          type: object
                        requests:
                          properties:
                            cpu:
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                            memory:
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                          type: object
                      type: object
                    description: By container name, init containers included.
                    type: object
                  envelope:
                    description: The pod-level resources.
                    properties:
                      limits:
                        properties:
                          cpu:
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          memory:
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        properties:
                          cpu:
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          memory:
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                        type: object
                    type: object
                type: object
              change:
                description: The latest change of the target.
                properties:
                  inPlace:
                    description: Whether running pods are the canary. If not, new pods are.
                    type: boolean
                  observedSince:
                    description: When the canary was confirmed to have the new size.
                    format: date-time
                    type: string
                  passed:
                    description: Whether the observation has passed.
                    type: boolean
                  promoteSeen:
                    description: >-
                      The value of podfit.dev/promote when the change began. Any other value promotes
                      it.
                    type: string
                  settledAt:
                    description: When the last pod that could be resized was confirmed.
                    format: date-time
                    type: string
                  startedAt:
                    description: When the target last moved.
                    format: date-time
                    type: string
                type: object
              conditions:
                description: Recommended, ResizeBlocked, SizeTrimmed and, when persist is on, Persisted.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      type: string
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              conflict:
                description: How often something else has lately undone podfit's work.
                properties:
                  count:
                    description: How often.
                    minimum: 0.0
                    type: integer
                  lastAt:
                    description: When it last happened.
                    format: date-time
                    type: string
                  suspension:
                    description: Set from the third time. Until retryAt, pods are neither sized nor resized.
                    properties:
                      count:
                        description: How often it has. Each time doubles the wait.
                        minimum: 0.0
                        type: integer
                      message:
                        description: The same, for people.
                        type: string
                      reason:
                        description: What went wrong.
                        type: string
                      retryAt:
                        description: When podfit may try again.
                        format: date-time
                        type: string
                    required:
                    - count
                    - message
                    - reason
                    - retryAt
                    type: object
                type: object
              declared:
                description: The template's requests and limits as the user wrote them.
                properties:
                  containers:
                    additionalProperties:
                      properties:
                        limits:
                          properties:
                            cpu:
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                            memory:
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                          type: object
                        requests:
                          properties:
                            cpu:
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                            memory:
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                          type: object
                      type: object
                    description: By container name, init containers included.
                    type: object
                  envelope:
                    description: The pod-level resources.
                    properties:
                      limits:
                        properties:
                          cpu:
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          memory:
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        properties:
                          cpu:
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          memory:
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                        type: object
                    type: object
                type: object
              floors:
                description: Values that the target may not go below for a time.
                items:
                  properties:
                    container:
                      description: The container's name.
                      type: string
                    limit:
                      description: The least limit.
                      maxLength: 32
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                    reason:
                      description: What set the floor.
                      type: string
                    request:
                      description: The least request.
                      maxLength: 32
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                      x-kubernetes-int-or-string: true
                    resource:
                      description: cpu or memory.
                      enum:
                      - cpu
                      - memory
                      type: string
                    until:
                      description: When it ends.
                      format: date-time
                      type: string
                  required:
                  - container
                  - reason
                  - resource
                  - until
                  type: object
                type: array
              formatVersion:
                description: The version of this object's format.
                minimum: 0.0
                type: integer
              goneAt:
                description: When the workload was found to be gone. This object is deleted a day later.
                format: date-time
                type: string
              groupedBy:
                description: The policy's groups that are in force.
                properties:
                  by:
                    description: >-
                      Ordinal is for a StatefulSet. NodeSize, which is allocatable CPU rounded to a
                      power of two, and NodeLabel are for a DaemonSet. PodLabel is for roles such as
                      leader and follower, and splits only CPU.
                    enum:
                    - Ordinal
                    - NodeSize
                    - NodeLabel
                    - PodLabel
                    type: string
                  label:
                    description: The key of the label.
                    maxLength: 317
                    minLength: 1
                    pattern: ^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                    type: string
                required:
                - by
                type: object
                x-kubernetes-validations:
                - message: "give a label with by: NodeLabel or by: PodLabel, and only with those"
                  rule: has(self.label) == (self.by in ['NodeLabel', 'PodLabel'])
              groups:
                description: >-
                  The groups of pods that have sizes of their own. The fields above then give the
                  largest.
                items:
                  properties:
                    change:
                      description: As for the workload.
                      properties:
                        inPlace:
                          description: Whether running pods are the canary. If not, new pods are.
                          type: boolean
                        observedSince:
                          description: When the canary was confirmed to have the new size.
                          format: date-time
                          type: string
                        passed:
                          description: Whether the observation has passed.
                          type: boolean
                        promoteSeen:
                          description: >-
                            The value of podfit.dev/promote when the change began. Any other value promotes
                            it.
                          type: string
                        settledAt:
                          description: When the last pod that could be resized was confirmed.
                          format: date-time
                          type: string
                        startedAt:
                          description: When the target last moved.
                          format: date-time
                          type: string
                      type: object
                    emptySince:
                      description: When its last pod went. The group is forgotten 14 days later.
                      format: date-time
                      type: string
                    floors:
                      description: As for the workload.
                      items:
                        properties:
                          container:
                            description: The container's name.
                            type: string
                          limit:
                            description: The least limit.
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          reason:
                            description: What set the floor.
                            type: string
                          request:
                            description: The least request.
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          resource:
                            description: cpu or memory.
                            enum:
                            - cpu
                            - memory
                            type: string
                          until:
                            description: When it ends.
                            format: date-time
                            type: string
                        required:
                        - container
                        - reason
                        - resource
                        - until
                        type: object
                      type: array
                    heldRange:
                      additionalProperties:
                        properties:
                          cpu:
                            properties:
                              max:
                                description: The largest.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              min:
                                description: The smallest.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                            required:
                            - max
                            - min
                            type: object
                          memory:
                            properties:
                              max:
                                description: The largest.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              min:
                                description: The smallest.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                            required:
                            - max
                            - min
                            type: object
                        type: object
                      description: As for the workload.
                      type: object
                    limitRaisedAt:
                      additionalProperties:
                        properties:
                          cpu:
                            format: date-time
                            type: string
                          memory:
                            format: date-time
                            type: string
                        type: object
                      description: As for the workload.
                      type: object
                    moves:
                      additionalProperties:
                        properties:
                          cpu:
                            properties:
                              at:
                                description: When it moved.
                                format: date-time
                                type: string
                              from:
                                description: What was in force before. Absent if the container had no request.
                                properties:
                                  fitsHpa:
                                    description: >-
                                      Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                                      pods get it too.
                                    type: boolean
                                  held:
                                    description: "Copied from the running pods: new pods get it, and running ones are left alone."
                                    type: boolean
                                  leastLimit:
                                    description: The limit does not go below this, where the policy lets podfit move it.
                                    maxLength: 32
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                    x-kubernetes-int-or-string: true
                                  limitNeedsEvidence:
                                    description: >-
                                      The request comes from measured memory, which may be page cache, so only
                                      leastLimit raises the limit.
                                    type: boolean
                                  limitPercent:
                                    description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                                    minimum: 0.0
                                    type: integer
                                  raiseOnly:
                                    description: >-
                                      Chosen while limits could not fall. They still do not, so a switch to
                                      Proportional gets a canary of its own.
                                    type: boolean
                                  request:
                                    description: The request, before constraints trim it.
                                    maxLength: 32
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                    x-kubernetes-int-or-string: true
                                required:
                                - request
                                type: object
                              settledAt:
                                description: When the last pod that could be resized had it.
                                format: date-time
                                type: string
                              state:
                                description: >-
                                  Trial while the canary has it, then Promoted, or Untried until some pod has it.
                                  Urgent after an OOM kill. Withdrawn while it is being reverted.
                                enum:
                                - Trial
                                - Untried
                                - Promoted
                                - Urgent
                                - Withdrawn
                                type: string
                            required:
                            - at
                            - state
                            type: object
                          memory:
                            properties:
                              at:
                                description: When it moved.
                                format: date-time
                                type: string
                              from:
                                description: What was in force before. Absent if the container had no request.
                                properties:
                                  fitsHpa:
                                    description: >-
                                      Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                                      pods get it too.
                                    type: boolean
                                  held:
                                    description: "Copied from the running pods: new pods get it, and running ones are left alone."
                                    type: boolean
                                  leastLimit:
                                    description: The limit does not go below this, where the policy lets podfit move it.
                                    maxLength: 32
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                    x-kubernetes-int-or-string: true
                                  limitNeedsEvidence:
                                    description: >-
                                      The request comes from measured memory, which may be page cache, so only
                                      leastLimit raises the limit.
                                    type: boolean
                                  limitPercent:
                                    description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                                    minimum: 0.0
                                    type: integer
                                  raiseOnly:
                                    description: >-
                                      Chosen while limits could not fall. They still do not, so a switch to
                                      Proportional gets a canary of its own.
                                    type: boolean
                                  request:
                                    description: The request, before constraints trim it.
                                    maxLength: 32
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                    x-kubernetes-int-or-string: true
                                required:
                                - request
                                type: object
                              settledAt:
                                description: When the last pod that could be resized had it.
                                format: date-time
                                type: string
                              state:
                                description: >-
                                  Trial while the canary has it, then Promoted, or Untried until some pod has it.
                                  Urgent after an OOM kill. Withdrawn while it is being reverted.
                                enum:
                                - Trial
                                - Untried
                                - Promoted
                                - Urgent
                                - Withdrawn
                                type: string
                            required:
                            - at
                            - state
                            type: object
                        type: object
                      description: As for the workload.
                      type: object
                    name:
                      description: >-
                        An ordinal, a number of cores or a label's value. (other) has the pods that are
                        in no other group. Under PodLabel, (all) has every pod, and sizes memory.
                      type: string
                    phase:
                      description: Where the group is in the life of a change.
                      enum:
                      - Disabled
                      - Learning
                      - Recommended
                      - Canary
                      - Observing
                      - Rolling
                      - Settled
                      - Persisting
                      - Reverting
                      type: string
                    recommendation:
                      additionalProperties:
                        properties:
                          cpu:
                            properties:
                              request:
                                description: The recommended request.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              steps:
                                description: How it was reached.
                                items:
                                  type: string
                                type: array
                            required:
                            - request
                            type: object
                          memory:
                            properties:
                              request:
                                description: The recommended request.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              steps:
                                description: How it was reached.
                                items:
                                  type: string
                                type: array
                            required:
                            - request
                            type: object
                        type: object
                      description: As for the workload.
                      type: object
                    setbacks:
                      additionalProperties:
                        properties:
                          cpu:
                            properties:
                              count:
                                description: How often it has. Each time doubles the wait.
                                minimum: 0.0
                                type: integer
                              decrease:
                                description: Whether it had been a decrease.
                                type: boolean
                              limitRefused:
                                description: After a refused pod, whether the refusal was of its memory limit.
                                type: boolean
                              message:
                                description: The same, for people.
                                type: string
                              reason:
                                description: What went wrong.
                                type: string
                              request:
                                description: The request that was reverted.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              retryAt:
                                description: When podfit may try again.
                                format: date-time
                                type: string
                            required:
                            - count
                            - decrease
                            - message
                            - reason
                            - request
                            - retryAt
                            type: object
                          memory:
                            properties:
                              count:
                                description: How often it has. Each time doubles the wait.
                                minimum: 0.0
                                type: integer
                              decrease:
                                description: Whether it had been a decrease.
                                type: boolean
                              limitRefused:
                                description: After a refused pod, whether the refusal was of its memory limit.
                                type: boolean
                              message:
                                description: The same, for people.
                                type: string
                              reason:
                                description: What went wrong.
                                type: string
                              request:
                                description: The request that was reverted.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              retryAt:
                                description: When podfit may try again.
                                format: date-time
                                type: string
                            required:
                            - count
                            - decrease
                            - message
                            - reason
                            - request
                            - retryAt
                            type: object
                        type: object
                      description: As for the workload.
                      type: object
                    size:
                      description: As for the workload.
                      properties:
                        containers:
                          additionalProperties:
                            properties:
                              cpu:
                                description: The target for one resource of one container.
                                properties:
                                  fitsHpa:
                                    description: >-
                                      Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                                      pods get it too.
                                    type: boolean
                                  held:
                                    description: "Copied from the running pods: new pods get it, and running ones are left alone."
                                    type: boolean
                                  leastLimit:
                                    description: The limit does not go below this, where the policy lets podfit move it.
                                    maxLength: 32
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                    x-kubernetes-int-or-string: true
                                  limitNeedsEvidence:
                                    description: >-
                                      The request comes from measured memory, which may be page cache, so only
                                      leastLimit raises the limit.
                                    type: boolean
                                  limitPercent:
                                    description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                                    minimum: 0.0
                                    type: integer
                                  raiseOnly:
                                    description: >-
                                      Chosen while limits could not fall. They still do not, so a switch to
                                      Proportional gets a canary of its own.
                                    type: boolean
                                  request:
                                    description: The request, before constraints trim it.
                                    maxLength: 32
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                    x-kubernetes-int-or-string: true
                                required:
                                - request
                                type: object
                              memory:
                                description: The target for one resource of one container.
                                properties:
                                  fitsHpa:
                                    description: >-
                                      Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                                      pods get it too.
                                    type: boolean
                                  held:
                                    description: "Copied from the running pods: new pods get it, and running ones are left alone."
                                    type: boolean
                                  leastLimit:
                                    description: The limit does not go below this, where the policy lets podfit move it.
                                    maxLength: 32
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                    x-kubernetes-int-or-string: true
                                  limitNeedsEvidence:
                                    description: >-
                                      The request comes from measured memory, which may be page cache, so only
                                      leastLimit raises the limit.
                                    type: boolean
                                  limitPercent:
                                    description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                                    minimum: 0.0
                                    type: integer
                                  raiseOnly:
                                    description: >-
                                      Chosen while limits could not fall. They still do not, so a switch to
                                      Proportional gets a canary of its own.
                                    type: boolean
                                  request:
                                    description: The request, before constraints trim it.
                                    maxLength: 32
                                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                    x-kubernetes-int-or-string: true
                                required:
                                - request
                                type: object
                            type: object
                          description: By container name.
                          type: object
                      type: object
                    startedWith:
                      additionalProperties:
                        properties:
                          cpu:
                            description: The target for one resource of one container.
                            properties:
                              fitsHpa:
                                description: >-
                                  Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                                  pods get it too.
                                type: boolean
                              held:
                                description: "Copied from the running pods: new pods get it, and running ones are left alone."
                                type: boolean
                              leastLimit:
                                description: The limit does not go below this, where the policy lets podfit move it.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              limitNeedsEvidence:
                                description: >-
                                  The request comes from measured memory, which may be page cache, so only
                                  leastLimit raises the limit.
                                type: boolean
                              limitPercent:
                                description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                                minimum: 0.0
                                type: integer
                              raiseOnly:
                                description: >-
                                  Chosen while limits could not fall. They still do not, so a switch to
                                  Proportional gets a canary of its own.
                                type: boolean
                              request:
                                description: The request, before constraints trim it.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                            required:
                            - request
                            type: object
                          memory:
                            description: The target for one resource of one container.
                            properties:
                              fitsHpa:
                                description: >-
                                  Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                                  pods get it too.
                                type: boolean
                              held:
                                description: "Copied from the running pods: new pods get it, and running ones are left alone."
                                type: boolean
                              leastLimit:
                                description: The limit does not go below this, where the policy lets podfit move it.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              limitNeedsEvidence:
                                description: >-
                                  The request comes from measured memory, which may be page cache, so only
                                  leastLimit raises the limit.
                                type: boolean
                              limitPercent:
                                description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                                minimum: 0.0
                                type: integer
                              raiseOnly:
                                description: >-
                                  Chosen while limits could not fall. They still do not, so a switch to
                                  Proportional gets a canary of its own.
                                type: boolean
                              request:
                                description: The request, before constraints trim it.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                            required:
                            - request
                            type: object
                        type: object
                      description: As for the workload.
                      type: object
                    summary:
                      description: The columns of podfit status.
                      properties:
                        cpu:
                          description: "One pod's CPU requests: declared, then the target or the recommendation."
                          type: string
                        memory:
                          description: The same for memory.
                          type: string
                        pods:
                          description: The pods that have the target size, out of all.
                          type: string
                        reason:
                          description: What most needs attention.
                          type: string
                      type: object
                    target:
                      additionalProperties:
                        properties:
                          cpu:
                            description: The target for one resource of one container.
                            properties:
                              fitsHpa:
                                description: >-
                                  Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                                  pods get it too.
                                type: boolean
                              held:
                                description: "Copied from the running pods: new pods get it, and running ones are left alone."
                                type: boolean
                              leastLimit:
                                description: The limit does not go below this, where the policy lets podfit move it.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              limitNeedsEvidence:
                                description: >-
                                  The request comes from measured memory, which may be page cache, so only
                                  leastLimit raises the limit.
                                type: boolean
                              limitPercent:
                                description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                                minimum: 0.0
                                type: integer
                              raiseOnly:
                                description: >-
                                  Chosen while limits could not fall. They still do not, so a switch to
                                  Proportional gets a canary of its own.
                                type: boolean
                              request:
                                description: The request, before constraints trim it.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                            required:
                            - request
                            type: object
                          memory:
                            description: The target for one resource of one container.
                            properties:
                              fitsHpa:
                                description: >-
                                  Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                                  pods get it too.
                                type: boolean
                              held:
                                description: "Copied from the running pods: new pods get it, and running ones are left alone."
                                type: boolean
                              leastLimit:
                                description: The limit does not go below this, where the policy lets podfit move it.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              limitNeedsEvidence:
                                description: >-
                                  The request comes from measured memory, which may be page cache, so only
                                  leastLimit raises the limit.
                                type: boolean
                              limitPercent:
                                description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                                minimum: 0.0
                                type: integer
                              raiseOnly:
                                description: >-
                                  Chosen while limits could not fall. They still do not, so a switch to
                                  Proportional gets a canary of its own.
                                type: boolean
                              request:
                                description: The request, before constraints trim it.
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                            required:
                            - request
                            type: object
                        type: object
                      description: As for the workload.
                      type: object
                  type: object
                type: array
              heldRange:
                additionalProperties:
                  properties:
                    cpu:
                      properties:
                        max:
                          description: The largest.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        min:
                          description: The smallest.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                      required:
                      - max
                      - min
                      type: object
                    memory:
                      properties:
                        max:
                          description: The largest.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        min:
                          description: The smallest.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                      required:
                      - max
                      - min
                      type: object
                  type: object
                description: >-
                  The requests that have passed an observation since the last revert, by
                  container.
                type: object
              history:
                description: The latest changes, oldest first.
                items:
                  properties:
                    at:
                      description: When it happened.
                      format: date-time
                      type: string
                    message:
                      description: What happened, with the old and new values.
                      type: string
                    reason:
                      description: What happened, as one word.
                      type: string
                  required:
                  - at
                  - message
                  - reason
                  type: object
                type: array
              hpas:
                description: The HorizontalPodAutoscalers that scale on utilization, or did so lately.
                items:
                  properties:
                    changedAt:
                      description: When those or a target last changed.
                      format: date-time
                      type: string
                    goneAt:
                      description: When it disappeared.
                      format: date-time
                      type: string
                    maxReplicas:
                      description: Its maxReplicas.
                      minimum: 0.0
                      type: integer
                    minReplicas:
                      description: Its minReplicas.
                      minimum: 0.0
                      type: integer
                    name:
                      description: Its name.
                      type: string
                    scaledOutAt:
                      description: Since when it has had more replicas than the declared request would have given.
                      format: date-time
                      type: string
                    utilization:
                      description: What it scales on.
                      items:
                        description: A resource that an HPA scales on as a percentage of the request.
                        properties:
                          container:
                            description: "The container. Absent: all of them."
                            type: string
                          percent:
                            description: The target.
                            minimum: 0.0
                            type: integer
                          resource:
                            description: cpu or memory.
                            enum:
                            - cpu
                            - memory
                            type: string
                        required:
                        - percent
                        - resource
                        type: object
                      type: array
                  required:
                  - name
                  - utilization
                  type: object
                type: array
              limitRaisedAt:
                additionalProperties:
                  properties:
                    cpu:
                      format: date-time
                      type: string
                    memory:
                      format: date-time
                      type: string
                  type: object
                description: When a lack of memory last raised a limit, by container.
                type: object
              merged:
                description: >-
                  Those values came from podfit export by way of Git, so podfit leaves the
                  template to Git.
                type: boolean
              mode:
                description: "The mode in force: the namespace's label, lowered by any policy."
                enum:
                - Disabled
                - Recommend
                - Initial
                - Auto
                type: string
              moves:
                additionalProperties:
                  properties:
                    cpu:
                      properties:
                        at:
                          description: When it moved.
                          format: date-time
                          type: string
                        from:
                          description: What was in force before. Absent if the container had no request.
                          properties:
                            fitsHpa:
                              description: >-
                                Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                                pods get it too.
                              type: boolean
                            held:
                              description: "Copied from the running pods: new pods get it, and running ones are left alone."
                              type: boolean
                            leastLimit:
                              description: The limit does not go below this, where the policy lets podfit move it.
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                            limitNeedsEvidence:
                              description: >-
                                The request comes from measured memory, which may be page cache, so only
                                leastLimit raises the limit.
                              type: boolean
                            limitPercent:
                              description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                              minimum: 0.0
                              type: integer
                            raiseOnly:
                              description: >-
                                Chosen while limits could not fall. They still do not, so a switch to
                                Proportional gets a canary of its own.
                              type: boolean
                            request:
                              description: The request, before constraints trim it.
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                          required:
                          - request
                          type: object
                        settledAt:
                          description: When the last pod that could be resized had it.
                          format: date-time
                          type: string
                        state:
                          description: >-
                            Trial while the canary has it, then Promoted, or Untried until some pod has it.
                            Urgent after an OOM kill. Withdrawn while it is being reverted.
                          enum:
                          - Trial
                          - Untried
                          - Promoted
                          - Urgent
                          - Withdrawn
                          type: string
                      required:
                      - at
                      - state
                      type: object
                    memory:
                      properties:
                        at:
                          description: When it moved.
                          format: date-time
                          type: string
                        from:
                          description: What was in force before. Absent if the container had no request.
                          properties:
                            fitsHpa:
                              description: >-
                                Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                                pods get it too.
                              type: boolean
                            held:
                              description: "Copied from the running pods: new pods get it, and running ones are left alone."
                              type: boolean
                            leastLimit:
                              description: The limit does not go below this, where the policy lets podfit move it.
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                            limitNeedsEvidence:
                              description: >-
                                The request comes from measured memory, which may be page cache, so only
                                leastLimit raises the limit.
                              type: boolean
                            limitPercent:
                              description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                              minimum: 0.0
                              type: integer
                            raiseOnly:
                              description: >-
                                Chosen while limits could not fall. They still do not, so a switch to
                                Proportional gets a canary of its own.
                              type: boolean
                            request:
                              description: The request, before constraints trim it.
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                          required:
                          - request
                          type: object
                        settledAt:
                          description: When the last pod that could be resized had it.
                          format: date-time
                          type: string
                        state:
                          description: >-
                            Trial while the canary has it, then Promoted, or Untried until some pod has it.
                            Urgent after an OOM kill. Withdrawn while it is being reverted.
                          enum:
                          - Trial
                          - Untried
                          - Promoted
                          - Urgent
                          - Withdrawn
                          type: string
                      required:
                      - at
                      - state
                      type: object
                  type: object
                description: What recent changes moved, by container, so that they can be reverted.
                type: object
              oomKills:
                description: The OOM kills that podfit has seen.
                properties:
                  count:
                    description: How many, each counted once.
                    minimum: 0.0
                    type: integer
                  seen:
                    description: Hashes of those that pods still report.
                    items:
                      type: string
                    type: array
                type: object
              persistSetback:
                description: Why the latest persist did not hold, and when to try again.
                properties:
                  count:
                    description: How often it has. Each time doubles the wait.
                    minimum: 0.0
                    type: integer
                  message:
                    description: The same, for people.
                    type: string
                  reason:
                    description: What went wrong.
                    type: string
                  retryAt:
                    description: When podfit may try again.
                    format: date-time
                    type: string
                required:
                - count
                - message
                - reason
                - retryAt
                type: object
              persisted:
                description: The template's requests and limits as podfit last wrote them.
                properties:
                  containers:
                    additionalProperties:
                      properties:
                        limits:
                          properties:
                            cpu:
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                            memory:
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                          type: object
                        requests:
                          properties:
                            cpu:
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                            memory:
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                          type: object
                      type: object
                    description: By container name, init containers included.
                    type: object
                  envelope:
                    description: The pod-level resources.
                    properties:
                      limits:
                        properties:
                          cpu:
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          memory:
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        properties:
                          cpu:
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          memory:
                            maxLength: 32
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                        type: object
                    type: object
                type: object
              persisting:
                description: A persist that has begun and not ended.
                properties:
                  from:
                    description: The template's values before.
                    properties:
                      containers:
                        additionalProperties:
                          properties:
                            limits:
                              properties:
                                cpu:
                                  maxLength: 32
                                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                                memory:
                                  maxLength: 32
                                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                              type: object
                            requests:
                              properties:
                                cpu:
                                  maxLength: 32
                                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                                memory:
                                  maxLength: 32
                                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                              type: object
                          type: object
                        description: By container name, init containers included.
                        type: object
                      envelope:
                        description: The pod-level resources.
                        properties:
                          limits:
                            properties:
                              cpu:
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              memory:
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                            type: object
                          requests:
                            properties:
                              cpu:
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              memory:
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                            type: object
                        type: object
                    type: object
                  generation:
                    description: >-
                      The workload's generation then. The first write is made only to that
                      generation, and so only once.
                    format: int64
                    type: integer
                  id:
                    description: Ties the workload's podfit.dev/persisting annotation to this persist.
                    type: string
                  rollout:
                    description: Whether it is a plain write, which starts a rollout.
                    type: boolean
                  startedAt:
                    description: When it began.
                    format: date-time
                    type: string
                  to:
                    description: The template's values after.
                    properties:
                      containers:
                        additionalProperties:
                          properties:
                            limits:
                              properties:
                                cpu:
                                  maxLength: 32
                                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                                memory:
                                  maxLength: 32
                                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                              type: object
                            requests:
                              properties:
                                cpu:
                                  maxLength: 32
                                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                                memory:
                                  maxLength: 32
                                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                              type: object
                          type: object
                        description: By container name, init containers included.
                        type: object
                      envelope:
                        description: The pod-level resources.
                        properties:
                          limits:
                            properties:
                              cpu:
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              memory:
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                            type: object
                          requests:
                            properties:
                              cpu:
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                              memory:
                                maxLength: 32
                                pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                                x-kubernetes-int-or-string: true
                            type: object
                        type: object
                    type: object
                required:
                - from
                - generation
                - id
                - startedAt
                - to
                type: object
              phase:
                description: Where the workload is in the life of a change.
                enum:
                - Disabled
                - Learning
                - Recommended
                - Canary
                - Observing
                - Rolling
                - Settled
                - Persisting
                - Reverting
                type: string
              recommendation:
                additionalProperties:
                  properties:
                    cpu:
                      properties:
                        request:
                          description: The recommended request.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        steps:
                          description: How it was reached.
                          items:
                            type: string
                          type: array
                      required:
                      - request
                      type: object
                    memory:
                      properties:
                        request:
                          description: The recommended request.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        steps:
                          description: How it was reached.
                          items:
                            type: string
                          type: array
                      required:
                      - request
                      type: object
                  type: object
                description: The requests that the source asks for, by container, and how each was reached.
                type: object
              rejection:
                description: The latest refusal of a sized pod.
                properties:
                  answeredAt:
                    description: When podfit last answered a refusal. Older ones are ignored.
                    format: date-time
                    type: string
                  suspension:
                    description: >-
                      Set when no recent change was left to revert. Until retryAt, pods are neither
                      sized nor resized.
                    properties:
                      count:
                        description: How often it has. Each time doubles the wait.
                        minimum: 0.0
                        type: integer
                      message:
                        description: The same, for people.
                        type: string
                      reason:
                        description: What went wrong.
                        type: string
                      retryAt:
                        description: When podfit may try again.
                        format: date-time
                        type: string
                    required:
                    - count
                    - message
                    - reason
                    - retryAt
                    type: object
                required:
                - answeredAt
                type: object
              release:
                description: The program that the template runs.
                properties:
                  at:
                    description: When it replaced another. Absent for the first that podfit saw.
                    format: date-time
                    type: string
                  hash:
                    description: A hash of the containers' images, commands and environments.
                    type: string
                required:
                - hash
                type: object
              resetAt:
                description: The value of podfit.dev/reset that podfit last acted on.
                format: date-time
                type: string
              rolledOutTarget:
                description: A hash of the target for which podfit last started a rollout.
                type: string
              savedAt:
                description: When podfit last wrote this object.
                format: date-time
                type: string
              savings:
                description: The requests that podfit has freed, net of increases, up to savedAt.
                properties:
                  days:
                    description: The same for each of the last 35 days that had any, oldest first.
                    items:
                      properties:
                        cpu:
                          format: int64
                          type: integer
                        memory:
                          format: int64
                          type: integer
                        start:
                          description: Its start, at midnight UTC.
                          format: date-time
                          type: string
                      required:
                      - start
                      type: object
                    type: array
                  months:
                    description: The days before those, added up by calendar month, for 13 months.
                    items:
                      properties:
                        cpu:
                          format: int64
                          type: integer
                        memory:
                          format: int64
                          type: integer
                        start:
                          description: Its start, at midnight UTC.
                          format: date-time
                          type: string
                      required:
                      - start
                      type: object
                    type: array
                  rate:
                    description: What all pods declare less what they hold, in millicores and Mi.
                    properties:
                      cpu:
                        format: int64
                        type: integer
                      memory:
                        format: int64
                        type: integer
                    type: object
                  since:
                    description: When the pods first differed from what was declared.
                    format: date-time
                    type: string
                  total:
                    description: >-
                      The rate over all the time that podfit has watched, in millicore-seconds and
                      Mi-seconds.
                    properties:
                      cpu:
                        format: int64
                        type: integer
                      memory:
                        format: int64
                        type: integer
                    type: object
                type: object
              setbacks:
                additionalProperties:
                  properties:
                    cpu:
                      properties:
                        count:
                          description: How often it has. Each time doubles the wait.
                          minimum: 0.0
                          type: integer
                        decrease:
                          description: Whether it had been a decrease.
                          type: boolean
                        limitRefused:
                          description: After a refused pod, whether the refusal was of its memory limit.
                          type: boolean
                        message:
                          description: The same, for people.
                          type: string
                        reason:
                          description: What went wrong.
                          type: string
                        request:
                          description: The request that was reverted.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        retryAt:
                          description: When podfit may try again.
                          format: date-time
                          type: string
                      required:
                      - count
                      - decrease
                      - message
                      - reason
                      - request
                      - retryAt
                      type: object
                    memory:
                      properties:
                        count:
                          description: How often it has. Each time doubles the wait.
                          minimum: 0.0
                          type: integer
                        decrease:
                          description: Whether it had been a decrease.
                          type: boolean
                        limitRefused:
                          description: After a refused pod, whether the refusal was of its memory limit.
                          type: boolean
                        message:
                          description: The same, for people.
                          type: string
                        reason:
                          description: What went wrong.
                          type: string
                        request:
                          description: The request that was reverted.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        retryAt:
                          description: When podfit may try again.
                          format: date-time
                          type: string
                      required:
                      - count
                      - decrease
                      - message
                      - reason
                      - request
                      - retryAt
                      type: object
                  type: object
                description: Sizes that were reverted, by container, and when each may be tried again.
                type: object
              size:
                description: "The size that new pods get: the target, or while a canary is observed the size from before it."
                properties:
                  containers:
                    additionalProperties:
                      properties:
                        cpu:
                          description: The target for one resource of one container.
                          properties:
                            fitsHpa:
                              description: >-
                                Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                                pods get it too.
                              type: boolean
                            held:
                              description: "Copied from the running pods: new pods get it, and running ones are left alone."
                              type: boolean
                            leastLimit:
                              description: The limit does not go below this, where the policy lets podfit move it.
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                            limitNeedsEvidence:
                              description: >-
                                The request comes from measured memory, which may be page cache, so only
                                leastLimit raises the limit.
                              type: boolean
                            limitPercent:
                              description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                              minimum: 0.0
                              type: integer
                            raiseOnly:
                              description: >-
                                Chosen while limits could not fall. They still do not, so a switch to
                                Proportional gets a canary of its own.
                              type: boolean
                            request:
                              description: The request, before constraints trim it.
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                          required:
                          - request
                          type: object
                        memory:
                          description: The target for one resource of one container.
                          properties:
                            fitsHpa:
                              description: >-
                                Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                                pods get it too.
                              type: boolean
                            held:
                              description: "Copied from the running pods: new pods get it, and running ones are left alone."
                              type: boolean
                            leastLimit:
                              description: The limit does not go below this, where the policy lets podfit move it.
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                            limitNeedsEvidence:
                              description: >-
                                The request comes from measured memory, which may be page cache, so only
                                leastLimit raises the limit.
                              type: boolean
                            limitPercent:
                              description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                              minimum: 0.0
                              type: integer
                            raiseOnly:
                              description: >-
                                Chosen while limits could not fall. They still do not, so a switch to
                                Proportional gets a canary of its own.
                              type: boolean
                            request:
                              description: The request, before constraints trim it.
                              maxLength: 32
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                              x-kubernetes-int-or-string: true
                          required:
                          - request
                          type: object
                      type: object
                    description: By container name.
                    type: object
                type: object
              startedWith:
                additionalProperties:
                  properties:
                    cpu:
                      description: The target for one resource of one container.
                      properties:
                        fitsHpa:
                          description: >-
                            Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                            pods get it too.
                          type: boolean
                        held:
                          description: "Copied from the running pods: new pods get it, and running ones are left alone."
                          type: boolean
                        leastLimit:
                          description: The limit does not go below this, where the policy lets podfit move it.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        limitNeedsEvidence:
                          description: >-
                            The request comes from measured memory, which may be page cache, so only
                            leastLimit raises the limit.
                          type: boolean
                        limitPercent:
                          description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                          minimum: 0.0
                          type: integer
                        raiseOnly:
                          description: >-
                            Chosen while limits could not fall. They still do not, so a switch to
                            Proportional gets a canary of its own.
                          type: boolean
                        request:
                          description: The request, before constraints trim it.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                      required:
                      - request
                      type: object
                    memory:
                      description: The target for one resource of one container.
                      properties:
                        fitsHpa:
                          description: >-
                            Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                            pods get it too.
                          type: boolean
                        held:
                          description: "Copied from the running pods: new pods get it, and running ones are left alone."
                          type: boolean
                        leastLimit:
                          description: The limit does not go below this, where the policy lets podfit move it.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        limitNeedsEvidence:
                          description: >-
                            The request comes from measured memory, which may be page cache, so only
                            leastLimit raises the limit.
                          type: boolean
                        limitPercent:
                          description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                          minimum: 0.0
                          type: integer
                        raiseOnly:
                          description: >-
                            Chosen while limits could not fall. They still do not, so a switch to
                            Proportional gets a canary of its own.
                          type: boolean
                        request:
                          description: The request, before constraints trim it.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                      required:
                      - request
                      type: object
                  type: object
                description: >-
                  The smallest size below the declared one at which a container has started and
                  stayed Ready, by container.
                type: object
              summary:
                description: The columns of kubectl get.
                properties:
                  cpu:
                    description: "One pod's CPU requests: declared, then the target or the recommendation."
                    type: string
                  memory:
                    description: The same for memory.
                    type: string
                  pods:
                    description: The pods that have the target size, out of all.
                    type: string
                  reason:
                    description: What most needs attention.
                    type: string
                type: object
              target:
                additionalProperties:
                  properties:
                    cpu:
                      description: The target for one resource of one container.
                      properties:
                        fitsHpa:
                          description: >-
                            Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                            pods get it too.
                          type: boolean
                        held:
                          description: "Copied from the running pods: new pods get it, and running ones are left alone."
                          type: boolean
                        leastLimit:
                          description: The limit does not go below this, where the policy lets podfit move it.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        limitNeedsEvidence:
                          description: >-
                            The request comes from measured memory, which may be page cache, so only
                            leastLimit raises the limit.
                          type: boolean
                        limitPercent:
                          description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                          minimum: 0.0
                          type: integer
                        raiseOnly:
                          description: >-
                            Chosen while limits could not fall. They still do not, so a switch to
                            Proportional gets a canary of its own.
                          type: boolean
                        request:
                          description: The request, before constraints trim it.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                      required:
                      - request
                      type: object
                    memory:
                      description: The target for one resource of one container.
                      properties:
                        fitsHpa:
                          description: >-
                            Chosen with the HorizontalPodAutoscaler that scales on it in mind, so running
                            pods get it too.
                          type: boolean
                        held:
                          description: "Copied from the running pods: new pods get it, and running ones are left alone."
                          type: boolean
                        leastLimit:
                          description: The limit does not go below this, where the policy lets podfit move it.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                        limitNeedsEvidence:
                          description: >-
                            The request comes from measured memory, which may be page cache, so only
                            leastLimit raises the limit.
                          type: boolean
                        limitPercent:
                          description: "The policy's limitRatio when it was chosen, so that another gets a canary of its own. Absent: the declared ratio."
                          minimum: 0.0
                          type: integer
                        raiseOnly:
                          description: >-
                            Chosen while limits could not fall. They still do not, so a switch to
                            Proportional gets a canary of its own.
                          type: boolean
                        request:
                          description: The request, before constraints trim it.
                          maxLength: 32
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[numkMGTP]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                      required:
                      - request
                      type: object
                  type: object
                description: The size that the workload is at or moving to, by container.
                type: object
              usage:
                description: >-
                  Learned usage that an earlier release kept here. podfit moves it to the
                  UsageCheckpoint.
                type: string
              usageSource:
                description: Where measured usage was last read.
                properties:
                  name:
                    description: Prometheus, metrics.k8s.io or the kubelets.
                    type: string
                  query:
                    description: For Prometheus, what went into the query. podfit explain prints it whole.
                    properties:
                      labels:
                        description: The labels that the store names otherwise, such as pod=k8s_pod_name.
                        type: string
                      matchers:
                        description: The label matchers, apart from the namespace.
                        type: string
                      step:
                        description: The span over which memory's peak is taken.
                        maxLength: 32
                        pattern: ^([0-9]{1,7}[smhd]){1,4}$
                        type: string
                      window:
                        description: The span over which CPU's rate is taken.
                        maxLength: 32
                        pattern: ^([0-9]{1,7}[smhd]){1,4}$
                        type: string
                    required:
                    - step
                    - window
                    type: object
                required:
                - name
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usagecheckpoints.podfit.dev
spec:
  group: podfit.dev
  names:
    kind: UsageCheckpoint
    plural: usagecheckpoints
    singular: usagecheckpoint
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.savedAt
      name: Saved
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The usage that podfit has learned for one workload, saved so that it survives a
          restart.
        properties:
          spec:
            description: One workload's learned usage.
            properties:
              savedAt:
                description: When podfit last wrote this object.
                format: date-time
                type: string
              usage:
                description: The learned usage, in a compact form that begins with its version.
                type: string
              workload:
                description: The workload. A later one of the same kind and name takes this object over.
                properties:
                  apiVersion:
                    description: The workload's API version.
                    type: string
                  kind:
                    description: The workload's kind.
                    type: string
                  name:
                    description: The workload's name.
                    type: string
                  uid:
                    description: The workload's UID.
                    type: string
                required:
                - apiVersion
                - kind
                - name
                - uid
                type: object
            required:
            - savedAt
            - usage
            - workload
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
