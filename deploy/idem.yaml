# What the regions of docker-compose.yml share. Each one's name and replica come
# from its variables, and the database password from PGPASSFILE.
upstream: http://ledger:3000
upstream-health: /healthz
tenant: api-key
listen: 0.0.0.0:8080
admin-listen: 0.0.0.0:8081

data-dir: /var/lib/idem
peers:
  - us=https://idem-us:2380
  - eu=https://idem-eu:2380
  - ap=https://idem-ap:2380
peer-certs: /certs

archive: postgres://idem@pg-us/idem?sslmode=disable
sqltx: postgres://idem@ledger-db/idem?sslmode=disable

routes:
  - match: POST /v1/charges
    reconcile: sqltx
