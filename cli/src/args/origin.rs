//! `--from`.

use std::path::PathBuf;

#[derive(Clone, Debug, clap::Args)]
pub struct Origin {
    /// Read a snapshot, kubectl's JSON or YAML, or a support bundle instead of the live cluster. It can be a file, a folder or an archive, or - for standard input. Repeat it for several files of one cluster
    #[arg(long, value_name = "FILE")]
    pub from: Vec<PathBuf>,
}

impl Origin {
    /// `None` stands for the live cluster.
    pub fn files(&self) -> Option<&[PathBuf]> {
        Some(&self.from[..]).filter(|files| !files.is_empty())
    }
}
