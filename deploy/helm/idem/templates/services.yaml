{{- $name := include "idem.name" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "idem.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "idem.selector" . | nindent 4 }}
  ports:
    {{- if .Values.upstream }}
    - {name: gateway, port: {{ int .Values.service.port }}, targetPort: gateway}
    {{- end }}
    {{- if hasKey .Values.secrets "api-tokens" }}
    - {name: api, port: {{ int .Values.service.apiPort }}, targetPort: api}
    {{- end }}
---
# The ports that callers must not reach. Members find each other here before they are ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-pods
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "idem.labels" . | nindent 4 }}
    app.kubernetes.io/component: pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "idem.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 8081, targetPort: admin}
    {{- if .Values.embedded.certsSecret }}
    - {name: peer, port: 2380, targetPort: peer}
    {{- end }}
