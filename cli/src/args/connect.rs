//! The flags of `trace --connect`, and of the command that its container runs.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use jiff::Timestamp;

#[derive(Debug, Default, clap::Args)]
pub struct Connect {
    /// Also make one real TCP handshake from the client. For a pod, this adds an ephemeral container, which cannot be removed. For a node, it runs a short-lived pod
    #[arg(long)]
    pub connect: bool,
    /// portdrift's image, for that container [default: the image of the node's agent]
    #[arg(long, requires = "connect", value_name = "IMAGE")]
    pub connect_image: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct Handshake {
    /// What to connect to
    pub target: SocketAddr,
    /// The address to connect from
    #[arg(long)]
    pub source: Option<IpAddr>,
    /// Do not connect after this time
    #[arg(long)]
    pub not_after: Timestamp,
    /// Where to write the result, as JSON
    #[arg(long)]
    pub result_file: PathBuf,
}
