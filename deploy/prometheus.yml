global:
  scrape_interval: 10s
rule_files: [alerts.yml]
scrape_configs:
  # By DNS, so that only the services of the profiles that run are scraped.
  - job_name: txpoold
    dns_sd_configs:
      - { names: [txpoold, txpoold-front, replica1, replica2], type: A, port: 8545 }
