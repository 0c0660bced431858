apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: modelkin
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: modelkin }
