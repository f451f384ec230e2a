//! `--from`.

use std::path::PathBuf;

#[derive(Clone, Debug, clap::Args)]
pub struct Origin {
    /// Work offline on a snapshot, or on `kubectl get nodes,pods -A` as JSON or YAML; - is standard input
    #[arg(long, value_name = "FILE")]
    pub from: Vec<PathBuf>,
}

impl Origin {
    /// `None` stands for the live cluster.
    pub fn files(&self) -> Option<&[PathBuf]> {
        Some(&self.from[..]).filter(|files| !files.is_empty())
    }
}
