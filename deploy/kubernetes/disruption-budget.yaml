apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: golemd
  labels:
    app.kubernetes.io/name: golemd
spec:
  maxUnavailable: 1
  # While the database is away no pod is ready, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: golemd
