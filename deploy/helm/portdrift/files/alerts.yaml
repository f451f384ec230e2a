# Prometheus rules for portdrift. Load this file as it is, or let the chart wrap it in a PrometheusRule.
# Scrape with `honor_labels: true`: the `node` and `namespace` labels name the fault, not the controller.
groups:
  - name: portdrift
    rules:
      # One series for all replicas. While no controller is ready the last value is held, for up to
      # 15 minutes, so that a restart does not resolve and refire an alert.
      - record: kind:portdrift_findings:held
        expr: |
          max by (cluster, kind, severity) (portdrift_findings)
          or (
            kind:portdrift_findings:held
            unless on (cluster) portdrift_findings
            and on (cluster) last_over_time(portdrift_findings[15m])
          )
      - record: kind:portdrift_findings_not_named:held
        expr: |
          max by (cluster, kind, severity) (portdrift_findings_not_named)
          or (
            kind:portdrift_findings_not_named:held
            unless on (cluster) portdrift_findings
            and on (cluster) last_over_time(portdrift_findings[15m])
          )
      - record: node:portdrift_node_findings:held
        expr: |
          max by (cluster, kind, severity, node, namespace) (portdrift_node_findings)
          or (
            node:portdrift_node_findings:held
            unless on (cluster) portdrift_findings
            and on (cluster) last_over_time(portdrift_findings[15m])
          )

      - alert: PortdriftCriticalDrift
        expr: node:portdrift_node_findings:held{severity="critical", kind!~"SchedulerStale.*"} > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: &where >-
            {{ $labels.kind }}{{ with $labels.node }} on node {{ . }}{{ end }}{{ with $labels.namespace }}
            in namespace {{ . }}{{ end }}
          description: &details >-
            The evidence and the remedy are on portdrift's page, at
            /?kind={{ $labels.kind }}{{ with $labels.node }}&node={{ . }}{{ end }}, and in `portdrift check`.
          runbook_url: &runbook docs/findings.md#{{ $labels.kind | toLower }}

      - alert: PortdriftWarningDrift
        expr: node:portdrift_node_findings:held{severity="warning"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: *where
          description: *details
          runbook_url: *runbook

      - alert: PortdriftSchedulerStale
        expr: node:portdrift_node_findings:held{severity="critical", kind=~"SchedulerStale.*"} > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: *where
          description: >-
            The scheduler refuses pods that fit on a node. `portdrift why POD` shows the evidence.
          runbook_url: *runbook

      # The controller names at most 100 places. This covers the rest, with one alert for each kind.
      - alert: PortdriftWidespreadDrift
        expr: kind:portdrift_findings:held and kind:portdrift_findings_not_named:held > 0
        for: 5m
        annotations:
          summary: "{{ $labels.kind }} has {{ $value }} findings, too many to name each node and namespace"
          description: *details
          runbook_url: *runbook

      # A missing agent is an AgentSilent finding, and some nodes are meant to have none.
      - alert: PortdriftCoverageLost
        expr: max by (cluster, source) (portdrift_coverage_gaps{source!~"agent"}) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: portdrift cannot read {{ $labels.source }}, so drift there goes unreported
          description: Each gap's node, cause and fix are on portdrift's page, at /?view=coverage.
          runbook_url: docs/alerts.md#portdriftcoveragelost

      - alert: PortdriftNoNodeAudited
        expr: max by (cluster) (portdrift_nodes_audited) == 0 and max by (cluster) (portdrift_nodes) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: portdrift has a report from no node
          description: No agent is running or able to publish. Describe the agent's DaemonSet.
          runbook_url: docs/alerts.md#portdriftnonodeaudited

      - alert: PortdriftControllerMissing
        expr: absent(portdrift_findings)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No portdrift controller is ready and scraped
          description: Drift goes unreported until one is. Read the controller's log, and check its scrape target.
          runbook_url: docs/alerts.md#portdriftcontrollermissing

      - alert: PortdriftAuditStalled
        expr: time() - max by (cluster) (portdrift_last_audit_timestamp_seconds > 0) > 300
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: portdrift has not finished an audit for {{ $value | humanizeDuration }}
          description: Its findings are out of date. Read the controller's log.
          runbook_url: docs/alerts.md#portdriftauditstalled
