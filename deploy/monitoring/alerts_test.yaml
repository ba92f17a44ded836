rule_files: [alerts.yaml]
tests:
  - name: a busy cluster
    interval: 1m
    input_series:
      - {series: 'portpool_phase{phase="running"}', values: 1x70}
      - {series: 'portpool_waiters', values: 2x70}
      - {series: 'portpool_events_total{kind="granted"}', values: 0+5x70}
      - {series: 'portpool_events_total{kind="failed"}', values: 3x70}
      - {series: 'portpool_events_total{kind="port-gone"}', values: 1x70}
      - {series: 'portpool_wait_seconds_bucket{le="0.1"}', values: 0+19x70}
      - {series: 'portpool_wait_seconds_bucket{le="10"}', values: 0+20x70}
      - {series: 'portpool_wait_seconds_bucket{le="+Inf"}', values: 0+20x70}
      - {series: 'portpool_neutron_calls_total{op="create"}', values: 0+10x70}
      - {series: 'portpool_neutron_errors_total{op="create",class="passing"}', values: 0+1x70}
      - {series: 'portpool_neutron_errors_total{op="create",class="refused"}', values: 0+5x70}
      - {series: 'portpool_breaker_open', values: 0x70}
      - {series: 'portpool_brake_on', values: 0x70}
      - {series: 'portpool_last_reconcile_timestamp_seconds', values: 0+60x70}
      - {series: 'portpool_ports{state="set-aside"}', values: 0x70}
      - {series: 'portpool_policies_failing', values: 0x70}
      - {series: 'portpool_policy_quota_left{resource="security_group"}', values: 20x70}
      - {series: 'portpool_policy_quota_needed{resource="security_group"}', values: 50x70}
      - {series: 'portpool_agent_ready', values: 1x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples: []
  - name: all that can go wrong under a leader
    interval: 1m
    input_series:
      - {series: 'portpool_phase{phase="running"}', values: 1x70}
      - {series: 'portpool_waiters', values: 2x70}
      - {series: 'portpool_events_total{kind="granted"}', values: 5x70}
      - {series: 'portpool_events_total{kind="failed"}', values: 0+1x70}
      - {series: 'portpool_events_total{kind="port-gone"}', values: 0+1x70}
      - {series: 'portpool_wait_seconds_bucket{le="0.1"}', values: 0+10x70}
      - {series: 'portpool_wait_seconds_bucket{le="10"}', values: 0+20x70}
      - {series: 'portpool_wait_seconds_bucket{le="+Inf"}', values: 0+20x70}
      - {series: 'portpool_neutron_calls_total{op="create"}', values: 0+10x70}
      - {series: 'portpool_neutron_errors_total{op="create",class="passing"}', values: 0+5x70}
      - {series: 'portpool_neutron_errors_total{op="create",class="refused"}', values: 0+5x70}
      - {series: 'portpool_breaker_open', values: 1x70}
      - {series: 'portpool_brake_on', values: 1x70}
      - {series: 'portpool_last_reconcile_timestamp_seconds', values: 0x70}
      - {series: 'portpool_ports{state="set-aside"}', values: 0x70}
      - {series: 'portpool_policies_failing', values: 1x70}
      - {series: 'portpool_policy_quota_left{resource="security_group"}', values: 3x70}
      - {series: 'portpool_policy_quota_needed{resource="security_group"}', values: 50x70}
      - {series: 'portpool_agent_ready', values: 0x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="PortpoolWaitersStarve"}', value: 1}
          - {labels: '{alertname="PortpoolRequestsFail"}', value: 1}
          - {labels: '{alertname="PortpoolSlow"}', value: 1}
          - {labels: '{alertname="PortpoolNeutronFails"}', value: 1}
          - {labels: '{alertname="PortpoolBreakerOpen"}', value: 1}
          - {labels: '{alertname="PortpoolBrakeOn"}', value: 1}
          - {labels: '{alertname="PortpoolNotReconciling"}', value: 1}
          - {labels: '{alertname="PortpoolPortsLost"}', value: 1}
          - {labels: '{alertname="PortpoolPoliciesFail"}', value: 1}
          - {labels: '{alertname="PortpoolPolicyQuotaLow"}', value: 1}
          - {labels: '{alertname="PortpoolNodeNotSetUp"}', value: 1}
  - name: only standbys
    interval: 1m
    input_series:
      - {series: 'portpool_phase{phase="running"}', values: 0x70}
      - {series: 'portpool_last_reconcile_timestamp_seconds', values: 0x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="PortpoolNotRunning"}', value: 1}
