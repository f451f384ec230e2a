//! The arguments of `why`.

use std::path::PathBuf;

use portdrift_cluster::object::LabelSelector;

use super::origin::Origin;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
With no pod named, it explains every pod that does not run and every workload that lacks pods in the namespace.

Examples:
  portdrift why shop/web-7d9f
  portdrift why -n shop deploy/web
  portdrift why -A
  portdrift why -n shop web-7d9f --probe
  portdrift why -f deployment.yaml")]
pub struct Why {
    /// A pod as NAME or NAMESPACE/NAME, or a workload such as deploy/web. NODE:PORT is the same as `trace`
    #[arg(value_name = "POD|TYPE/NAME")]
    pub pod: Option<String>,
    /// The name, when the type stands alone before it
    #[arg(hide = true)]
    pub name: Option<String>,
    /// Only pods with these labels, such as app=web
    #[arg(short = 'l', long, conflicts_with = "pod")]
    pub selector: Option<LabelSelector>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "pod")]
    pub all_namespaces: bool,
    /// Manifests that have not been applied; a file, a folder, or - for standard input
    #[arg(short, long, conflicts_with_all = ["pod", "selector", "all_namespaces"], value_name = "FILE")]
    pub filename: Vec<PathBuf>,
    /// Ask the scheduler too, with pods that can never bind
    #[arg(long, conflicts_with = "from")]
    pub probe: bool,
    /// Where to create them [default: portdrift-probes where it exists, else the pod's namespace]
    #[arg(long, requires = "probe", value_name = "NAMESPACE")]
    pub probe_namespace: Option<String>,
    #[command(flatten)]
    pub origin: Origin,
}

impl Why {
    /// NODE:PORT, if that is what was asked about. No pod's name has a colon.
    pub fn trace_subject(&self) -> Option<&str> {
        self.pod.as_deref().filter(|subject| subject.contains(':'))
    }
}
