# Each alert has an entry under its name in docs/monitoring.md.
groups:
  - name: semel
    rules:
      - alert: SemelDatabaseUnreachable
        expr: 'min(semel_database_up) == 0'
        for: 1m
        labels: {severity: page}
        annotations: {summary: "A node cannot reach the primary database"}
      - alert: SemelRequestsFailing
        expr: 'sum(rate(semel_http_request_duration_seconds_count{status=~"5.."}[5m])) / sum(rate(semel_http_request_duration_seconds_count[5m])) > 0.01'
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Over 1% of requests get a 5xx"}
      - alert: SemelCommitsSlow
        expr: 'histogram_quantile(0.99, sum by (le) (rate(semel_commit_duration_seconds_bucket[5m]))) > 0.25'
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Commits take over 250 ms"}
      - alert: SemelPaymentsInDoubt
        expr: 'max(semel_oldest_doubt_seconds) > 900'
        for: 1m
        labels: {severity: page}
        annotations: {summary: "A payment has been in doubt for 15 minutes"}
      - alert: SemelWorkParked
        expr: 'sum(max by (kind) (semel_outbox_parked)) > 0'
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "A payment or saga waits for an operator"}
      - alert: SemelOutboxBehind
        expr: 'max(semel_outbox_oldest_due_seconds) > 60'
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Due work has waited for over a minute"}
      - alert: SemelProcessorFailing
        expr: 'max(sum by (processor) (rate(semel_processor_call_duration_seconds_count{verdict=~"unknown|not_executed"}[5m])) / sum by (processor) (rate(semel_processor_call_duration_seconds_count[5m]))) > 0.1'
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Over 10% of a processor's calls fail or are held back"}
      - alert: SemelDiscrepanciesOpen
        expr: 'max(semel_discrepancies_open) > 0'
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "Reconciliation has found a difference"}
      - alert: SemelReconciliationFailing
        expr: 'sum(increase(semel_reconcile_failures_total[20m])) > 2'
        for: 1m
        labels: {severity: ticket}
        annotations: {summary: "The continuous check keeps failing"}
      - alert: SemelWebhooksBehind
        expr: 'max(semel_webhook_oldest_pending_seconds{status="enabled"}) > 300'
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "A healthy webhook endpoint is five minutes behind"}
      - alert: SemelRelayBehind
        expr: 'max(semel_relay_lag_seconds) > 300 or max(semel_relay_active) == 0'
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Events are not reaching Kafka"}
      - alert: SemelRecordsDropped
        expr: 'sum(increase(semel_events_expired_unsent_total[1h])) > 0 or sum(increase(semel_audit_notes_dropped_total[1h])) > 0'
        for: 0m
        labels: {severity: ticket}
        annotations: {summary: "Events expired unsent, or audit notes were dropped"}
      - alert: SemelRedisDown
        expr: 'min(semel_redis_up) == 0'
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "A node is working without Redis"}
      - alert: SemelEpochChanged
        expr: 'max(semel_epoch_changed_timestamp_seconds) > 0 and time() - max(semel_epoch_changed_timestamp_seconds) < 3600'
        for: 0m
        labels: {severity: page}
        annotations: {summary: "The database was restored or promoted"}
