{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "idem.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "idem.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "idem.selector" . | nindent 6 }}
      app.kubernetes.io/component: pods
  endpoints:
    - port: admin
      path: /metrics
      scheme: {{ include "idem.adminScheme" . }}
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with .Values.serviceMonitor.tlsConfig }}
      tlsConfig: {{ toJson . }}
      {{- end }}
      # The alerts and the dashboard take each job for one store.
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ printf "%s/%s" .Release.Namespace (include "idem.name" .) | quote }}}
{{- end }}
