{{- define "idem.name" -}}
{{ ternary .Release.Name (printf "%s-idem" .Release.Name) (contains "idem" .Release.Name) }}
{{- end }}

{{- define "idem.selector" -}}
app.kubernetes.io/name: idem
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/*
Kubernetes lets no workload's selector change. With the store's namespace in it, an upgrade that
names another store is refused, where it would otherwise start an empty one. Services leave it
out, since theirs would change and then match no pod.
*/}}
{{- define "idem.workloadSelector" -}}
{{ include "idem.selector" . }}
idem/store-namespace: {{ .Values.storeNamespace | quote }}
{{- end }}

{{- define "idem.labels" -}}
{{ include "idem.workloadSelector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | quote }}
{{- end }}

{{/* Each member is named after its pod. */}}
{{- define "idem.peers" -}}
{{- $name := include "idem.name" . }}
{{- range $i := until 3 }}
{{- if $i }},{{ end }}{{ $name }}-{{ $i }}=https://{{ $name }}-{{ $i }}.{{ $name }}-pods.{{ $.Release.Namespace }}.svc:2380
{{- end }}
{{- end }}
