# What to add to Prometheus's configuration. The rules rely on the job's name.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: sctnode
    scrape_interval: 30s
    static_configs:
      - targets: ["127.0.0.1:8080"]
