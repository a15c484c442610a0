global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  # The rules take one job for one installation, so every role is in this one.
  - job_name: semel
    static_configs:
      - targets: ["api:8470", "relay:8470", "dispatcher:8470", "reconciler:8470"]
