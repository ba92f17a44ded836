# Made from ../monitoring/alerts.yaml by ../monitoring/check --write.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: portpool, namespace: portpool-system}
spec:
  groups:
    - name: portpool
      rules:
        - alert: PortpoolNotRunning
          expr: absent(portpool_phase{phase="running"} == 1)
          for: 2m
          annotations:
            summary: No replica hands out ports, so new pods cannot start.
        - alert: PortpoolWaitersStarve
          expr: portpool_waiters > 0 unless ignoring(kind) increase(portpool_events_total{kind="granted"}[2m]) > 0
          for: 3m
          annotations:
            summary: Pods wait and none is served. "poolctl why" gives the cause.
        - alert: PortpoolRequestsFail
          expr: increase(portpool_events_total{kind="failed"}[10m]) > 0
          annotations:
            summary: Pods were refused a port, as when the quota or a subnet is full.
        - alert: PortpoolSlow
          expr: histogram_quantile(0.9, sum by (le) (rate(portpool_wait_seconds_bucket[30m]))) > 2.5
          for: 30m
          annotations:
            summary: Over a tenth of pods wait for Neutron. Raise the pools' minimum.
        - alert: PortpoolNeutronFails
          expr: sum(rate(portpool_neutron_errors_total{class!="refused"}[10m])) / sum(rate(portpool_neutron_calls_total[10m])) > 0.2
          for: 10m
          annotations:
            summary: Over a fifth of the calls to Neutron fail. Warm pools serve until they run dry.
        - alert: PortpoolBreakerOpen
          expr: avg_over_time(portpool_breaker_open[5m]) > 0.5
          annotations:
            summary: Neutron is away or refuses the login. "poolctl why" gives the error.
        - alert: PortpoolBrakeOn
          expr: portpool_brake_on == 1
          for: 5m
          annotations:
            summary: Many ports, records or pods seem to have vanished at once, and the pool does not act on it. See "poolctl status".
        - alert: PortpoolNotReconciling
          expr: time() - portpool_last_reconcile_timestamp_seconds > 1200 and ignoring(phase) portpool_phase{phase="running"} == 1
          annotations:
            summary: Lost and deleted ports go unnoticed. Try "poolctl reconcile".
        - alert: PortpoolPortsLost
          expr: increase(portpool_events_total{kind=~"port-gone|port-broken"}[10m]) > 0 or portpool_ports{state="set-aside"} > 0
          annotations:
            summary: A pod's port was deleted, broken or claimed twice. "poolctl show" names the pod.
        - alert: PortpoolPoliciesFail
          expr: portpool_policies_failing > 0
          for: 2m
          annotations:
            summary: Pods under some NetworkPolicies wait or are cut off. The policies' events give the cause.
        - alert: PortpoolPolicyQuotaLow
          expr: portpool_policy_quota_left < 0.1 * portpool_policy_quota_needed + 2
          for: 10m
          annotations:
            summary: The next change of a NetworkPolicy may not fit. Raise the project's quota {{ $labels.resource }}.
        - alert: PortpoolNodeNotSetUp
          expr: portpool_agent_ready == 0
          for: 5m
          annotations:
            summary: A node's agent cannot set it up, so its pods may not reach Services. The agent's log says why.
