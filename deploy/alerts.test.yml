# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: an account that stays stuck alerts, and one that is mended in time does not
    interval: 1m
    input_series:
      - { series: 'txpool_stuck_accounts{instance="stays"}', values: 0 2+0x12 0 }
      - { series: 'txpool_stuck_accounts{instance="mended"}', values: 0 1+0x5 0 1+0x5 0 }
    alert_rule_test:
      - { alertname: TxpooldAccountsStuck, eval_time: 10m }
      - alertname: TxpooldAccountsStuck
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, instance: stays }
            exp_annotations: { summary: "stays has stuck accounts; txpoold stuck lists them" }
      - { alertname: TxpooldAccountsStuck, eval_time: 14m }
  - name: payouts that stop page after half an hour, and a busy pool does not
    interval: 1m
    input_series:
      - { series: 'txpool_oldest_pending_seconds{instance="stopped"}', values: 0+60x40 }
      - { series: 'txpool_oldest_pending_seconds{instance="busy"}', values: 90+0x40 }
    alert_rule_test:
      - { alertname: TxpooldPendingTooLong, eval_time: 30m }
      - alertname: TxpooldPendingTooLong
        eval_time: 33m
        exp_alerts:
          - exp_labels: { severity: critical, instance: stopped }
            exp_annotations:
              summary: "A transaction on stopped has waited over half an hour for a block"
  - name: a webhook alerts once it is five minutes behind, and when it has missed events
    interval: 1m
    input_series:
      - { series: 'txpool_webhook_lag_seconds{instance="a"}', values: 0+60x7 0 }
      - { series: 'txpool_webhook_missed_total{instance="a"}', values: 0+0x7 42 }
    alert_rule_test:
      - { alertname: TxpooldWebhookLags, eval_time: 5m }
      - alertname: TxpooldWebhookLags
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "The webhook of a is over five minutes behind" }
      - { alertname: TxpooldWebhookMissedEvents, eval_time: 7m }
      - alertname: TxpooldWebhookMissedEvents
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "Events of a fell off the history undelivered" }
