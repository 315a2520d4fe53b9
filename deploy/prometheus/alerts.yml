# docs/runbook.md says what to do about each.
groups:
  - name: sctnode
    rules:
      - alert: SctnodeDown
        expr: up{job="sctnode"} == 0 or absent(up{job="sctnode"}) or sctnode_ready == 0
        for: 3m
        labels: { severity: critical }
        annotations: { summary: "The node, one of its own workers or its database is down." }

      - alert: SctnodeProblem
        expr: sctnode_problems > 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "The status page names a problem of the node, such as a role that is not running." }

      - alert: SctnodeSchedulerLate
        expr: sctnode_scheduler_lag_seconds > 60
        for: 3m
        labels: { severity: critical }
        annotations: { summary: "No scheduler attends to the jobs." }

      - alert: SctnodeNoWorker
        expr: sctnode_workers == 0
        for: 3m
        labels: { severity: critical }
        annotations: { summary: "No worker is running to {{ $labels.queue }}." }

      - alert: SctnodeDeadWorker
        expr: sctnode_dead_workers > 0
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "A worker has stopped reporting, and none has started in its place." }

      - alert: SctnodeJobsHeld
        expr: sctnode_jobs{state="held"} > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Jobs that wait for a physicist: {{ $value }}." }

      - alert: SctnodeJobsFailed
        expr: sctnode_jobs{state="failed"} > 0
        labels: { severity: warning }
        annotations: { summary: "Jobs that have failed: {{ $value }}." }

      - alert: SctnodeJobsFlagged
        expr: sctnode_flagged_jobs > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Delivered jobs that later objects have put in doubt: {{ $value }}." }

      - alert: SctnodeJobStuck
        expr: sctnode_oldest_job_seconds{state!~"held|failed"} > 1800
        labels: { severity: warning }
        annotations: { summary: "A job has been {{ $labels.state }} for over 30 minutes." }

      - alert: SctnodeDestinationDown
        expr: sctnode_destination_up == 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "The destination {{ $labels.name }} keeps failing." }

      - alert: SctnodeDiskLow
        expr: sctnode_disk_low == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The disk is nearly full." }

      - alert: SctnodeDiskFull
        expr: sctnode_disk_free_bytes < sctnode_disk_reserve_bytes
        labels: { severity: critical }
        annotations: { summary: "The disk is full, and CBCTs are refused." }

      - alert: SctnodeAlertsUnsent
        expr: sctnode_unsent_alerts > 0
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "The mail server or the web hook does not take the node's alerts." }

      - alert: SctnodeBackupOld
        expr: time() - sctnode_last_backup_timestamp_seconds > 2 * 86400
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "There has been no backup for two days." }
