# For each alert: series that stay just short of it, and then cross the line.
rule_files: [../../manifests/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a change of leader is no alert, and having none is
    interval: 1m
    input_series:
      - {series: 'podfit_leader{pod="a"}', values: 1x9 0x30}
      - {series: 'podfit_leader{pod="b"}', values: 0x11 1x7 0x20}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitHasNoLeader", alertstate="firing"})', eval_time: 19m}
      - {expr: *alert, eval_time: 26m, exp_samples: &firing [{labels: "{}", value: 1}]}

  - name: a list fails for long
    interval: 1m
    input_series:
      - {series: 'podfit_failing_lists', values: 1x9 0x9 1x30}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitCannotList", alertstate="firing"})', eval_time: 19m}
      - {expr: *alert, eval_time: 30m}
      - {expr: *alert, eval_time: 36m, exp_samples: *firing}

  - name: a pod bypasses the webhook
    interval: 1m
    input_series:
      - {series: 'podfit_bypassed_pods_total', values: 0x19 3x40}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitWebhookBypassed", alertstate="firing"})', eval_time: 19m}
      - {expr: *alert, eval_time: 21m, exp_samples: *firing}
      - {expr: *alert, eval_time: 40m}

  - name: a new leader has counted pods by its first scrape
    interval: 1m
    input_series:
      - {series: 'podfit_bypassed_pods_total', values: _x20 3x40}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitWebhookBypassed", alertstate="firing"})', eval_time: 19m}
      - {expr: *alert, eval_time: 21m, exp_samples: *firing}
      - {expr: *alert, eval_time: 40m}

  - name: samples stop while pods run
    interval: 1m
    input_series:
      - {series: 'podfit_usage_timestamp_seconds', values: 0+60x20 1200x40}
      - {series: 'podfit_running_pods', values: 5x44 0x20}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitUsageStale", alertstate="firing"})', eval_time: 34m}
      - {expr: *alert, eval_time: 37m, exp_samples: *firing}
      - {expr: *alert, eval_time: 50m}

  - name: a resize stays unfinished
    interval: 1m
    input_series:
      - {series: 'podfit_oldest_resize_seconds', values: 0+60x60}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitResizeStuck", alertstate="firing"})', eval_time: 40m}
      - {expr: *alert, eval_time: 42m, exp_samples: *firing}

  - name: resizes keep being refused, which a pause is not
    interval: 1m
    input_series:
      - {series: 'podfit_blocked_workloads{reason="Paused"}', values: 1x90}
      - {series: 'podfit_blocked_workloads{reason="ResizeInfeasible"}', values: _x40 1x50}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitResizeStuck", alertstate="firing"})', eval_time: 39m}
      - {expr: *alert, eval_time: 71m, exp_samples: *firing}

  - name: a persist stays open
    interval: 1m
    input_series:
      - {series: 'podfit_oldest_persist_seconds', values: 0+60x30}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitPersistStuck", alertstate="firing"})', eval_time: 15m}
      - {expr: *alert, eval_time: 17m, exp_samples: *firing}

  - name: a size is withdrawn
    interval: 1m
    input_series:
      - {series: 'podfit_reverts_total', values: 0x9 1x50}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitReverted", alertstate="firing"})', eval_time: 9m}
      - {expr: *alert, eval_time: 11m, exp_samples: *firing}
      - {expr: *alert, eval_time: 45m}

  - name: a rescue reaches its ceiling, and those that succeed do not count
    interval: 1m
    input_series:
      - {series: 'podfit_rescues_total{reason="Rescued"}', values: 0+1x60}
      - {series: 'podfit_rescues_total{reason="RescueExhausted"}', values: 0x9 1x50}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitRescueExhausted", alertstate="firing"})', eval_time: 9m}
      - {expr: *alert, eval_time: 11m, exp_samples: *firing}
      - {expr: *alert, eval_time: 45m}

  - name: a workload leaks, until it is mended
    interval: 1m
    input_series:
      - {series: 'podfit_leaking_workloads', values: 1x30 0x10}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitMemoryLeak", alertstate="firing"})', eval_time: 14m}
      - {expr: *alert, eval_time: 16m, exp_samples: *firing}
      - {expr: *alert, eval_time: 35m}

  - name: the agent has no pods, then reports, and is removed in the end
    interval: 1m
    input_series:
      - {series: 'podfit_agent_installed', values: 1x59 0x30}
      - {series: 'podfit_agent_reports_total{outcome="taken"}', values: _x30 0+6x29 174x30}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitAgentSilent", alertstate="firing"})', eval_time: 14m}
      - {expr: *alert, eval_time: 16m, exp_samples: *firing}
      - {expr: *alert, eval_time: 35m}
      - {expr: *alert, eval_time: 89m}

  - name: the certificate has under a week left, and a replica without one does not count
    interval: 1m
    input_series:
      - {series: 'podfit_certificate_expiry_timestamp_seconds{pod="a"}', values: 606000x60}
      - {series: 'podfit_certificate_expiry_timestamp_seconds{pod="b"}', values: 0x60}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitCertificateExpiring", alertstate="firing"})', eval_time: 30m}
      - {expr: *alert, eval_time: 37m, exp_samples: *firing}

  - name: a new pair stays unusable
    interval: 1m
    input_series:
      - {series: 'podfit_certificate_fault', values: 1 0x9 1x30}
    promql_expr_test:
      - {expr: &alert 'count(ALERTS{alertname="PodfitCertificateUnusable", alertstate="firing"})', eval_time: 20m}
      - {expr: *alert, eval_time: 27m, exp_samples: *firing}
