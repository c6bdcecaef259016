rule_files:
  - ../../../docs/alerts.yml
tests:
  - name: each rule fires for the sick store alone
    interval: 1m
    input_series:
      - {series: 'idem_conflicts_total{job="well"}', values: 0x40}
      - {series: 'idem_conflicts_total{job="sick"}', values: 0x10 1x29}
      - {series: 'idem_claim_failures_total{job="well"}', values: 0x38 9x1}
      - {series: 'idem_claim_failures_total{job="sick"}', values: 0+9x40}
      - {series: 'idem_requests_total{job="well",outcome="executed"}', values: 0+1000x40}
      - {series: 'idem_requests_total{job="well",outcome="unknown"}', values: 0+1x40}
      - {series: 'idem_requests_total{job="sick",outcome="unknown"}', values: 0+10x40}
      - {series: 'idem_requests_total{job="sick",outcome="not_started"}', values: 0+10x40}
      - {series: 'idem_dead_letters{job="well"}', values: 3x40}
      - {series: 'idem_dead_letters{job="sick"}', values: 0x36 NaN NaN NaN NaN}
      - {series: 'idem_taking_new_keys{job="well"}', values: 1x38 0x1}
      - {series: 'idem_taking_new_keys{job="sick"}', values: 1x20 0x19}
      - {series: 'idem_upstream_down{job="well"}', values: 0x38 1 0}
      - {series: 'idem_upstream_down{job="sick"}', values: 0x20 1x19}
      - {series: 'idem_breakers_open{job="well"}', values: 0x36 1 0x2}
      - {series: 'idem_breakers_open{job="sick"}', values: 0x30 1 0 1 0 1 0 1 1 0 1}
      - {series: 'idem_tenants_over_share{job="well"}', values: 0x38 1x1}
      - {series: 'idem_tenants_over_share{job="sick"}', values: 1x40}
      - {series: 'idem_oldest_dead_letter_age_seconds{job="well"}', values: 60x40}
      - {series: 'idem_oldest_dead_letter_age_seconds{job="sick"}', values: 0+60x40}
      - {series: 'idem_flow_overdue_seconds{job="well"}', values: 2x40}
      - {series: 'idem_flow_overdue_seconds{job="sick"}', values: 0+60x40}
      - {series: 'idem_replica_lag_seconds{job="well"}', values: 1x40}
      - {series: 'idem_replica_lag_seconds{job="sick"}', values: 0+60x40}
      - {series: 'idem_requests_total{job="well",outcome="overloaded"}', values: 0x34 9x5}
      - {series: 'idem_requests_total{job="sick",outcome="overloaded"}', values: 0+10x40}
      - {series: 'idem_requests_total{job="well",outcome="tenant_unavailable"}', values: 0x34 9x5}
      - {series: 'idem_requests_total{job="sick",outcome="tenant_unavailable"}', values: 0+10x40}
      - {series: 'idem_reconciles_total{job="well",answer="error"}', values: 0x34 9x5}
      - {series: 'idem_reconciles_total{job="sick",answer="error"}', values: 0+10x40}
      - {series: 'idem_config_last_reload_successful{job="well"}', values: 1x30 0x2 1x6}
      - {series: 'idem_config_last_reload_successful{job="sick"}', values: 1x30 0x9}
      - {series: 'idem_events_waiting{job="well"}', values: 0x30 5x9}
      - {series: 'idem_events_waiting{job="sick"}', values: 0+5x40}
      - {series: 'idem_distrusted_routes{job="well"}', values: 1x20 0x19}
      - {series: 'idem_distrusted_routes{job="sick"}', values: 0x20 1x19}
      - {series: 'idem_archive_lag_seconds{job="well"}', values: 1x40}
      - {series: 'idem_archive_lag_seconds{job="sick"}', values: 0+60x40}
      - {series: 'idem_etcd_quota_used_ratio{job="well"}', values: 0.4x40}
      - {series: 'idem_etcd_quota_used_ratio{job="sick"}', values: 0.75x40}
      - {series: 'idem_disk_used_ratio{job="well"}', values: 0.8x40}
      - {series: 'idem_disk_used_ratio{job="sick"}', values: 0.95x40}
      - {series: 'idem_damaged_values{job="well"}', values: 0x40}
      - {series: 'idem_repaired_values{job="well"}', values: 0x40}
      - {series: 'idem_repaired_values{job="sick"}', values: 0x20 1x19}
      - {series: 'idem_lock_hold_seconds_bucket{job="well",le="16.384"}', values: 0+100x40}
      - {series: 'idem_lock_hold_seconds_bucket{job="well",le="+Inf"}', values: 0+100x40}
      - {series: 'idem_lock_hold_seconds_bucket{job="sick",le="32.768"}', values: 0+90x40}
      - {series: 'idem_lock_hold_seconds_bucket{job="sick",le="+Inf"}', values: 0+100x40}
    promql_expr_test:
      - expr: sum by (alertname, job) (ALERTS{alertstate="firing",job!=""})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="IdemConflict",job="sick"}', value: 1}
          - {labels: '{alertname="IdemRefusingNewKeys",job="sick"}', value: 1}
          - {labels: '{alertname="IdemUpstreamFailing",job="sick"}', value: 1}
          - {labels: '{alertname="IdemOutcomesUnknown",job="sick"}', value: 1}
          - {labels: '{alertname="IdemDeadLetters",job="sick"}', value: 1}
          - {labels: '{alertname="IdemEventsWaiting",job="sick"}', value: 1}
          - {labels: '{alertname="IdemRouteDistrusted",job="sick"}', value: 1}
          - {labels: '{alertname="IdemArchiveBehind",job="sick"}', value: 1}
          - {labels: '{alertname="IdemEtcdFilling",job="sick"}', value: 1}
          - {labels: '{alertname="IdemDiskFilling",job="sick"}', value: 1}
          - {labels: '{alertname="IdemDamage",job="sick"}', value: 1}
          - {labels: '{alertname="IdemReloadFailed",job="sick"}', value: 1}
          - {labels: '{alertname="IdemSlowWork",job="sick"}', value: 1}
          - {labels: '{alertname="IdemInstanceRefusing",job="sick"}', value: 1}
          - {labels: '{alertname="IdemStoreUnreadable",job="sick"}', value: 1}
          - {labels: '{alertname="IdemOverloaded",job="sick"}', value: 1}
          - {labels: '{alertname="IdemAuthFailing",job="sick"}', value: 1}
          - {labels: '{alertname="IdemUpstreamDown",job="sick"}', value: 1}
          - {labels: '{alertname="IdemBreakerOpen",job="sick"}', value: 1}
          - {labels: '{alertname="IdemTenantOverShare",job="sick"}', value: 1}
          - {labels: '{alertname="IdemReconcilerFailing",job="sick"}', value: 1}
          - {labels: '{alertname="IdemFlowsStalled",job="sick"}', value: 1}
          - {labels: '{alertname="IdemReplicaBehind",job="sick"}', value: 1}

  - name: one route stops beside a busy one, and a store loses its traffic
    interval: 1m
    input_series:
      - {series: 'idem_requests_total{job="shop",route="POST /charges",outcome="executed"}', values: 0+1000x40}
      - {series: 'idem_requests_total{job="shop",route="POST /charges",outcome="no_effect"}', values: 0+20x40}
      - {series: 'idem_requests_total{job="shop",route="POST /refunds",outcome="executed"}', values: 0+5x20 100x19}
      - {series: 'idem_requests_total{job="shop",route="POST /refunds",outcome="replayed"}', values: 0+5x40}
      - {series: 'idem_requests_total{job="shop",route="POST /refunds",outcome="unknown_tenant"}', values: 0x20 5+5x19}
      - {series: 'idem_requests_total{job="shop",route="",outcome="missing_idempotency_key"}', values: 0+50x40}
      - {series: 'idem_requests_total{job="cut off",route="",outcome="executed"}', values: 0+600x20 12000x19}
      - {series: 'idem_requests_total{job="quiet",route="",outcome="executed"}', values: 0+1x20 20x19}
    promql_expr_test:
      - expr: sum by (alertname, job, route) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="IdemAbsent"}', value: 1}
      - expr: sum by (alertname, job, route) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="IdemAbsent"}', value: 1}
          - {labels: '{alertname="IdemRouteStopped",job="shop",route="POST /refunds"}', value: 1}
          - {labels: '{alertname="IdemNoRequests",job="cut off"}', value: 1}

  - name: nothing is scraped
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="IdemAbsent"}', value: 1}

  - name: instances and whole stores go away
    interval: 1m
    input_series:
      - {series: 'up{job="shop",instance="a"}', values: 1x20}
      - {series: 'idem_build_info{job="shop",instance="a"}', values: 1x20}
      - {series: 'up{job="shop",instance="dead"}', values: 1x5 0x14}
      - {series: 'idem_build_info{job="shop",instance="dead"}', values: 1x5 stale}
      - {series: 'up{job="shop",instance="starting"}', values: 1x20}
      - {series: 'up{job="shop",instance="replaced"}', values: 1x5 stale}
      - {series: 'idem_build_info{job="shop",instance="replaced"}', values: 1x5 stale}
      - {series: 'up{job="gone",instance="a"}', values: 1x5 stale}
      - {series: 'idem_build_info{job="gone",instance="a"}', values: 1x5 stale}
      - {series: 'up{job="not idem",instance="a"}', values: 0x20}
    promql_expr_test:
      - expr: sum by (alertname, job, instance) (ALERTS{alertstate="firing",alertname!="IdemMetricMissing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="IdemInstanceDown",job="shop",instance="dead"}', value: 1}
          - {labels: '{alertname="IdemInstanceDown",job="shop",instance="starting"}', value: 1}
          - {labels: '{alertname="IdemAbsent",job="gone"}', value: 1}

  - name: an instance lacks every metric that a rule needs
    interval: 1m
    input_series:
      - {series: 'idem_build_info{job="shop",instance="a"}', values: 1x10}
      - {series: 'idem_config_last_reload_successful{job="shop",instance="a"}', values: 1 1 stale}
    promql_expr_test:
      - expr: sum by (alertname, metric) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="IdemMetricMissing",metric="idem_archive_lag_seconds"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_breakers_open"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_claim_failures_total"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_conflicts_total"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_damaged_values"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_dead_letters"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_disk_used_ratio"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_distrusted_routes"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_etcd_quota_used_ratio"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_events_waiting"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_flow_overdue_seconds"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_lock_hold_seconds_bucket"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_oldest_dead_letter_age_seconds"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_repaired_values"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_replica_lag_seconds"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_requests_total"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_taking_new_keys"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_tenants_over_share"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_upstream_down"}', value: 1}
          - {labels: '{alertname="IdemMetricMissing",metric="idem_config_last_reload_successful"}', value: 1}
