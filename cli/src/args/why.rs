//! The arguments of `why`.

use std::path::PathBuf;

use super::Origin;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  portdrift why shop/web-7d9f\n  portdrift why -n shop web-7d9f --probe\n  portdrift why -f deployment.yaml"
)]
pub struct Why {
    /// NAME or NAMESPACE/NAME. NODE:PORT is the same as `trace`
    #[arg(required_unless_present = "filename")]
    pub pod: Option<String>,
    /// A pod or workload manifest that has not been applied; - is standard input
    #[arg(short, long, conflicts_with = "pod", value_name = "FILE")]
    pub filename: Option<PathBuf>,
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
