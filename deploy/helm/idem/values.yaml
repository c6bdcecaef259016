# docs/install.md says how to install the chart. What is marked "required" has no default on
# purpose: an upgrade that forgets its values fails, and does not start an empty store.

# Required. Build the image from the Dockerfile.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of Secrets

# The gateway: the API to protect, and the rule that tells its callers apart. Leave both empty
# to run only the key API.
upstream: ""
tenant: ""
# As in idem's config file.
routes: []
# Any other key of that file, such as max-execution or reconcile.
settings: {}
# Text files, by name, beside that file. A route's `schema: charge.json` finds one.
files: {}

# Required. The store's name in etcd and in the archive. It can never change.
storeNamespace: ""

# Required: either embedded.certsSecret or etcd.endpoints.
# Three pods, each with a member of etcd and a volume.
embedded:
  # A Secret with the files of `idem cluster certs`. Without it, the error prints the commands.
  certsSecret: ""
  # Twice the quota (2GiB unless settings.quota says otherwise), and room for etcd's log.
  volumeSize: 10Gi
  storageClass: ""
  # A volume ties its member to a zone for good, so a member waits until it can have a node of its
  # own, evenly across the zones. Turn this off for nodes without zone labels, or fewer than three.
  strictSpread: true
  # Run the members with no gateway, so that `idem reopen` or `idem restore` can fill new volumes.
  recovery: false
# Stateless pods on your own etcd.
etcd:
  endpoints: []
  replicas: 3

# Settings that come from your Secrets, each as {name: SECRET, key: KEY}. archive is required.
#   archive, archive-read, sqltx, reconcile-secret, etcd-password, encryption-keys,
#   api-tokens (turns the key API on), admin-tokens (turns the console on),
#   etcd-cacert, etcd-cert, etcd-key, tls-cert, tls-key, tls-client-ca,
#   upstream-cacert, upstream-cert, upstream-key, service-cacert
secrets: {}

service:
  type: ClusterIP
  port: 80
  apiPort: 8082
  annotations: {}

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
  tlsConfig: {}  # required if the admin port has TLS

resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 2Gi}
# More variables, such as OTEL_EXPORTER_OTLP_ENDPOINT, as a container's env.
env: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
