# Cases for `promtool test rules`. Samples are a minute apart, and `_` is a missed scrape.
rule_files: [../../deploy/helm/portdrift/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a healthy cluster with info findings and a Windows node raises nothing
    interval: 1m
    input_series:
      - {series: 'portdrift_findings{kind="LeakedMapping", severity="critical"}', values: 0x60}
      - {series: 'portdrift_findings{kind="UndeclaredPort", severity="info"}', values: 7x60}
      - {series: portdrift_nodes, values: 3x60}
      - {series: portdrift_nodes_audited, values: 2x60}
      - {series: 'portdrift_coverage_gaps{source="agent"}', values: 1x60}
      - {series: portdrift_last_audit_timestamp_seconds, values: 0+60x60}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[1h])", eval_time: 60m, exp_samples: []}

  - name: two replicas give one critical alert, which names its place and ends with the finding
    interval: 1m
    input_series:
      - {series: 'portdrift_findings{pod="a", kind="LeakedMapping", severity="critical"}', values: 1x9 0x5}
      - {series: 'portdrift_findings{pod="b", kind="LeakedMapping", severity="critical"}', values: 1x9 0x5}
      - series: portdrift_node_findings{pod="a", kind="LeakedMapping", severity="critical", node="n1", namespace="shop"}
        values: 1x9 stale
      - series: portdrift_node_findings{pod="b", kind="LeakedMapping", severity="critical", node="n1", namespace="shop"}
        values: 1x9 stale
    alert_rule_test:
      - {alertname: PortdriftCriticalDrift, eval_time: 0m, exp_alerts: []}
      - alertname: PortdriftCriticalDrift
        eval_time: 1m
        exp_alerts: &leak
          - exp_labels: {kind: LeakedMapping, severity: critical, node: n1, namespace: shop}
            exp_annotations:
              summary: LeakedMapping on node n1 in namespace shop
              description: >-
                The evidence and the remedy are on portdrift's page, at /?kind=LeakedMapping&node=n1, and in
                `portdrift check`.
              runbook_url: docs/findings.md#leakedmapping
      - {alertname: PortdriftWidespreadDrift, eval_time: 9m, exp_alerts: []}
      - {alertname: PortdriftCriticalDrift, eval_time: 10m, exp_alerts: []}

  - name: an alert is held while the controller is away, then gives way to the controller's own
    interval: 1m
    input_series:
      - {series: 'portdrift_findings{kind="LeakedMapping", severity="critical"}', values: 1x4 stale}
      - series: portdrift_node_findings{kind="LeakedMapping", severity="critical", node="n1", namespace="shop"}
        values: 1x4 stale
    alert_rule_test:
      - {alertname: PortdriftCriticalDrift, eval_time: 5m, exp_alerts: *leak}
      - {alertname: PortdriftControllerMissing, eval_time: 14m, exp_alerts: []}
      - {alertname: PortdriftCriticalDrift, eval_time: 15m, exp_alerts: *leak}
      - alertname: PortdriftControllerMissing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No portdrift controller is ready and scraped
              description: Drift goes unreported until one is. Read the controller's log, and check its scrape target.
              runbook_url: docs/alerts.md#portdriftcontrollermissing
      - {alertname: PortdriftCriticalDrift, eval_time: 21m, exp_alerts: []}

  - name: a restart does not bring back a finding that had ended
    interval: 1m
    input_series:
      - {series: 'portdrift_findings{kind="LeakedMapping", severity="critical"}', values: 1 1 1 0 stale _ _ 0x3}
      - {series: 'portdrift_node_findings{kind="LeakedMapping", severity="critical", node="n1"}', values: 1 1 1 stale}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{kind="LeakedMapping"}[5m])', eval_time: 8m, exp_samples: []}

  - name: a warning waits ten minutes, and a stale scheduler has one alert of its own
    interval: 1m
    input_series:
      - {series: 'portdrift_findings{kind="AgentSilent", severity="warning"}', values: 1x20}
      - {series: 'portdrift_node_findings{kind="AgentSilent", severity="warning", node="n2"}', values: 1x20}
      - {series: 'portdrift_node_findings{kind="SchedulerStalePorts", severity="critical", namespace="shop"}', values: 1x20}
    alert_rule_test:
      - {alertname: PortdriftWarningDrift, eval_time: 9m, exp_alerts: []}
      - alertname: PortdriftWarningDrift
        eval_time: 10m
        exp_alerts:
          - exp_labels: {kind: AgentSilent, severity: warning, node: n2}
            exp_annotations:
              summary: AgentSilent on node n2
              description: >-
                The evidence and the remedy are on portdrift's page, at /?kind=AgentSilent&node=n2, and in
                `portdrift check`.
              runbook_url: docs/findings.md#agentsilent
      - {alertname: PortdriftCriticalDrift, eval_time: 10m, exp_alerts: []}
      - alertname: PortdriftSchedulerStale
        eval_time: 2m
        exp_alerts:
          - exp_labels: {kind: SchedulerStalePorts, severity: critical, namespace: shop}
            exp_annotations:
              summary: SchedulerStalePorts in namespace shop
              description: >-
                The scheduler refuses pods that fit on a node. `portdrift why POD` shows the evidence.
              runbook_url: docs/findings.md#schedulerstaleports

  - name: a ghost port that no pod waits for is a warning, and pages nobody
    interval: 1m
    input_series:
      - {series: 'portdrift_findings{kind="SchedulerStalePorts", severity="warning"}', values: 1x20}
      - {series: 'portdrift_node_findings{kind="SchedulerStalePorts", severity="warning", node="n1"}', values: 1x20}
    promql_expr_test:
      - expr: sum by (alertname, severity) (ALERTS{kind="SchedulerStalePorts"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="PortdriftWarningDrift", severity="warning"}', value: 1}

  - name: findings beyond the cap alert once for each kind, even a kind with no place left
    interval: 1m
    input_series:
      - {series: 'portdrift_findings{kind="MissingMapping", severity="critical"}', values: 5000x10}
      - {series: 'portdrift_findings{kind="StaleUdpFlow", severity="warning"}', values: 2x10}
      - {series: 'portdrift_node_findings{kind="MissingMapping", severity="critical", node="n1"}', values: 100x10}
      - {series: 'portdrift_findings_not_named{kind="MissingMapping", severity="critical"}', values: 4900x10}
      - {series: 'portdrift_findings_not_named{kind="StaleUdpFlow", severity="warning"}', values: 2x10}
      - {series: 'portdrift_findings{kind="PortBlocked", severity="warning"}', values: 1x10}
      - {series: 'portdrift_findings_not_named{kind="PortBlocked", severity="warning"}', values: 0x10}
    promql_expr_test:
      - expr: sum by (kind, severity) (ALERTS{alertname="PortdriftWidespreadDrift", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{kind="MissingMapping", severity="critical"}', value: 1}
          - {labels: '{kind="StaleUdpFlow", severity="warning"}', value: 1}

  - name: lasting blindness alerts, and a source that fails for a while does not
    interval: 1m
    input_series:
      - {series: 'portdrift_findings{kind="LeakedMapping", severity="critical"}', values: 0x40}
      - {series: 'portdrift_coverage_gaps{source="runtime"}', values: 4x40}
      - {series: 'portdrift_coverage_gaps{source="cilium"}', values: 1x20 0x20}
      - {series: portdrift_nodes, values: 4x40}
      - {series: portdrift_nodes_audited, values: 0x40}
      - {series: portdrift_last_audit_timestamp_seconds, values: 60x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 9m, exp_samples: []}
      - expr: sum by (alertname, source) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="PortdriftCoverageLost", source="runtime"}', value: 1}
          - {labels: '{alertname="PortdriftNoNodeAudited"}', value: 1}
          - {labels: '{alertname="PortdriftAuditStalled"}', value: 1}
