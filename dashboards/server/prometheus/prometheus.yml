global:
  scrape_interval: 60s # the interval at which devices push, too
  evaluation_interval: 60s

rule_files: [alerts.yml]

# To be told of alerts, name your Alertmanager, and have it page on severity="critical".
#alerting:
#  alertmanagers:
#    - static_configs: [{targets: ["alertmanager:9093"]}]

storage:
  tsdb:
    out_of_order_time_window: 30m # a pushed sample carries the board's own time

scrape_configs:
  - job_name: edgevitals # the job that pushed metrics arrive under
    file_sd_configs:
      - files: [devices/*.yml]
