//! Reads an ignore file.

use std::{io::BufRead, path::Path};

use anyhow::{Context, Result, bail};
use portdrift_audit::IgnoreRules;

use super::{
    documents,
    text::{HAND_WRITTEN_LIMIT, open},
};

pub fn load(path: Option<&Path>) -> Result<IgnoreRules> {
    let Some(path) = path else { return Ok(IgnoreRules::default()) };
    open(path, HAND_WRITTEN_LIMIT).and_then(parse).with_context(|| format!("the ignore file {}", path.display()))
}

pub fn parse(text: impl BufRead) -> Result<IgnoreRules> {
    let mut documents = documents::read(text)?;
    if documents.len() > 1 {
        bail!("the file has {} YAML documents. Put every rule in one list under `ignore:`", documents.len());
    }
    documents.pop().map_or_else(|| Ok(IgnoreRules::default()), |rules| Ok(serde_path_to_error::deserialize(rules)?))
}
