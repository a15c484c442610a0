apiVersion: 1
providers:
  - {name: Semel, type: file, options: {path: /etc/grafana/dashboards}}
