# Three regions (us, eu, ap) in front of the demo ledger. See docs/install.md.
#
# Each region has a gateway with an etcd member, and a PostgreSQL node for look-ups. pg-us is the
# primary, and no replica is ever promoted. The gateways are on 127.0.0.1:8080, 8180 and 8280, and
# each admin port is the next one up. The shared settings are in deploy/idem.yaml. The command line
# works inside any region, as in `docker compose exec idem-eu idem status`.
#
# docker-compose 1.29 works too. POSTGRES_IMAGE may be 13 or later, but a volume stays with the
# major version that made it. IDEM_HOT_WINDOW=1s shows replays from the archive at once.
#
# It is not fit for production:
# - The ledger checks no credentials: any Authorization value is a tenant.
# - Connections to PostgreSQL and to the ledger are not encrypted, and all databases share one role and password.
# - Every member can read every certificate key, the CA's too.
# - A replica that falls more than 1 GB of WAL behind needs its volume removed, to be copied afresh.
# - The regions share a host and a network, so there is no distance between them.

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  cap_drop: [ALL]
  # The name of a stopped region must fail at once, not be looked up outside.
  dns: [127.0.0.1]

x-health: &health
  interval: 2s
  timeout: 5s
  retries: 60

x-idem: &idem
  <<: *service
  image: ${IDEM_IMAGE:-idem:local}
  read_only: true

x-environment: &environment
  PGPASSFILE: /secrets/pgpass
  IDEM_CONFIG: /etc/idem.yaml
  IDEM_HOT_WINDOW: ${IDEM_HOT_WINDOW:-10m}

x-region: &region
  <<: *idem
  command: [serve]
  # Open work may wait for 10 s, run for 60 s, and be listened to for 60 s more.
  stop_grace_period: 140s
  healthcheck:
    <<: *health
    test: [CMD, /usr/bin/idem, health, "http://127.0.0.1:8081/quorumz"]
  # The regions don't depend on each other: a new cluster needs all three at once.
  depends_on:
    certs: {condition: service_completed_successfully}
    ledger: {condition: service_healthy}
    pg-eu: {condition: service_healthy}
    pg-ap: {condition: service_healthy}

x-postgres: &postgres
  <<: *service
  image: ${POSTGRES_IMAGE:-postgres:15-bookworm}
  user: postgres
  entrypoint: [sh, /postgres.sh]
  command: [primary]
  stop_signal: SIGINT
  healthcheck:
    <<: *health
    test: [CMD, pg_isready, --host=127.0.0.1, --username=idem]
  depends_on:
    password: {condition: service_completed_successfully}

x-replica: &replica
  <<: *postgres
  command: [replica, pg-us]
  depends_on:
    pg-us: {condition: service_healthy}

x-mounts:
  - &config ./deploy/idem.yaml:/etc/idem.yaml:ro
  - &script ./deploy/postgres.sh:/postgres.sh:ro

services:
  # These two make the secrets on the first start, and keep them afterwards.
  certs:
    <<: *idem
    build:
      context: .
      args:
        GO_IMAGE: ${GO_IMAGE:-golang:1.26-bookworm}
    restart: "no"
    command: [cluster, certs, --dir=/var/lib/idem, "--peers=us=https://idem-us:2380,eu=https://idem-eu:2380,ap=https://idem-ap:2380"]
    volumes: ["certs:/var/lib/idem"]
  password:
    <<: *service
    image: ${POSTGRES_IMAGE:-postgres:15-bookworm}
    restart: "no"
    entrypoint: [sh, /postgres.sh, password]
    volumes: [*script, "secrets:/secrets"]

  idem-us:
    <<: *region
    environment:
      <<: *environment
      IDEM_NAME: us
      IDEM_REGION: us
    ports: ["127.0.0.1:${US_PORT:-8080}:8080", "127.0.0.1:${US_ADMIN_PORT:-8081}:8081"]
    volumes: [*config, "certs:/certs:ro", "secrets:/secrets:ro", "idem-us:/var/lib/idem"]
  pg-us:
    <<: *postgres
    volumes: [*script, "secrets:/secrets:ro", "pg-us:/var/lib/postgresql"]

  idem-eu:
    <<: *region
    environment:
      <<: *environment
      IDEM_NAME: eu
      IDEM_REGION: eu
      IDEM_ARCHIVE_READ: postgres://idem@pg-eu/idem?sslmode=disable
    ports: ["127.0.0.1:${EU_PORT:-8180}:8080", "127.0.0.1:${EU_ADMIN_PORT:-8181}:8081"]
    volumes: [*config, "certs:/certs:ro", "secrets:/secrets:ro", "idem-eu:/var/lib/idem"]
  pg-eu:
    <<: *replica
    volumes: [*script, "secrets:/secrets:ro", "pg-eu:/var/lib/postgresql"]

  idem-ap:
    <<: *region
    environment:
      <<: *environment
      IDEM_NAME: ap
      IDEM_REGION: ap
      IDEM_ARCHIVE_READ: postgres://idem@pg-ap/idem?sslmode=disable
    ports: ["127.0.0.1:${AP_PORT:-8280}:8080", "127.0.0.1:${AP_ADMIN_PORT:-8281}:8081"]
    volumes: [*config, "certs:/certs:ro", "secrets:/secrets:ro", "idem-ap:/var/lib/idem"]
  pg-ap:
    <<: *replica
    volumes: [*script, "secrets:/secrets:ro", "pg-ap:/var/lib/postgresql"]

  # The API that idem protects. It is in no region, and publishes no port.
  ledger:
    <<: *idem
    command: [demo, ledger, "--listen=0.0.0.0:3000", "--ledger=postgres://idem@ledger-db/idem?sslmode=disable"]
    environment:
      PGPASSFILE: /secrets/pgpass
    volumes: ["secrets:/secrets:ro"]
    healthcheck:
      <<: *health
      test: [CMD, /usr/bin/idem, health, "http://127.0.0.1:3000/healthz"]
    depends_on:
      certs: {condition: service_completed_successfully} # which builds the image
      ledger-db: {condition: service_healthy}
  ledger-db:
    <<: *postgres
    volumes: [*script, "secrets:/secrets:ro", "ledger-db:/var/lib/postgresql"]

volumes:
  certs:
  secrets:
  idem-us:
  idem-eu:
  idem-ap:
  pg-us:
  pg-eu:
  pg-ap:
  ledger-db:
