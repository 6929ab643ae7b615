groups:
  - name: letterpress
    rules:
      - alert: LetterpressDown
        # A replica that stops also leaves DNS, so its series ends without ever being 0.
        expr: |
          up{job="letterpress"} == 0
            or absent(up{job="letterpress"})
            or count by (job) (up{job="letterpress"}) < max_over_time(count by (job) (up{job="letterpress"})[1h:1m])
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "A replica does not answer, one has gone in the last hour, or there is none." }

      - alert: LetterpressUnhealthy
        expr: sum by (instance) (rate(letterpress_requests_total{route="/health",status="503"}[2m])) > 0
        for: 3m
        labels: { severity: critical }
        annotations: { summary: A replica's engine keeps failing. Read its log and restart it. }

      - alert: LetterpressErrors
        # Of each model, so that a busy one cannot hide a broken one, and of all, which counts those with no model.
        expr: |
          sum by (model) (rate(letterpress_requests_total{model!="",status=~"5.."}[5m]))
            / sum by (model) (rate(letterpress_requests_total{model!=""}[5m])) > 0.01
          or
          sum(rate(letterpress_requests_total{route!~"/health|/ready|/metrics",status=~"5.."}[5m]))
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
        expr: histogram_quantile(0.99, sum by (model, le) (rate(letterpress_time_to_first_token_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: The 99th percentile of the time to the first token is over a second. }

      - alert: LetterpressStaleModel
        expr: max by (model) (letterpress_model_stale) == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "A model's folder does not load, so its old weights serve. A restart would lose them." }

      - alert: LetterpressReloadFailed
        # A new folder that does not load has no old weights, so it is never stale.
        expr: sum(increase(letterpress_reloads_total{result="failed"}[15m])) > 0
        labels: { severity: warning }
        annotations: { summary: A reload could not load every folder. The log names it. }
