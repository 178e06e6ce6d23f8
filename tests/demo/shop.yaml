# Two workloads with the wrong size. A label on their namespace is all that podfit needs; the first policy only makes it
# hurry.
apiVersion: podfit.dev/v1alpha1
kind: SizingPolicy
metadata: {name: hurry}
spec:
  minHistory: 30s
  pacing: {observe: 10s, cooldown: 0s}
---
apiVersion: podfit.dev/v1alpha1
kind: SizingPolicy
metadata: {name: web}
spec:
  target: {kind: Deployment, name: web}
  persist: {when: AfterSuccessfulResize}
---
apiVersion: podfit.dev/v1alpha1
kind: SizingPolicy
metadata: {name: worker}
spec:
  target: {kind: Deployment, name: worker}
---
# Asks for much, and sleeps.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: app
          image: busybox
          resources:
            requests: {cpu: 300m, memory: 512Mi}
            limits: {memory: 1Gi}
---
# Asks for little inside a pod-level envelope, and holds 96 MiB.
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  replicas: 1
  selector: {matchLabels: {app: worker}}
  template:
    metadata: {labels: {app: worker}}
    spec:
      terminationGracePeriodSeconds: 1
      resources:
        requests: {cpu: 50m, memory: 48Mi}
        limits: {cpu: 500m, memory: 512Mi}
      containers:
        - name: app
          image: busybox
          # dd fills its buffer, and then waits for ever on a reader that never reads.
          command: [sh, -c, "dd if=/dev/zero bs=96M count=1 | sleep 2147483647"]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
