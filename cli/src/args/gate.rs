//! The arguments of `check -f`.

use std::path::PathBuf;

#[derive(Debug, clap::Args)]
pub struct Gate {
    /// Report only what applying these manifests would break; a file, a folder, or - for standard input
    #[arg(short, long, conflicts_with_all = ["node", "probe"], value_name = "FILE")]
    pub filename: Vec<PathBuf>,
}
