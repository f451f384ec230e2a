//! The subcommands that judge nothing.

use anyhow::Result;

use crate::{args, print};

#[cfg(target_os = "linux")]
pub async fn scan(global: &args::Global, host: args::Host) -> Result<()> {
    let scan = portdrift_agent::Scanner::new(host.into()).scan(&[]).await;
    print::document(global.output, &scan, print::scan::render)
}

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut args::command(), "portdrift", &mut script);
    print::text(&String::from_utf8_lossy(&script))
}
