rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - name: all is well
    interval: 1m
    input_series:
      - { series: 'up{job="letterpress"}', values: 1x30 }
      - { series: 'letterpress_requests_total{route="/generate",status="200"}', values: 0+100x30 }
      - { series: 'letterpress_requests_total{route="/generate",status="429"}', values: 0x30 }
      - { series: 'letterpress_requests_total{route="/generate",status="500"}', values: 0x30 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 20m, exp_samples: [] }

  - name: all is wrong
    interval: 1m
    input_series:
      - { series: 'letterpress_requests_total{route="/generate",status="200"}', values: 0+100x30 }
      - { series: 'letterpress_requests_total{route="/generate",status="429"}', values: 0+5x30 }
      - { series: 'letterpress_requests_total{route="/generate",status="500"}', values: 0+5x30 }
      - { series: 'letterpress_time_to_first_token_seconds_bucket{le="1.0"}', values: 0+50x30 }
      - { series: 'letterpress_time_to_first_token_seconds_bucket{le="5.0"}', values: 0+100x30 }
      - { series: 'letterpress_time_to_first_token_seconds_bucket{le="+Inf"}', values: 0+100x30 }
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: "{}", value: 4 }]
