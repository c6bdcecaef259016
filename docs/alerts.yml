# Prometheus alert rules for idem. They assume one job label for each store.
groups:
  - name: idem
    rules:
      - alert: IdemConflict
        expr: sum by (job) (increase(idem_conflicts_total[1h])) > 0
        labels:
          severity: page
        annotations:
          summary: A payment may have run twice.
          description: Search the log for "conflict", run `idem keys get` on that id, and check with the provider.

      - alert: IdemRefusingNewKeys
        expr: sum by (job) (rate(idem_claim_failures_total[2m])) > 0
        for: 3m
        labels:
          severity: page
        annotations:
          summary: New payments are refused because the store is unavailable or overloaded.
          description: Run `idem status`. The log line "refusing new keys" names the cause.

      - alert: IdemUpstreamFailing
        expr: sum by (job) (rate(idem_requests_total{outcome="not_started"}[2m])) > 0
        for: 3m
        labels:
          severity: page
        annotations:
          summary: New payments are refused because the upstream is failing.
          description: It fails its probe, or a tenant's requests on one route keep becoming dead letters. The log says which.

      - alert: IdemOutcomesUnknown
        expr: |
          sum by (job) (rate(idem_requests_total{outcome=~"unknown|in_doubt"}[5m]))
            / sum by (job) (rate(idem_requests_total[5m])) > 0.05
        for: 10m
        labels:
          severity: page
        annotations:
          summary: Over 5% of requests end with an unknown outcome.
          description: The console groups dead letters by cause.

      # Every instance reports the whole store's count.
      - alert: IdemDeadLetters
        expr: max by (job) (idem_dead_letters) > 0
        for: 30m
        labels:
          severity: ticket
        annotations:
          summary: Dead letters have been open for 30 minutes.
          description: Their callers can't go on. Settle them in the console or with `idem keys resolve`.

      - alert: IdemEventsWaiting
        expr: max by (job) (idem_events_waiting) > 0
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: Events have been waiting for their receiver for 15 minutes.
          description: Search the log for "cannot deliver an event". Past 100,000, the oldest are dropped.

      - alert: IdemRouteDistrusted
        expr: max by (job) (idem_distrusted_routes) > 0
        labels:
          severity: ticket
        annotations:
          summary: A route names sqltx, but a success on it left no row.
          description: Its dead letters now need an operator. `idem status` names the route and the way out.

      - alert: IdemArchiveBehind
        expr: max by (job) (idem_archive_lag_seconds) > 120
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: The archive is over 2 minutes behind.
          description: etcd can't evict what is not archived, so it will fill. Check the archive's primary.

      - alert: IdemEtcdFilling
        expr: max by (job) (idem_etcd_quota_used_ratio) > 0.7
        for: 5m
        labels:
          severity: page
        annotations:
          summary: etcd is over 70% of its quota, and new keys are refused from 80%.
          description: Check with `idem status` that the archive keeps up and that etcd compacts.

      - alert: IdemDiskFilling
        expr: max by (job) (idem_disk_used_ratio) > 0.9
        for: 5m
        labels:
          severity: page
        annotations:
          summary: A disk with the store's files is over 90% full, and new keys are refused from 100%.
          description: Free some space, or grow the volume. A shorter retention stops a SQLite archive from growing as fast.

      - alert: IdemDamage
        expr: max by (job) (idem_damaged_values) > 0 or max by (job) (delta(idem_repaired_values[1h])) > 0
        labels:
          severity: page
        annotations:
          summary: The background check found damaged data.
          description: Search the log for "found damage", run `idem check`, and have the disk and the memory tested.

      - alert: IdemSlowWork
        expr: histogram_quantile(0.99, sum by (job, le) (rate(idem_lock_hold_seconds_bucket[5m]))) > 30
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: Over 1% of attempts take more than half of the default max execution.
          description: One that passes its max execution becomes a dead letter. Speed up the upstream or raise the limit.
