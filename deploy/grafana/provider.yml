apiVersion: 1
providers:
  - name: letterpress
    type: file
    options: { path: /etc/grafana/dashboards }
