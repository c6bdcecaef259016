{{/* The secrets that idem takes as text, from variables. It reads the others from files. */}}
{{- define "idem.textSecrets" -}}
archive archive-read sqltx reconcile-secret etcd-password
{{- end }}

{{/*
Spells a map of settings in one way, as JSON. idem takes keys in any case and with _ for -.
Helm reads a bare `off` as false, so a mode is turned back.
*/}}
{{- define "idem.spelled" -}}
{{- $out := dict }}
{{- range $key, $value := . }}
{{- $key = $key | lower | replace "_" "-" }}
{{- if and (has $key (list "mode" "default-mode")) (eq (toJson $value) "false") }}{{ $value = "off" }}{{ end }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $out $key $value }}{{ end }}
{{- end }}
{{- toJson $out }}
{{- end }}

{{/* idem's config file. What says which store it is stays out: see idem.pod. */}}
{{- define "idem.config" -}}
{{- $config := dict "admin-listen" ":8081" "drain-delay" "5s" "log-format" "json" }}
{{- range $key, $value := include "idem.spelled" .Values.settings | fromJson }}{{ $_ := set $config $key $value }}{{ end }}
{{- if .Values.upstream }}
{{- $config = merge $config (dict "listen" ":8080" "upstream" .Values.upstream "tenant" .Values.tenant) }}
{{- end }}
{{- if hasKey .Values.secrets "api-tokens" }}{{ $_ := set $config "api-listen" ":8082" }}{{ end }}
{{- range $setting, $_ := .Values.secrets }}
{{- if not (has $setting (include "idem.textSecrets" $ | splitList " ")) }}
{{- $_ := set $config $setting (printf "/etc/idem/secrets/%s" $setting) }}
{{- end }}
{{- end }}
{{- range .Values.routes }}
{{- $_ := set $config "routes" (append ($config.routes | default list) (include "idem.spelled" . | fromJson)) }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{- define "idem.adminScheme" -}}
{{- $config := include "idem.config" . | fromYaml }}
{{- $plain := has (get $config "admin-plaintext" | toString | lower) (list "true" "yes" "on") }}
{{- ternary "https" "http" (and (hasKey $config "tls-cert") (not $plain)) }}
{{- end }}

{{/* Takes a setting's name, its map and its default, and gives its duration in whole seconds. */}}
{{- define "idem.seconds" -}}
{{- $name := index . 0 }}
{{- $text := dig $name (index . 2) (index . 1) | toString | nospace | lower }}
{{- $part := "[0-9]*\\.?[0-9]+(ms|s|m|h|d|w|y)" }}
{{- if not (regexMatch (printf "^(0|(%s)+)$" $part) $text) }}
{{- fail (printf "%s: %q is not a duration: give it a unit, as in 90s or 2m" $name $text) }}
{{- end }}
{{- $units := dict "ms" 0.001 "s" 1 "m" 60 "h" 3600 "d" 86400 "w" 604800 "y" 31536000 }}
{{- $sum := 0 }}
{{- range regexFindAll $part $text -1 }}
{{- $sum = addf $sum (mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[a-z]+" .))) }}
{{- end }}
{{- ceil $sum | int64 }}
{{- end }}

{{/*
A pod that is killed before its work ends makes dead letters. So its grace period is the time that
`idem config check` prints, and 10 s more: the drain delay, and for the slowest route its wait, its
max execution, the listening for a late answer, and 5 s to store that.
*/}}
{{- define "idem.grace" -}}
{{- $config := include "idem.config" . | fromYaml }}
{{- $longest := include "idem.seconds" (list "shutdown-timeout" $config "0") | int64 }}
{{- if not $longest }}
{{- range append ($config.routes | default list) $config }}
{{- $wait := include "idem.seconds" (list "wait" . (dig "wait" "10s" $config)) }}
{{- $run := include "idem.seconds" (list "max-execution" . (dig "max-execution" "60s" $config)) }}
{{- $longest = max $longest (add $wait $run (max $run 60) 5) }}
{{- end }}
{{- end }}
{{- add (include "idem.seconds" (list "drain-delay" $config "0")) $longest 10 }}
{{- end }}
