//! The Prometheus metrics. Pods, processes and ports stay out of labels, so the series are bounded.

use portdrift_model::{Kind, Severity};
use prometheus::{IntCounter, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};
use strum::VariantArray;

use crate::{
    alert_places::{AlertPlaces, Place},
    published::Published,
};

/// The metrics that are counted as things happen. The others are worked out for each scrape.
#[derive(Clone)]
pub(crate) struct Metrics {
    pub scan_requests: IntCounter,
    pub probes: IntCounter,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        Ok(Self {
            scan_requests: IntCounter::new("portdrift_scan_requests_total", "Scan requests sent to agents.")?,
            probes: IntCounter::new("portdrift_probes_total", "Probe pods created to question the scheduler.")?,
        })
    }

    /// A zero during start-up would resolve every alert, so findings are withheld until they are back.
    pub fn render(&self, published: Option<&Published>, api_errors: u64, leads: bool) -> prometheus::Result<String> {
        let registry = Registry::new();
        let errors = IntCounter::new("portdrift_api_errors_total", "Failed calls to the API server.")?;
        errors.inc_by(api_errors);
        for counter in [&self.scan_requests, &self.probes, &errors] {
            registry.register(Box::new(counter.clone()))?;
        }
        let leader = IntGauge::new("portdrift_leader", "1 on the replica that writes Events and probes.")?;
        leader.set(leads.into());
        registry.register(Box::new(leader))?;
        if let Some(published) = published.filter(|published| published.is_restored) {
            register_findings(&registry, published)?;
        }
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}

fn register_findings(registry: &Registry, Published { result, audited_at, .. }: &Published) -> prometheus::Result<()> {
    let gauges = |name: &str, help: &str, labels: &[&str]| {
        let gauges = IntGaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauges.clone())).map(|()| gauges)
    };
    let active = result.active();
    let places = AlertPlaces::of(active.clone());

    let by_kind = gauges("portdrift_findings", "Findings that are not ignored.", &["kind", "severity"])?;
    let not_seen = gauges(
        "portdrift_findings_not_seen",
        "Findings that cannot be checked now, because of a coverage gap.",
        &["kind", "severity"],
    )?;
    let not_named = gauges(
        "portdrift_findings_not_named",
        "Findings with a node or namespace that portdrift_node_findings has no room for.",
        &["kind", "severity"],
    )?;
    for (kind, severity) in
        Kind::VARIANTS.iter().flat_map(|kind| Severity::VARIANTS.iter().map(move |severity| (kind, severity)))
    {
        let findings = active.clone().filter(|finding| finding.kind == *kind && finding.severity == *severity);
        let labels = [kind.to_string(), severity.to_string()];
        by_kind.with_label_values(&labels).set(findings.clone().count() as i64);
        not_named.with_label_values(&labels).set(places.not_named.get(&(*kind, *severity)).copied().unwrap_or(0));
        not_seen.with_label_values(&labels).set(findings.filter(|finding| finding.not_seen.is_some()).count() as i64);
    }

    let by_node = gauges(
        "portdrift_node_findings",
        "Warning and critical findings, for routing alerts.",
        &["kind", "severity", "node", "namespace"],
    )?;
    for (&Place { kind, severity, node, namespace }, &count) in &places.named {
        by_node.with_label_values(&[&kind.to_string(), &severity.to_string(), node, namespace]).set(count);
    }

    let gaps = gauges("portdrift_coverage_gaps", "Things that could not be read.", &["source"])?;
    gaps.with_label_values(&["agent"]).set(0);
    result.gaps.iter().for_each(|gap| gaps.with_label_values(&[&gap.source]).inc());

    for (name, help, value) in [
        (
            "portdrift_node_findings_dropped",
            "Findings left out of portdrift_node_findings by its cap.",
            places.not_named.values().sum(),
        ),
        (
            "portdrift_ignored_findings",
            "Findings accepted by a rule or annotation.",
            (result.findings.len() - active.count()) as i64,
        ),
        ("portdrift_nodes", "Nodes in the cluster.", result.nodes as i64),
        ("portdrift_nodes_audited", "Nodes with a usable report.", result.audited as i64),
        (
            "portdrift_nodes_read_in_full",
            "Nodes with a usable report and no coverage gap.",
            result.read_in_full() as i64,
        ),
        (
            "portdrift_oldest_node_check_age_seconds",
            "How long ago the node that has waited longest was read in full.",
            result.oldest_check.as_secs(),
        ),
        (
            "portdrift_audit_backlog_seconds",
            "How long the next waiting pods in the queue have waited to be checked.",
            result.backlog.as_secs(),
        ),
        ("portdrift_last_audit_timestamp_seconds", "When the rules last ran.", audited_at.as_second()),
    ] {
        gauges(name, help, &[])?.with_label_values::<&str>(&[]).set(value);
    }
    Ok(())
}
