{{- include "idem.check" . -}}
{{- $name := include "idem.name" . -}}
apiVersion: apps/v1
kind: {{ if .Values.embedded.certsSecret }}StatefulSet{{ else }}Deployment{{ end }}
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "idem.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "idem.workloadSelector" . | nindent 6 }}
  minReadySeconds: 10
  template: {{- include "idem.pod" . | nindent 4 }}
  {{- if .Values.embedded.certsSecret }}
  replicas: 3
  serviceName: {{ $name }}-pods
  {{- /* No member is ready before its peers have started. */}}
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.embedded.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.embedded.volumeSize }}}
  {{- else }}
  replicas: {{ int .Values.etcd.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
