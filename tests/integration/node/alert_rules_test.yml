# For `promtool test rules`: a healthy node raises nothing, and one in every kind of trouble raises each alert.
rule_files: [../../../deploy/prometheus/alerts.yml]
evaluation_interval: 5m

tests:
  - interval: 5m
    input_series:
      - { series: 'up{job="sctnode"}', values: 1x40 }
      - { series: sctnode_ready, values: 0 1x39 }
      - { series: sctnode_scheduler_lag_seconds, values: 0x40 }
      - { series: 'sctnode_workers{queue="send"}', values: 1x40 }
      - { series: sctnode_dead_workers, values: 0x40 }
      - { series: 'sctnode_jobs{state="delivered"}', values: 9x40 }
      - { series: 'sctnode_jobs{state="held"}', values: 0x40 }
      - { series: 'sctnode_oldest_job_seconds{state="waiting"}', values: 600x40 }
      - { series: 'sctnode_destination_up{name="tps"}', values: 1x40 }
      - { series: sctnode_disk_low, values: 0x40 }
      - { series: sctnode_disk_free_bytes, values: 99x40 }
      - { series: sctnode_disk_reserve_bytes, values: 2x40 }
      - { series: sctnode_unsent_alerts, values: 0x40 }
      - { series: sctnode_last_backup_timestamp_seconds, values: -86400x40 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 2h, exp_samples: [] }

  - interval: 5m
    input_series:
      - { series: 'up{job="sctnode"}', values: 0x40 }
      - { series: sctnode_scheduler_lag_seconds, values: 99x40 }
      - { series: 'sctnode_workers{queue="send"}', values: 0x40 }
      - { series: sctnode_dead_workers, values: 1x40 }
      - { series: 'sctnode_jobs{state="held"}', values: 1x40 }
      - { series: 'sctnode_jobs{state="failed"}', values: 1x40 }
      - { series: 'sctnode_oldest_job_seconds{state="queued"}', values: 1801x40 }
      - { series: 'sctnode_oldest_job_seconds{state="held"}', values: 1801x40 }
      - { series: 'sctnode_destination_up{name="tps"}', values: 0x40 }
      - { series: sctnode_disk_low, values: 1x40 }
      - { series: sctnode_disk_free_bytes, values: 1x40 }
      - { series: sctnode_disk_reserve_bytes, values: 2x40 }
      - { series: sctnode_unsent_alerts, values: 1x40 }
      - { series: sctnode_last_backup_timestamp_seconds, values: -172800x40 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples: [{ labels: "{}", value: 12 }]
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 2h
        exp_samples: [{ labels: "{}", value: 12 }]
