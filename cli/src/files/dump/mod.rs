//! Builds a cluster's cache from snapshots, kubectl's output and support bundles. `docs/dumps.md` has the formats.

mod archive;
mod contents;
mod extent;
mod layout;
mod objects;
mod pod_counts;

use std::path::PathBuf;

use anyhow::{Result, anyhow};

pub use self::contents::Recording;
use self::{archive::Unpacker, contents::Contents};
use super::limits::Meter;
use crate::print::Progress;

const WHAT_TO_SUPPLY: &str = "Supply the whole output of `portdrift snapshot`, of `kubectl get nodes,pods -A -o json` \
                              or of `kubectl cluster-info dump -A`, or a support bundle";

/// Reads all of `paths` as one cluster.
pub fn load(paths: &[PathBuf], scheduler_names: &[String]) -> Result<Recording> {
    let refuse = |paths: &[PathBuf], error: anyhow::Error| {
        let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        anyhow!("cannot audit {}: {error:#}\n{WHAT_TO_SUPPLY}.", names.join(", "))
    };
    let _progress = Progress::start("Reading the file");
    let (meter, mut contents) = (Meter::default(), Contents::new());
    for path in paths {
        let outcome = Unpacker { meter: &meter, contents: &mut contents }.open(path);
        outcome.map_err(|error| refuse(std::slice::from_ref(path), error))?;
    }
    let mut recording = contents.finish().map_err(|error| refuse(paths, error))?;
    recording.cluster.scheduler_names.extend(scheduler_names.iter().cloned());
    Ok(recording)
}
