apiVersion: 1
providers:
  - { name: txpoold, type: file, options: { path: /var/lib/grafana/dashboards } }
