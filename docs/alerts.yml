# Prometheus alert rules for idem. They assume one job label for each store, with no other program in it.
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

      # An instance that is not ready gets no requests, so no counter would show this.
      - alert: IdemInstanceRefusing
        expr: idem_taking_new_keys == 0
        for: 3m
        labels:
          severity: page
        annotations:
          summary: An instance takes no new keys.
          description: It lacks a lease or room, or disagrees with the store. Its log and `idem status` say which.

      # Only NaN differs from itself.
      - alert: IdemStoreUnreadable
        expr: idem_dead_letters != idem_dead_letters
        for: 2m
        labels:
          severity: page
        annotations:
          summary: An instance can't read etcd, so it can start no payment.
          description: It has no quorum, or no way to etcd. Check the members, and /quorumz on the other instances.

      - alert: IdemOverloaded
        expr: sum by (job, route) (rate(idem_requests_total{outcome="overloaded"}[2m])) > 0
        for: 3m
        labels:
          severity: page
        annotations:
          summary: Requests are refused because a limit is reached.
          description: Look for a slow upstream or one tenant's flood. Then add instances, or raise --max-open or --max-buffered.

      - alert: IdemAuthFailing
        expr: sum by (job, route) (rate(idem_requests_total{outcome="tenant_unavailable"}[2m])) > 0
        for: 3m
        labels:
          severity: page
        annotations:
          summary: Payments are refused because their tenant can't be told.
          description: Check the authentication service or the key server, and those of the earlier scopings in `idem status`.

      - alert: IdemUpstreamDown
        expr: max by (job) (idem_upstream_down) > 0
        for: 1m
        labels:
          severity: page
        annotations:
          summary: The upstream fails its probe, so new payments wait and are then refused.
          description: The log line "the upstream is away" has the error.

      - alert: IdemUpstreamFailing
        expr: sum by (job, route) (rate(idem_requests_total{outcome="not_started"}[2m])) > 0
        for: 3m
        labels:
          severity: page
        annotations:
          summary: New payments are refused because the upstream is failing.
          description: It fails its probe, or a tenant's requests on one route keep becoming dead letters. The log says which.

      - alert: IdemBreakerOpen
        expr: max by (job) (max_over_time(idem_breakers_open[2m])) > 0
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: A tenant's requests on one route keep becoming dead letters, so its new keys are refused.
          description: The log line "the upstream keeps failing" names both.

      - alert: IdemTenantOverShare
        expr: max by (job) (idem_tenants_over_share) > 0
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: A tenant is past its share of the store, so its new keys wait or are refused.
          description: Run `idem status`, which names it. Settle its dead letters, or raise the quota.

      # This one holds whatever the cause.
      - alert: IdemRouteStopped
        expr: |
          sum by (job, route) (increase(idem_requests_total{outcome!~"replayed|observed_.*"}[10m])) >= 10
            unless sum by (job, route) (increase(idem_requests_total{outcome=~"executed|claimed"}[10m])) > 0
            and sum by (job, route) (increase(idem_requests_total{outcome=~"executed|claimed"}[1d])) > 0
        for: 2m
        labels:
          severity: page
        annotations:
          summary: A route that has taken payments in the last day gets requests, and none runs.
          description: See their outcomes on the dashboard. Every credential, key or body may be refused, or the upstream may answer each with a 401, 404 or 429.

      - alert: IdemNoRequests
        expr: |
          sum by (job) (rate(idem_requests_total[10m])) == 0
            and sum by (job) (rate(idem_requests_total[1h] offset 10m)) > 0.1
        for: 2m
        labels:
          severity: page
        annotations:
          summary: Steady traffic has stopped.
          description: Check DNS, the load balancer and the listener's certificate, and that no route's mode was turned off.

      - alert: IdemOutcomesUnknown
        expr: |
          sum by (job, route) (rate(idem_requests_total{outcome=~"unknown|in_doubt"}[5m]))
            / sum by (job, route) (rate(idem_requests_total[5m])) > 0.05
        for: 10m
        labels:
          severity: page
        annotations:
          summary: Over 5% of a route's requests end with an unknown outcome.
          description: The console groups dead letters by cause.

      - alert: IdemDeadLetters
        expr: max by (job) (idem_oldest_dead_letter_age_seconds) > 1800
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: A dead letter is over 30 minutes old.
          description: Its caller can't go on. Settle it in the console or with `idem keys resolve`.

      - alert: IdemReconcilerFailing
        expr: sum by (job, reconciler) (rate(idem_reconciles_total{answer="error"}[10m])) > 0
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: A reconciler can't be asked, so its dead letters stay open.
          description: Search the log for "cannot settle a dead letter".

      - alert: IdemFlowsStalled
        expr: max by (job) (idem_flow_overdue_seconds) > 300
        for: 1m
        labels:
          severity: page
        annotations:
          summary: A flow has been due for over 5 minutes, and nothing resumes it.
          description: It has done only some of its steps. Start a process that defines the flow, or a worker that calls the key API's resume.

      - alert: IdemEventsWaiting
        expr: max by (job) (idem_events_waiting) > 0
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: Events have been waiting for their receiver for 15 minutes.
          description: Search the log for "cannot deliver an event". Past 100,000 or a tenth of etcd's quota, the oldest are dropped.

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

      - alert: IdemReplicaBehind
        expr: idem_replica_lag_seconds > 120
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: An instance's replica of the archive is over 2 minutes behind.
          description: etcd keeps what the replica lacks until it is short of room. Check the replication, and don't fail over to it.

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

      - alert: IdemReloadFailed
        expr: idem_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: A reload was refused, so the files differ from the settings in effect.
          description: The log says why. A file that is wrong would also stop the next start.

      - alert: IdemSlowWork
        expr: histogram_quantile(0.99, sum by (job, le) (rate(idem_lock_hold_seconds_bucket[5m]))) > 30
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: Over 1% of attempts take more than half of the default max execution.
          description: One that passes its max execution becomes a dead letter. Speed up the upstream or raise the limit.

  # A rule whose metric is missing stays silent, so these watch the metrics themselves.
  - name: idem-metrics
    rules:
      - alert: IdemAbsent
        expr: |
          group by (job) (max_over_time(idem_build_info[1d])) unless on (job) idem_build_info
            or absent(max_over_time(idem_build_info[1d]))
        for: 2m
        labels:
          severity: page
        annotations:
          summary: No instance of a store reports, so no other alert can fire for it.
          description: All are down, still starting, or not scraped. For a store that was retired, silence this for a day.

      - alert: IdemInstanceDown
        expr: up and on (job) idem_build_info unless on (job, instance) idem_build_info
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: An instance is down, or has not got past its start.
          description: Read its log. If it is one of three members, losing another stops new payments.

      # It leaves out idem_reconciles_total, which has no series before the first question. Only
      # `idem serve` has the reload's metric, so that is missed only where it has been seen.
      - alert: IdemMetricMissing
        expr: |
          group by (job, metric) (
            label_replace(idem_build_info unless on (job, instance) idem_archive_lag_seconds, "metric", "idem_archive_lag_seconds", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_breakers_open, "metric", "idem_breakers_open", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_claim_failures_total, "metric", "idem_claim_failures_total", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_conflicts_total, "metric", "idem_conflicts_total", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_damaged_values, "metric", "idem_damaged_values", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_dead_letters, "metric", "idem_dead_letters", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_disk_used_ratio, "metric", "idem_disk_used_ratio", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_distrusted_routes, "metric", "idem_distrusted_routes", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_etcd_quota_used_ratio, "metric", "idem_etcd_quota_used_ratio", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_events_waiting, "metric", "idem_events_waiting", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_flow_overdue_seconds, "metric", "idem_flow_overdue_seconds", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_lock_hold_seconds_bucket, "metric", "idem_lock_hold_seconds_bucket", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_oldest_dead_letter_age_seconds, "metric", "idem_oldest_dead_letter_age_seconds", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_repaired_values, "metric", "idem_repaired_values", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_replica_lag_seconds, "metric", "idem_replica_lag_seconds", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_requests_total, "metric", "idem_requests_total", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_taking_new_keys, "metric", "idem_taking_new_keys", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_tenants_over_share, "metric", "idem_tenants_over_share", "", "")
            or label_replace(idem_build_info unless on (job, instance) idem_upstream_down, "metric", "idem_upstream_down", "", "")
            or label_replace(
              idem_build_info and on (job, instance) max_over_time(idem_config_last_reload_successful[1d])
                unless on (job, instance) idem_config_last_reload_successful,
              "metric", "idem_config_last_reload_successful", "", "")
          )
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: An instance lacks {{ $labels.metric }}, so the alerts on it can't fire.
          description: Look for a relabelling rule that drops it, or an instance of an earlier release.
