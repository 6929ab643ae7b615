global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: letterpress
    # The name has an address for each replica.
    dns_sd_configs:
      - { names: [letterpress], type: A, port: 8000, refresh_interval: 5s }
