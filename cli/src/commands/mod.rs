//! The subcommands. Those that fit in a few lines are here.

pub mod check;
pub mod daemons;
mod looks;
pub mod snapshot;
pub mod why;

use anyhow::Result;
use jiff::Timestamp;
use portdrift_agent::Scanner;
use portdrift_audit::Cluster;
use portdrift_controller::{Api, inputs};

use crate::{
    args::{self, Global, Host, Ports},
    connect,
    files::dump::{self, Recording},
    print::{self, Progress},
};

pub async fn scan(global: &Global, host: Host) -> Result<()> {
    let scan = Scanner::new(host.into()).scan(&[]).await;
    print::document(global.output, &scan, print::scan::render)
}

pub async fn ports(global: &Global, Ports { port, origin }: Ports) -> Result<()> {
    let (cluster, now) = match origin.from {
        Some(path) => from_file(&path).map(|file| (file.cluster, file.at))?,
        None => (from_api(&connect::api(global).await?).await?, Timestamp::now()),
    };
    print::document(global.output, &portdrift_audit::ports(&cluster, port, now), print::ports::render)
}

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut args::command(), "portdrift", &mut script);
    print::text(&String::from_utf8_lossy(&script))
}

fn from_file(path: &std::path::Path) -> Result<Recording> {
    let _progress = Progress::start("Reading the file");
    dump::load(path)
}

async fn from_api(api: &Api) -> Result<Cluster> {
    let _progress = Progress::start("Reading the cluster");
    Ok(inputs::load(api).await?)
}
