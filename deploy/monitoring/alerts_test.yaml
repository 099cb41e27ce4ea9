rule_files: [alerts.yaml]
evaluation_interval: 1m

# Each alert fires on the first set of series, and is silent on the second.
tests:
  - interval: 1m
    input_series:
      - {series: 'semel_database_up', values: 0x60}
    alert_rule_test:
      - alertname: SemelDatabaseUnreachable
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: page}, exp_annotations: {summary: "A node cannot reach the primary database"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_database_up', values: 1x60}
    alert_rule_test:
      - alertname: SemelDatabaseUnreachable
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'semel_http_request_duration_seconds_count{status="503"}', values: 0+5x60}
      - {series: 'semel_http_request_duration_seconds_count{status="201"}', values: 0+100x60}
    alert_rule_test:
      - alertname: SemelRequestsFailing
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: page}, exp_annotations: {summary: "Over 1% of requests get a 5xx"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_http_request_duration_seconds_count{status="503"}', values: 0+1x60}
      - {series: 'semel_http_request_duration_seconds_count{status="201"}', values: 0+1000x60}
    alert_rule_test:
      - alertname: SemelRequestsFailing
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'semel_commit_duration_seconds_bucket{le="0.25"}', values: 0+1x60}
      - {series: 'semel_commit_duration_seconds_bucket{le="1"}', values: 0+100x60}
      - {series: 'semel_commit_duration_seconds_bucket{le="+Inf"}', values: 0+100x60}
    alert_rule_test:
      - alertname: SemelCommitsSlow
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: ticket}, exp_annotations: {summary: "Commits take over 250 ms"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_commit_duration_seconds_bucket{le="0.25"}', values: 0+100x60}
      - {series: 'semel_commit_duration_seconds_bucket{le="+Inf"}', values: 0+100x60}
    alert_rule_test:
      - alertname: SemelCommitsSlow
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'semel_oldest_doubt_seconds', values: 901+60x60}
    alert_rule_test:
      - alertname: SemelPaymentsInDoubt
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: page}, exp_annotations: {summary: "A payment has been in doubt for 15 minutes"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_oldest_doubt_seconds', values: 30x60}
    alert_rule_test:
      - alertname: SemelPaymentsInDoubt
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'semel_outbox_parked{kind="saga"}', values: 1x60}
    alert_rule_test:
      - alertname: SemelWorkParked
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: ticket}, exp_annotations: {summary: "A payment or saga waits for an operator"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_outbox_parked{kind="saga"}', values: 0x60}
    alert_rule_test:
      - alertname: SemelWorkParked
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'semel_outbox_oldest_due_seconds{kind="payment"}', values: 61+60x60}
    alert_rule_test:
      - alertname: SemelOutboxBehind
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: page}, exp_annotations: {summary: "Due work has waited for over a minute"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_outbox_oldest_due_seconds{kind="payment"}', values: 1x60}
    alert_rule_test:
      - alertname: SemelOutboxBehind
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'semel_processor_call_duration_seconds_count{processor="stripe",verdict="unknown"}', values: 0+50x60}
      - {series: 'semel_processor_call_duration_seconds_count{processor="stripe",verdict="answered"}', values: 0+50x60}
    alert_rule_test:
      - alertname: SemelProcessorFailing
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: page}, exp_annotations: {summary: "Over 10% of a processor's calls fail or are held back"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_processor_call_duration_seconds_count{processor="stripe",verdict="unknown"}', values: 0+1x60}
      - {series: 'semel_processor_call_duration_seconds_count{processor="stripe",verdict="answered"}', values: 0+99x60}
    alert_rule_test:
      - alertname: SemelProcessorFailing
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'semel_discrepancies_open', values: 2x60}
    alert_rule_test:
      - alertname: SemelDiscrepanciesOpen
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: ticket}, exp_annotations: {summary: "Reconciliation has found a difference"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_discrepancies_open', values: 0x60}
    alert_rule_test:
      - alertname: SemelDiscrepanciesOpen
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'semel_reconcile_failures_total', values: 0+1x60}
    alert_rule_test:
      - alertname: SemelReconciliationFailing
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: ticket}, exp_annotations: {summary: "The continuous check keeps failing"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_reconcile_failures_total', values: 1x60}
    alert_rule_test:
      - alertname: SemelReconciliationFailing
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'semel_webhook_oldest_pending_seconds{status="enabled"}', values: 301+60x60}
    alert_rule_test:
      - alertname: SemelWebhooksBehind
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: ticket}, exp_annotations: {summary: "A healthy webhook endpoint is five minutes behind"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_webhook_oldest_pending_seconds{status="failing"}', values: 9000x60}
    alert_rule_test:
      - alertname: SemelWebhooksBehind
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'semel_relay_active', values: 0x60}
      - {series: 'semel_relay_lag_seconds', values: 0x60}
    alert_rule_test:
      - alertname: SemelRelayBehind
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: page}, exp_annotations: {summary: "Events are not reaching Kafka"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_relay_active', values: 1x60}
      - {series: 'semel_relay_lag_seconds', values: 1x60}
    alert_rule_test:
      - alertname: SemelRelayBehind
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'semel_audit_notes_dropped_total', values: 0+1x60}
    alert_rule_test:
      - alertname: SemelRecordsDropped
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: ticket}, exp_annotations: {summary: "Events expired unsent, or audit notes were dropped"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_audit_notes_dropped_total', values: 3x60}
    alert_rule_test:
      - alertname: SemelRecordsDropped
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'semel_redis_up', values: 0x60}
    alert_rule_test:
      - alertname: SemelRedisDown
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: ticket}, exp_annotations: {summary: "A node is working without Redis"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_redis_up', values: 1x60}
    alert_rule_test:
      - alertname: SemelRedisDown
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'semel_epoch_changed_timestamp_seconds', values: 60x60}
    alert_rule_test:
      - alertname: SemelEpochChanged
        eval_time: 45m
        exp_alerts: [{exp_labels: {severity: page}, exp_annotations: {summary: "The database was restored or promoted"}}]
  - interval: 1m
    input_series:
      - {series: 'semel_epoch_changed_timestamp_seconds', values: 0x60}
    alert_rule_test:
      - alertname: SemelEpochChanged
        eval_time: 45m
