# docs/operations.md says what to do about each.
groups:
  - name: txpoold
    rules:
      - alert: TxpooldDown
        expr: up{job="txpoold"} == 0 or absent(up{job="txpoold"})
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "txpoold does not answer" }
      - alert: TxpooldJournalDown
        expr: txpool_journal_writable == 0
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} cannot write its journal, and refuses sends" }
      - alert: TxpooldNotReady
        expr: txpool_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} is not ready; /readyz says why" }
      - alert: TxpooldUpstreamDown
        expr: txpool_upstream_up == 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.upstream }} does not answer" }
      - alert: TxpooldHeadStalled
        expr: time() - txpool_head_timestamp_seconds > 300 and on (instance) txpool_upstream_up
        for: 2m
        labels: { severity: warning }
        annotations: { summary: "The head of {{ $labels.instance }} is over five minutes old" }
      - alert: TxpooldRelayFailing
        expr: >-
          sum by (instance, upstream) (rate(txpool_relayed_total{outcome!="accepted"}[10m]))
          / sum by (instance, upstream) (rate(txpool_relayed_total[10m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.upstream }} takes under half of what it is sent" }
      - alert: TxpooldLocalsNearCap
        expr: txpool_local_bytes / txpool_local_cap_bytes > 0.8
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The locals of {{ $labels.instance }} near --txpool.localcap" }
      - alert: TxpooldUnfinalNearCap
        expr: txpool_unfinal_bytes / txpool_unfinal_cap_bytes > 0.5
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "What waits for finality on {{ $labels.instance }} nears --txpool.unfinalcap" }
      - alert: TxpooldFinalReorg
        expr: increase(txpool_final_reorgs_total[1h]) > 0
        labels: { severity: critical }
        annotations: { summary: "Final blocks have left the chain that {{ $labels.instance }} follows" }
      - alert: TxpooldAccountsStuck
        expr: txpool_stuck_accounts > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} has stuck accounts; txpoold stuck lists them" }
      - alert: TxpooldPendingTooLong
        expr: txpool_oldest_pending_seconds > 1800
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "A transaction on {{ $labels.instance }} has waited over half an hour for a block" }
      - alert: TxpooldWebhookLags
        expr: txpool_webhook_lag_seconds > 300
        labels: { severity: critical }
        annotations: { summary: "The webhook of {{ $labels.instance }} is over five minutes behind" }
      - alert: TxpooldWebhookMissedEvents
        expr: increase(txpool_webhook_missed_total[1h]) > 0
        labels: { severity: critical }
        annotations: { summary: "Events of {{ $labels.instance }} fell off the history undelivered" }
      - alert: TxpooldSlowSyncs
        expr: histogram_quantile(0.99, rate(txpool_journal_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The disk of {{ $labels.instance }} is slow, and so are its sends" }
      - alert: TxpooldShedding
        expr: rate(txpool_refusals_total{reason=~"busy|chain-unavailable|cluster-unavailable"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} turns sends away: {{ $labels.reason }}" }
      - alert: TxpooldNoRelay
        expr: max by (job) (txpool_cluster_leader) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No replica holds the lease, so nothing is relayed" }
      - alert: TxpooldReloadFailed
        expr: increase(txpool_reloads_total{outcome="failed"}[15m]) > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} could not reload, and keeps its old settings" }
