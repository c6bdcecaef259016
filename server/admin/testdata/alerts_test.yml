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
      - {series: 'idem_dead_letters{job="well"}', values: 3x20 0x5 1x13}
      - {series: 'idem_dead_letters{job="sick",instance="a"}', values: 3x40}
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
      - expr: sum by (alertname, job) (ALERTS{alertstate="firing"})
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
          - {labels: '{alertname="IdemSlowWork",job="sick"}', value: 1}
