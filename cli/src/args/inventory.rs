//! The arguments of `ports`, `history` and `diff`.

use std::path::PathBuf;

use jiff::SignedDuration;
use portdrift_audit::history::Since;
use portdrift_model::ports::PortSelector;

use super::{Origin, duration};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  portdrift ports 53/UDP
  portdrift ports 8000-8010 --node n1 -n shop
  portdrift ports --exposed -o csv > ports.csv
  portdrift ports --baseline > baseline.yaml && portdrift check --baseline baseline.yaml")]
pub struct Ports {
    /// Such as 8080, 53/UDP or 8000-8010. For a single port, it also names each pod, and the nodes where the port is free
    #[arg(value_delimiter = ',')]
    pub port: Vec<PortSelector>,
    /// Only these nodes; can be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub node: Vec<String>,
    /// Hide the ports that other machines are known not to reach
    #[arg(long)]
    pub exposed: bool,
    /// Write the exposed ports of each group of nodes, as a file for `check --baseline` and the chart
    #[arg(long, conflicts_with = "port")]
    pub baseline: bool,
    /// The node labels by which the baseline groups nodes [default: roles and node pools]
    #[arg(long, requires = "baseline", value_name = "LABEL", value_delimiter = ',')]
    pub group_by: Vec<String>,
    #[command(flatten)]
    pub origin: Origin,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  portdrift history 8080\n  portdrift history --node n1 --since 2h")]
pub struct History {
    /// Such as 8080, 53/UDP or 8000-8010
    #[arg(value_delimiter = ',')]
    pub port: Vec<PortSelector>,
    /// Only these nodes; can be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub node: Vec<String>,
    /// Leave out what ended earlier: an age such as 2h or 7d, or a time such as 2027-01-31T03:00:00Z
    #[arg(long, value_name = "TIME")]
    pub since: Option<Since>,
    /// Show at most this many holders and findings [default: 100 in a table, and all in JSON]
    #[arg(long, value_name = "NUMBER")]
    pub limit: Option<std::num::NonZeroUsize>,
    /// The controller's namespace and --state-name [default: as in the installed chart]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = release)]
    pub release: Option<(String, String)>,
}

fn release(text: &str) -> Result<(String, String), String> {
    let is_name = |it: &str| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'));
    let parts = text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name));
    let (namespace, name) = parts.ok_or("expected a namespace and a name, such as portdrift/portdrift")?;
    Ok((namespace.to_owned(), name.to_owned()))
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Exit status: 0 when nothing differs, 1 when something does, 2 when a file cannot be read.

Example:
  portdrift snapshot > before.json && helm upgrade ... && portdrift snapshot | portdrift diff before.json -")]
pub struct Diff {
    /// The earlier snapshot or dump; - is standard input
    pub before: PathBuf,
    /// The later snapshot or dump
    pub after: PathBuf,
    /// How long a problem must have lasted to count as a finding
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "TIME")]
    pub grace: SignedDuration,
}
