//! Reads a baseline file.

use std::{io::BufRead, path::Path};

use anyhow::{Context, Result, bail};
use portdrift_audit::baseline::Baseline;

use super::{
    documents,
    text::{HAND_WRITTEN_LIMIT, open},
};

pub fn load(path: Option<&Path>) -> Result<Option<Baseline>> {
    let load = |path: &Path| {
        open(path, HAND_WRITTEN_LIMIT).and_then(parse).with_context(|| format!("the baseline {}", path.display()))
    };
    path.map(load).transpose()
}

pub fn parse(text: impl BufRead) -> Result<Baseline> {
    match &documents::read(text)?[..] {
        [baseline] => Ok(serde_path_to_error::deserialize(baseline)?),
        [] => bail!("the file is empty. `portdrift ports --baseline` writes a baseline for you"),
        several => {
            bail!("the file has {} YAML documents. Put every group in one list under `baseline:`", several.len())
        }
    }
}
