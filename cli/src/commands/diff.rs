//! `portdrift diff`: the holders and findings that changed between two files.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use portdrift_audit::{
    AuditResult,
    engine::{Mode, Settings},
    history::{Side, diff},
};

use crate::{
    args::{Diff, Global},
    audit::judge_file,
    files::dump::{self, Recording},
    print,
};

/// Prints the differences, and says whether there are none.
pub fn is_empty(global: &Global, Diff { before, after, grace }: Diff) -> Result<bool> {
    if before == Path::new("-") && after == before {
        bail!("only one of the two files can be standard input");
    }
    let open = |path: PathBuf| {
        let file = dump::load(&[path], &global.scheduler_names)?;
        anyhow::Ok((judge_file(&file, Settings::new(Mode::File, grace)), file))
    };
    let (before, after) = (open(before)?, open(after)?);
    let diff = diff(side(&before), side(&after), global.namespace.as_deref());
    print::document(global.output, &diff, print::diff::render)?;
    Ok(diff.is_empty())
}

fn side((audit, file): &(AuditResult, Recording)) -> Side<'_> {
    Side { cluster: &file.cluster, audit, baseline: file.baseline.as_ref(), at: file.at }
}
