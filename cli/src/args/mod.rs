//! The command line. Doc comments here are the help text.

mod connect;
mod gate;
mod inventory;
mod origin;
mod why;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use jiff::SignedDuration;
#[cfg(target_os = "linux")]
use portdrift_agent::{CriSocket, ScanOptions};
use portdrift_audit::trace::{Name, Target};

pub use self::{
    connect::{Connect, Handshake},
    gate::Gate,
    inventory::{Diff, History, Ports},
    origin::Origin,
    why::Why,
};

/// Finds out why a connection fails or a pod does not start, by comparing each node with the Kubernetes API.
#[derive(Debug, Parser)]
#[command(
    name = "portdrift",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  portdrift check                  What is wrong with the cluster, or with this machine?
  portdrift why -n shop web-7d9f   Why is this pod Pending, and is the scheduler right?
  portdrift trace n1:8080          Why does this port not answer?
  portdrift ports 8080             Who has 8080, and where is it free?"
)]
pub struct Args {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

/// The parser. Under the name `kubectl-portdrift`, its help speaks of `kubectl portdrift`.
pub fn command() -> clap::Command {
    let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    let is_plugin = program.file_stem().is_some_and(|name| name == "kubectl-portdrift");
    if is_plugin { Args::command().bin_name("kubectl portdrift") } else { Args::command() }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The kubeconfig to use, instead of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The user or service account to act as
    #[arg(long = "as", global = true, value_name = "USER")]
    pub as_user: Option<String>,
    /// A group to act as; can be repeated
    #[arg(long = "as-group", global = true, requires = "as_user", value_name = "GROUP")]
    pub as_groups: Vec<String>,
    /// How long to wait for each answer of the API server; 0 is no limit [default: 20s, and 90s for a list]
    #[arg(long, global = true, value_parser = request_timeout, value_name = "TIME")]
    pub request_timeout: Option<Duration>,
    /// The namespace of the names that you give to `why`, `trace` and `check -f`. Other commands show only this namespace
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// A schedulerName that is a profile of kube-scheduler with the default filters; can be repeated
    #[arg(long = "scheduler-name", global = true, value_name = "NAME", value_delimiter = ',')]
    pub scheduler_names: Vec<String>,
    /// The output format; csv works only with `ports`
    #[arg(short, long, global = true, default_value = "table")]
    pub output: Output,
    /// The format of the daemons' logs
    #[arg(long, global = true, default_value = "text")]
    pub log_format: LogFormat,
    /// The lowest level that the daemons log
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL")]
    pub log_level: tracing::Level,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Table,
    Json,
    // Only for `ports`.
    Csv,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Audit the cluster once. If no cluster is configured, audit this machine
    #[command(after_help = "\
Exit status: 0 when nothing is found, 1 on drift, 2 when the audit could not run.

Examples:
  portdrift check --fail-on critical
  sudo portdrift check --kubeconfig admin.conf --node n1
  kubectl get nodes,pods -A -o json > dump.json && portdrift check --from dump.json")]
    Check(Check),
    /// List this machine's listeners and port mappings
    #[command(after_help = "Examples:\n  sudo portdrift scan\n  sudo portdrift scan -o json")]
    Scan(Host),
    /// Show who holds which host port on which node and address, and whether it is exposed
    Ports(Ports),
    /// Show who held a port and when, and the findings that ended
    History(History),
    /// Show the holders and findings that changed between two snapshots or dumps
    Diff(Diff),
    /// Follow any connection in the cluster, hop by hop. If no cluster is configured, follow one on this machine
    #[command(after_help = "\
It sends no packet without --connect. Exit status: 0 when delivered, 1 when blocked, 2 when it could not run or tell.

Examples:
  portdrift trace svc/api:80 -n shop --client deploy/web
  portdrift trace api.shop:http --client pod/billing/worker-0
  portdrift trace svc/kube-dns:53/UDP -n kube-system
  portdrift trace n1:8080
  portdrift trace 10.0.0.5:53/UDP --client 192.0.2.7
  portdrift trace 30080")]
    Trace(Trace),
    /// Give each node's verdict on a pod, and say whether the scheduler is right
    Why(Why),
    /// Save the cluster's state for --from, to standard output. It has no environment variables, commands or secrets
    #[command(after_help = "Example:\n  portdrift snapshot > cluster.json && portdrift check --from cluster.json")]
    Snapshot,
    /// Print shell completions
    #[command(after_help = "Example:\n  source <(portdrift completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Run the node daemon, which keeps this node's PortReport current
    Agent(Agent),
    /// Run the cluster daemon, which confirms drift and serves it
    Controller(Controller),
    /// What `trace --connect` runs in a container
    #[command(hide = true)]
    Handshake(Handshake),
    /// The agent's liveness and readiness probe
    #[command(hide = true)]
    Alive {
        #[arg(long)]
        file: PathBuf,
        #[arg(long)]
        published: bool,
    },
}

impl Command {
    /// `why NODE:PORT` is `trace`.
    pub fn resolve_alias(self) -> Result<Self, String> {
        let Self::Why(why) = &self else { return Ok(self) };
        let (Some(subject), origin) = (why.trace_subject(), &why.origin) else { return Ok(self) };
        let host = Host { host_root: "/".into(), cri_socket: None, no_cri: false };
        Ok(Self::Trace(Trace {
            target: subject.parse()?,
            client: None,
            connect: Connect::default(),
            origin: origin.clone(),
            host,
        }))
    }
}

#[derive(Debug, clap::Args)]
pub struct Host {
    /// Where the node's root file system is, for its runtime's socket and CNI configuration
    #[arg(long, default_value = "/", value_name = "DIR")]
    host_root: PathBuf,
    /// The container runtime's socket, if it is not in a usual place
    #[arg(long, value_name = "PATH")]
    cri_socket: Option<PathBuf>,
    /// Do not talk to the container runtime
    #[arg(long, conflicts_with = "cri_socket")]
    no_cri: bool,
}

#[cfg(target_os = "linux")]
impl From<Host> for ScanOptions {
    fn from(Host { host_root, cri_socket, no_cri }: Host) -> Self {
        Self { host_root, cri: if no_cri { CriSocket::Off } else { cri_socket.map_or(CriSocket::Find, CriSocket::At) } }
    }
}

#[derive(Debug, clap::Args)]
pub struct Judging {
    /// How long a problem must last before it is reported
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "TIME")]
    pub grace: SignedDuration,
    /// A file of rules for findings that you accept. `check` also applies the installed chart's rules
    #[arg(long, value_name = "FILE")]
    pub ignore_file: Option<PathBuf>,
    /// The expected ports, as `ports --baseline` writes them. Without it, `check` uses the installed chart's baseline
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct Check {
    /// Audit only this machine, which is the node NAME. Nothing needs to be installed in the cluster
    #[arg(long, conflicts_with = "from", value_name = "NAME")]
    pub node: Option<String>,
    #[command(flatten)]
    pub origin: Origin,
    #[command(flatten)]
    pub gate: Gate,
    #[command(flatten)]
    pub judging: Judging,
    /// Also look for free ports that the scheduler thinks are taken. This creates probe pods, which can never run
    #[arg(long, conflicts_with_all = ["from", "node"])]
    pub probe: bool,
    /// The namespace for the probe pods
    #[arg(long, requires = "probe", default_value = portdrift_client::prober::DEFAULT_NAMESPACE, value_name = "NAMESPACE")]
    pub probe_namespace: String,
    /// List the info findings too. JSON always has them
    #[arg(long)]
    pub show_info: bool,
    /// List the ignored findings instead of the others
    #[arg(long)]
    pub show_ignored: bool,
    /// The lowest severity that gives exit status 1
    #[arg(long, default_value = "warning", value_name = "SEVERITY")]
    pub fail_on: FailOn,
    /// Also give exit status 1 if something could not be read
    #[arg(long)]
    pub require_coverage: bool,
    #[command(flatten)]
    pub host: Host,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum FailOn {
    Warning,
    Critical,
    Never,
}

#[derive(Debug, clap::Args)]
pub struct Trace {
    /// svc/NAME, pod/NAME, a DNS name, a node or an address, and :PORT if it has several ports. PORT alone means that port on every node
    #[arg(value_name = "TARGET[:PORT[/PROTOCOL]]")]
    pub target: Target,
    /// Who connects: pod/NAME, deploy/NAME, node/NAME or an address [default: a pod of each node; for a node's or a load
    /// balancer's address, any client from outside]
    #[arg(long, value_name = "CLIENT")]
    pub client: Option<Name>,
    #[command(flatten)]
    pub connect: Connect,
    #[command(flatten)]
    pub origin: Origin,
    #[command(flatten)]
    pub host: Host,
}

#[derive(Debug, clap::Args)]
pub struct Agent {
    /// This node's name
    #[arg(long, env = "NODE_NAME")]
    pub node: String,
    /// The time between scans
    #[arg(long, default_value = "5s", value_parser = duration, value_name = "TIME")]
    pub interval: SignedDuration,
    /// A file to rewrite at each scan, for the liveness probe
    #[arg(long, value_name = "FILE")]
    pub alive_file: Option<PathBuf>,
    #[command(flatten)]
    pub host: Host,
}

#[derive(Debug, clap::Args)]
pub struct Controller {
    #[command(flatten)]
    pub judging: Judging,
    /// Where to serve /drift and the page [default: port 8080 on every address]
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub http_address: Option<SocketAddr>,
    /// Who may read the page and the API, as a list of NetworkPolicy peers. Localhost always may. The default is the pods of the controller's namespace
    #[arg(long, env = "PORTDRIFT_HTTP_FROM", default_value = r#"[{"podSelector":{}}]"#, value_name = "JSON")]
    pub http_from: portdrift_controller::Peers,
    /// Where to serve /metrics, /livez and /readyz [default: port 9090 on every address]
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub metrics_address: Option<SocketAddr>,
    /// Confirm or withdraw findings about the scheduler with probe pods, which can never run
    #[arg(long)]
    pub probe: bool,
    /// The namespace for the probe pods
    #[arg(long, default_value = portdrift_client::prober::DEFAULT_NAMESPACE, value_name = "NAMESPACE")]
    pub probe_namespace: String,
    /// The name of the controller's Lease. Its two ConfigMaps are called NAME-state and NAME-history
    #[arg(long, default_value = "portdrift", value_name = "NAME")]
    pub state_name: String,
    /// The Deployment that owns the Lease and the ConfigMaps, so that they are deleted with it
    #[arg(long, value_name = "NAME")]
    pub owner_deployment: Option<String>,
}

fn duration(text: &str) -> Result<SignedDuration, String> {
    let is_sane = |time: &SignedDuration| !time.is_negative() && time.as_hours() <= 24;
    let text = if text == "0" { "0s" } else { text };
    text.parse().ok().filter(is_sane).ok_or_else(|| "expected a time of up to a day, such as 30s or 2m".to_owned())
}

/// As kubectl reads it: a bare number is seconds.
fn request_timeout(text: &str) -> Result<Duration, String> {
    let time = text.parse().map(Duration::from_secs).or_else(|_| duration(text).map(SignedDuration::unsigned_abs))?;
    Ok(if time.is_zero() { Duration::MAX } else { time })
}
