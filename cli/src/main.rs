//! The `portdrift` binary: flags, files and printing. The work is done by the other crates.

mod args;
mod audit;
mod commands;
mod connect;
mod files;
mod handshake;
mod print;
mod process;
mod signals;

use std::{io::Write, process::ExitCode};

use clap::FromArgMatches;
use portdrift_model::trace::TraceVerdict;

use crate::args::{Args, Command, Output};

/// `check` found drift, `trace` a block, or `diff` a difference.
const DRIFT: u8 = 1;
/// The command could not run, or `trace` could not tell. Flag errors have this status too.
const FAILED: u8 = 2;

fn main() -> ExitCode {
    #[allow(unsafe_code, reason = "only `main` knows that it is alone")]
    // SAFETY: no thread has been started.
    unsafe {
        process::prepare();
    }
    let args = Args::from_arg_matches(&args::command().get_matches()).unwrap_or_else(|error| error.exit());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(args))).unwrap_or_else(|error| {
        _ = writeln!(std::io::stderr(), "portdrift: {}", print::lines_as_text(&format!("{error:#}")));
        ExitCode::from(FAILED)
    })
}

async fn run(Args { global, command }: Args) -> anyhow::Result<ExitCode> {
    if global.output == Output::Csv && !matches!(command, Command::Ports(_)) {
        anyhow::bail!("only `ports` writes CSV; use -o json");
    }
    match command.resolve_alias().map_err(anyhow::Error::msg)? {
        Command::Check(args) => {
            return Ok(ExitCode::from(if commands::check::passes(&global, args).await? { 0 } else { DRIFT }));
        }
        Command::Trace(args) => {
            return Ok(ExitCode::from(match commands::trace::run(&global, args).await? {
                TraceVerdict::Delivered => 0,
                TraceVerdict::Blocked => DRIFT,
                TraceVerdict::Unknown => FAILED,
            }));
        }
        #[cfg(target_os = "linux")]
        Command::Scan(host) => commands::simple::scan(&global, host).await,
        Command::Ports(args) => commands::ports::run(&global, args).await,
        Command::History(args) => commands::history::run(&global, args).await,
        Command::Diff(args) => {
            return Ok(ExitCode::from(if commands::diff::is_empty(&global, args)? { 0 } else { DRIFT }));
        }
        Command::Why(args) => commands::why::run(&global, args).await,
        Command::Handshake(args) => handshake::report(args).await,
        Command::Snapshot => commands::snapshot::run(&global).await,
        Command::Completions { shell } => commands::simple::completions(shell),
        #[cfg(target_os = "linux")]
        Command::Agent(args) => commands::daemons::agent(&global, args).await,
        Command::Controller(args) => commands::daemons::controller(&global, args).await,
        #[cfg(target_os = "linux")]
        Command::Alive { file, published } => Ok(portdrift_agent::check_alive(&file, published)?),
        #[cfg(not(target_os = "linux"))]
        Command::Scan(_) | Command::Agent(_) | Command::Alive { .. } => {
            anyhow::bail!("this command needs Linux, because it reads a node's kernel; run it on the node")
        }
    }?;
    Ok(ExitCode::SUCCESS)
}
