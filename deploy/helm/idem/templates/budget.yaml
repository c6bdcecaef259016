apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "idem.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "idem.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "idem.selector" . | nindent 6 }}
