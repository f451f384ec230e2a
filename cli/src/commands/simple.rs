//! The subcommands that judge nothing.

use anyhow::Result;
use jiff::Timestamp;
use portdrift_audit::probe::Probes;

use crate::{
    args::{self, Global, Ports},
    audit::Live,
    connect,
    files::dump,
    print,
};

#[cfg(target_os = "linux")]
pub async fn scan(global: &Global, host: args::Host) -> Result<()> {
    let scan = portdrift_agent::Scanner::new(host.into()).scan(&[]).await;
    print::document(global.output, &scan, print::scan::render)
}

pub async fn ports(global: &Global, Ports { port, origin }: Ports) -> Result<()> {
    let probes = Probes::new();
    let ports = match origin.files() {
        Some(path) => dump::load(path, &global.scheduler_names)
            .map(|file| portdrift_audit::ports(&file.cluster, &probes, port, file.at))?,
        None => {
            let live = Live::load(connect::api(global).await?, &global.scheduler_names, |_| {}).await?;
            portdrift_audit::ports(&*live.cluster.read().await, &probes, port, Timestamp::now())
        }
    };
    print::document(global.output, &ports, print::ports::render)
}

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut args::command(), "portdrift", &mut script);
    print::text(&String::from_utf8_lossy(&script))
}
