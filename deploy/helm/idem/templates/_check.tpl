{{/* Fails with every mistake in the values that the schema can't explain. */}}
{{- define "idem.check" -}}
{{- $v := .Values }}
{{- $name := include "idem.name" . }}
{{- $wrong := list }}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,51}$" $name) }}
{{- $wrong = append $wrong (printf "the release's name makes %q, which must start with a letter, have no dot, and have at most 52 characters" $name) }}
{{- end }}
{{- if not (and $v.image.repository $v.image.tag) }}
{{- $wrong = append $wrong "image.repository and image.tag are required: build the image from the Dockerfile and push it to your registry" }}
{{- end }}
{{- if not $v.storeNamespace }}
{{- $wrong = append $wrong "storeNamespace is required: name this service's store, such as payments, and never change it" }}
{{- end }}
{{- if not $v.secrets.archive }}
{{- $wrong = append $wrong "secrets.archive is required: give the name and key of a Secret with the archive's postgres:// URL" }}
{{- end }}

{{- if and $v.embedded.certsSecret $v.etcd.endpoints }}
{{- $wrong = append $wrong "give embedded.certsSecret or etcd.endpoints, not both" }}
{{- else if not (or $v.embedded.certsSecret $v.etcd.endpoints) }}
{{- $wrong = append $wrong (printf `give etcd.endpoints for your own etcd, or embedded.certsSecret=%[1]s-peers for an embedded cluster, after:
    idem cluster certs --dir certs --peers %[2]s
    mv certs/ca-key.pem .   # keep it out of the cluster
    kubectl -n %[3]s create secret generic %[1]s-peers --from-file=certs` $name (include "idem.peers" .) .Release.Namespace) }}
{{- else if and $v.embedded.certsSecret (ne (int $v.etcd.replicas) 3) }}
{{- $wrong = append $wrong "etcd.replicas is for your own etcd: an embedded cluster has three members" }}
{{- else if and $v.embedded.recovery $v.etcd.endpoints }}
{{- $wrong = append $wrong "embedded.recovery needs an embedded cluster" }}
{{- end }}

{{- if not (or $v.upstream (hasKey $v.secrets "api-tokens")) }}
{{- $wrong = append $wrong "there is nothing to serve: give upstream for the gateway, or secrets.api-tokens for the key API" }}
{{- else if and $v.upstream (not $v.tenant) }}
{{- $wrong = append $wrong "tenant is required with upstream: give the rule that tells its callers apart, such as api-key" }}
{{- else if and (not $v.upstream) (or $v.tenant $v.routes) }}
{{- $wrong = append $wrong "tenant and routes need an upstream" }}
{{- else if and $v.upstream (hasKey $v.secrets "api-tokens") (eq (int $v.service.port) (int $v.service.apiPort)) }}
{{- $wrong = append $wrong "service.port and service.apiPort must differ" }}
{{- end }}

{{- $elsewhere := dict "upstream" "upstream" "tenant" "tenant" "routes" "routes" "namespace" "storeNamespace" "etcd" "etcd.endpoints" }}
{{- range splitList " " "archive archive-read reconcile-secret etcd-password encryption-keys api-tokens admin-tokens etcd-key tls-key upstream-key" }}
{{- $_ := set $elsewhere . (printf "secrets.%s" .) }}
{{- end }}
{{- $owned := "^(config|data-dir|name|(admin-|api-)?listen|peers|peer-.*|insecure-peers)$" }}
{{- range $key, $_ := include "idem.spelled" $v.settings | fromJson }}
{{- if hasKey $elsewhere $key }}
{{- $wrong = append $wrong (printf "settings.%s: give it as %s" $key (get $elsewhere $key)) }}
{{- else if or (regexMatch $owned $key) (hasKey $v.secrets $key) }}
{{- $wrong = append $wrong (printf "settings.%s: the chart sets it" $key) }}
{{- end }}
{{- end }}
{{- range $v.env }}
{{- if hasPrefix "IDEM_" .name }}
{{- $wrong = append $wrong (printf "env: give %s under settings or secrets, where the chart can allow for it" .name) }}
{{- end }}
{{- end }}
{{- range $key, $_ := include "idem.workloadSelector" . | fromYaml }}
{{- if hasKey $v.podLabels $key }}{{ $wrong = append $wrong (printf "podLabels: the chart sets %s" $key) }}{{ end }}
{{- end }}
{{- if hasKey $v.files "idem.yaml" }}
{{- $wrong = append $wrong "files: the chart writes idem.yaml itself, from routes and settings" }}
{{- end }}
{{- if and $v.serviceMonitor.enabled (eq (include "idem.adminScheme" .) "https") (not $v.serviceMonitor.tlsConfig) }}
{{- $wrong = append $wrong "the admin port has TLS: give serviceMonitor.tlsConfig, or set settings.admin-plaintext" }}
{{- end }}

{{- if $wrong }}{{ fail (printf "\n- %s" (join "\n- " $wrong)) }}{{ end }}
{{- end }}
