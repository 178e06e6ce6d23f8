groups:
  - name: podfit
    rules:
      - alert: PodfitHasNoLeader
        expr: absent(podfit_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No podfit replica leads, so nothing is resized or reverted.
      - alert: PodfitCannotList
        expr: max(podfit_failing_lists) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: podfit cannot list some kind of object. Its log says which.
      - alert: PodfitWebhookBypassed
        # A new leader may count pods before its first scrape, which increase() alone would miss.
        expr: >-
          sum(increase(podfit_bypassed_pods_total[15m])) > 0
          or sum(podfit_bypassed_pods_total unless podfit_bypassed_pods_total offset 15m) > 0
        labels: {severity: warning}
        annotations:
          summary: Pods were created without podfit's size. Check that the API server can reach the webhook.
      - alert: PodfitUsageStale
        expr: time() - max(podfit_usage_timestamp_seconds) > 600 and max(podfit_running_pods) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: podfit has read no usage for over ten minutes, so measured sizes are held.
      - alert: PodfitResizeStuck
        expr: >-
          max(podfit_oldest_resize_seconds) > 600
          or sum(podfit_blocked_workloads{reason=~"Resize(Deferred|Infeasible|Error|Forbidden|Refused)"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A resize is unfinished or keeps being refused. See kubectl get workloadsizes -A.
      - alert: PodfitPersistStuck
        expr: max(podfit_oldest_persist_seconds) > 600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A persist has not ended, so a workload may be left paused or on OnDelete.
      - alert: PodfitReverted
        expr: sum(increase(podfit_reverts_total[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: podfit withdrew a size that did harm. The workload's Events say why.
      - alert: PodfitRescueExhausted
        expr: sum(increase(podfit_rescues_total{reason="RescueExhausted"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A container is running out of memory, and its limit can rise no further. Its workload has an Event.
      - alert: PodfitMemoryLeak
        expr: sum(podfit_leaking_workloads) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A workload's memory grows at a steady rate. podfit report -A names it, and the time that is left.
      - alert: PodfitAgentSilent
        expr: max(podfit_agent_installed) > 0 unless sum(increase(podfit_agent_reports_total{outcome="taken"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The node agent is installed, but none reports, so no container is rescued. Run podfit doctor.
      - alert: PodfitCertificateExpiring
        expr: min(podfit_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The webhook's certificate expires within a week, and new pods will then go unsized.
      - alert: PodfitCertificateUnusable
        expr: max(podfit_certificate_fault) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: podfit cannot load, renew or publish its certificate. Its log says why.
