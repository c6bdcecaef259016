apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "idem.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "idem.labels" . | nindent 4 }}
data: {{- merge (dict "idem.yaml" (printf "%s\n" (include "idem.config" .))) .Values.files | toYaml | nindent 2 }}
