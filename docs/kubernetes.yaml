# Stateless gateways on your own etcd and PostgreSQL. Build the image from the Dockerfile,
# set the URLs below, and create the secret:
#
#   kubectl create secret generic idem --from-literal=archive=postgres://USER:PASSWORD@HOST/idem \
#     --from-file=ca.pem --from-file=client.pem --from-file=client-key.pem
apiVersion: apps/v1
kind: Deployment
metadata:
  name: idem
spec:
  replicas: 3
  selector:
    matchLabels: {app: idem}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: idem}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8081"}
    spec:
      # Drain delay 5 + wait 10 + max execution 60 + listening 60 + 5 to store the result, and some to spare.
      # `idem config check` prints that sum. With less, a rollout makes dead letters.
      terminationGracePeriodSeconds: 150
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: idem}
      containers:
        - name: idem
          image: registry.example.com/idem:latest
          args:
            - serve
            - --upstream=http://payments:3000
            - --tenant=api-key
            - --listen=:8080
            - --admin-listen=:8081
            - --etcd=https://etcd-0.etcd:2379,https://etcd-1.etcd:2379,https://etcd-2.etcd:2379
            - --namespace=payments # one for each service that shares the etcd
            - --etcd-cacert=/etc/idem/ca.pem
            - --etcd-cert=/etc/idem/client.pem
            - --etcd-key=/etc/idem/client-key.pem
            - --max-execution=60s
            - --drain-delay=5s
            - --log-format=json
          env:
            - name: IDEM_ARCHIVE
              valueFrom:
                secretKeyRef: {name: idem, key: archive}
            - {name: GOMEMLIMIT, value: 900MiB}
          ports:
            - {name: gateway, containerPort: 8080}
            - {name: admin, containerPort: 8081}
          # Neither probe asks for a quorum: without one, a pod must stay up and replay.
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: etcd-tls, mountPath: /etc/idem, readOnly: true}
      volumes:
        - name: etcd-tls
          secret:
            secretName: idem
            defaultMode: 0440
            items:
              - {key: ca.pem, path: ca.pem}
              - {key: client.pem, path: client.pem}
              - {key: client-key.pem, path: client-key.pem}
---
apiVersion: v1
kind: Service
metadata:
  name: idem
spec:
  selector: {app: idem}
  ports:
    - {name: http, port: 80, targetPort: gateway}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: idem
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: idem}
