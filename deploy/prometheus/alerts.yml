groups:
  - name: letterpress
    rules:
      - alert: LetterpressDown
        expr: up{job="letterpress"} == 0 or absent(up{job="letterpress"})
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "A replica does not answer, or there is none." }

      - alert: LetterpressErrors
        expr: |
          sum(rate(letterpress_requests_total{status=~"5.."}[5m]))
            / sum(rate(letterpress_requests_total{route!~"/health|/ready|/metrics"}[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations: { summary: Over 1% of requests fail or miss their deadline. }

      - alert: LetterpressOverloaded
        expr: sum(rate(letterpress_requests_total{status="429"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: Requests are being refused. Add cores or replicas. }

      - alert: LetterpressSlowFirstToken
        expr: histogram_quantile(0.99, sum by (le) (rate(letterpress_time_to_first_token_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: The 99th percentile of the time to the first token is over a second. }
