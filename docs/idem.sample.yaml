# A sample for `idem serve --config`. Check your copy with `idem config check FILE`.
# Each top-level key is a flag without its dashes. Flags and IDEM_* variables win over this
# file. Relative paths start from this file's directory.

# The API to protect, and how to tell its callers apart.
upstream: http://127.0.0.1:3000
upstream-health: /healthz  # after a failure, new keys wait until this answers 2xx
tenant: api-key
listen: 127.0.0.1:8080
admin-listen: 127.0.0.1:8081

# A lone server keeps everything in one directory. Several need etcd or peers, and archive.
# If a listener is off loopback, create the store first: idem init --config FILE
data-dir: idem-data

# Start a rollout with observe, which forwards everything and only counts.
default-mode: required
cors-origins: [https://shop.example.com]

retention: 7d       # responses replay for this long; a later retry is refused, not run
max-execution: 60s  # then the work is cancelled, and its key becomes a dead letter
wait: 10s           # a duplicate waits this long for the first answer, and a new key for the upstream
max-body: 1MiB

# Asked about each dead letter. Put the signing secret in IDEM_RECONCILE_SECRET.
reconcile: http://127.0.0.1:3000/internal/reconcile
# The database of the routes that ask for sqltx. Put its password in PGPASSWORD.
# Several are a list of NAME=DATABASE, and a route then asks for a NAME.
sqltx: postgres://idem@127.0.0.1/ledger

# The most specific route wins. What it leaves out comes from above, not from another route.
routes:
  # This handler writes idem's row inside its own transaction, so doubts settle at once.
  - match: POST /v1/charges
    reconcile: sqltx
    schema: charge.schema.json       # checked before the claim: a bad request leaves no record
    scope-headers: [Stripe-Account]  # the same key is another payment for another account
    ignore-fields: [/metadata/sent_at]
    labels: {order: "body:/order_id", charge: "response:/id"}  # idem keys list --label order=1042

  # This one passes Idempotency-Id to a provider that remembers keys for 24 hours.
  - match: POST /v1/payouts
    key-query: requestId
    reconcile: rerun
    rerun-window: 20h
    max-execution: 75s
    wait: 0                # a duplicate gets 409 at once
    free-statuses: [409]   # nothing happened: a retry may run
    doubt-statuses: [424]  # it may have paid: hold the key
    final-statuses: [501]  # stored and replayed, though it is a 5xx

  # Card details must not be stored, so retries learn only the status.
  - match: POST /v1/cards
    key-field: /idempotency_key
    keep-bodies: false
    reconcile: none

  # A webhook's sender has no API key, and redelivers an event until it gets a 2xx.
  - match: POST /webhooks/bank
    webhook: true
    key-field: [/transfer_id, /status]  # each change of status is an event of its own

  # A phone that lost its answer can ask whether it paid, or give up safely.
  - match: POST /app/checkout
    tenant: auth:http://127.0.0.1:3000/auth
    self-service: true
    key-header: Request-Id
    fingerprint: false  # the key replays whatever request it comes back with

  # A POST that changes nothing.
  - match: POST /v1/search
    mode: off
