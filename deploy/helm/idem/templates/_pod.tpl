{{- define "idem.pod" -}}
{{- $v := .Values }}
{{- $name := include "idem.name" . }}
{{- $embedded := $v.embedded.certsSecret }}
{{- $strict := and $embedded $v.embedded.strictSpread }}
{{- $scheme := include "idem.adminScheme" . | upper }}
{{- $texts := dict }}
{{- $files := dict }}
{{- range $setting, $secret := $v.secrets }}
{{- $_ := set (ternary $texts $files (has $setting (include "idem.textSecrets" $ | splitList " "))) $setting $secret }}
{{- end -}}
metadata:
  labels: {{- merge (include "idem.labels" . | fromYaml) $v.podLabels | toYaml | nindent 4 }}
  {{- /* A change of the config rolls the pods. */}}
  annotations: {{- merge (dict "checksum/config" (list (include "idem.config" .) $v.files | toJson | sha256sum)) $v.podAnnotations | toYaml | nindent 4 }}
spec:
  terminationGracePeriodSeconds: {{ include "idem.grace" . }}
  enableServiceLinks: false
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  {{- with $v.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- with $v.priorityClassName }}
  priorityClassName: {{ quote . }}
  {{- end }}
  nodeSelector: {{ toJson $v.nodeSelector }}
  tolerations: {{ toJson $v.tolerations }}
  topologySpreadConstraints:
    {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: {{ if $strict }}DoNotSchedule{{ else }}ScheduleAnyway{{ end }}
      labelSelector:
        matchLabels: {{- include "idem.selector" $ | nindent 10 }}
      {{- if not $embedded }}
      matchLabelKeys: [pod-template-hash]
      {{- end }}
    {{- end }}
  {{- if $strict }}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{- include "idem.selector" . | nindent 14 }}
  {{- end }}
  containers:
    - name: idem
      image: {{ printf "%s:%s" $v.image.repository $v.image.tag | quote }}
      imagePullPolicy: {{ $v.image.pullPolicy }}
      args: {{ ternary "[cluster, run]" "[serve]" $v.embedded.recovery }}
      {{- /*
      As variables, these also reach `kubectl exec POD -- idem ...`. And unlike the ConfigMap, they
      stay as they were if Kubernetes refuses an upgrade.
      */}}
      env:
        - {name: IDEM_CONFIG, value: /etc/idem/config/idem.yaml}
        - {name: IDEM_NAMESPACE, value: {{ quote $v.storeNamespace }}}
        {{- if $embedded }}
        {{- /* idem makes its directory private, and the volume's own belongs to root. */}}
        - {name: IDEM_DATA_DIR, value: /var/lib/idem/data}
        - {name: IDEM_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: IDEM_PEERS, value: {{ include "idem.peers" . | quote }}}
        - {name: IDEM_PEER_CERTS, value: /etc/idem/peers}
        {{- else }}
        - {name: IDEM_ETCD, value: {{ join "," $v.etcd.endpoints | quote }}}
        {{- end }}
        {{- range $setting, $secret := $texts }}
        - {name: IDEM_{{ $setting | upper | replace "-" "_" }}, valueFrom: {secretKeyRef: {{ toJson $secret }}}}
        {{- end }}
        - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
        {{- range $v.env }}
        - {{ toJson . }}
        {{- end }}
      ports:
        - {name: admin, containerPort: 8081}
        {{- if $v.upstream }}
        - {name: gateway, containerPort: 8080}
        {{- end }}
        {{- if hasKey $v.secrets "api-tokens" }}
        - {name: api, containerPort: 8082}
        {{- end }}
        {{- if $embedded }}
        - {name: peer, containerPort: 2380}
        {{- end }}
      {{- if not $v.embedded.recovery }}
      {{- /* Neither probe asks for a quorum: without one, a pod must stay up and replay. */}}
      livenessProbe:
        httpGet: {path: /healthz, port: admin, scheme: {{ $scheme }}}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: admin, scheme: {{ $scheme }}}
        periodSeconds: 2
        timeoutSeconds: 2
      {{- end }}
      resources: {{ toJson $v.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/idem/config, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        {{- if $files }}
        - {name: secrets, mountPath: /etc/idem/secrets, readOnly: true}
        {{- end }}
        {{- if $embedded }}
        - {name: peers, mountPath: /etc/idem/peers, readOnly: true}
        - {name: data, mountPath: /var/lib/idem}
        {{- end }}
  volumes:
    - {name: config, configMap: {name: {{ $name }}}}
    - {name: tmp, emptyDir: {}}
    {{- if $files }}
    - name: secrets
      projected:
        defaultMode: 0440
        sources:
          {{- range $setting, $secret := $files }}
          - secret: {name: {{ quote $secret.name }}, items: [{key: {{ quote $secret.key }}, path: {{ $setting }}}]}
          {{- end }}
    {{- end }}
    {{- if $embedded }}
    {{- /* The files are listed, so that no pod gets the CA's key even if the Secret has it. */}}
    - name: peers
      secret:
        secretName: {{ quote $embedded }}
        defaultMode: 0440
        items:
          - {key: ca.pem, path: ca.pem}
          {{- range $i := until 3 }}
          {{- range list ".pem" "-key.pem" }}
          - {key: {{ $name }}-{{ $i }}{{ . }}, path: {{ $name }}-{{ $i }}{{ . }}}
          {{- end }}
          {{- end }}
    {{- end }}
{{- end }}
