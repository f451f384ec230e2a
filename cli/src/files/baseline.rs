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
    match &documents::read::<serde_json::Value>(text)?[..] {
        [baseline] => Ok(serde_path_to_error::deserialize(baseline)?),
        [] => bail!("it is empty; write one with `portdrift ports --baseline`"),
        several => bail!("it has {} documents; put every group in one list under `baseline:`", several.len()),
    }
}
