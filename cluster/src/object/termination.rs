//! How a container ended. Its message may be the tail of its log, so only the ports that it could not bind are kept.

use std::net::IpAddr;

use jiff::Timestamp;
use portdrift_model::{Port, Protocol};
use serde::{Deserialize, Serialize};

const MOST_PORTS: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Terminated {
    pub reason: Option<String>,
    pub exit_code: Option<i32>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "TakenPorts::is_empty")]
    pub message: TakenPorts,
}

/// The ports that a message says are taken. Written back out, it is a message that says only that.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct TakenPorts(pub Vec<Port>);

impl TakenPorts {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<TakenPorts> for String {
    fn from(ports: TakenPorts) -> Self {
        ports.0.iter().map(|port| format!("port {port} is already in use\n")).collect()
    }
}

impl From<String> for TakenPorts {
    fn from(message: String) -> Self {
        let message = message.to_lowercase();
        let lines = |is_wanted: fn(&str) -> bool| message.lines().filter(move |line| is_wanted(line));
        let mut ports: Vec<_> = lines(tells_of_taken_port).flat_map(ports_in).collect();
        // Python and Rust leave the address out of the error. A line before it may have announced it.
        if ports.is_empty() && lines(tells_of_taken_port).next().is_some() {
            let announces = |line: &str| ["listen", "bind", "serving"].iter().any(|word| line.contains(word));
            ports = lines(announces).map(ports_in).rfind(|ports| !ports.is_empty()).unwrap_or_default();
        }
        ports.sort();
        ports.dedup();
        ports.truncate(MOST_PORTS);
        Self(ports)
    }
}

/// Any other line may name a port that the program only connects to.
fn tells_of_taken_port(line: &str) -> bool {
    let failures = ["already in use", "address in use", "addrinuse", "to bind", "not bind", "n't bind"];
    let other_causes = ["permission denied", "assign requested address", "address not available"];
    failures.iter().any(|it| line.contains(it)) && !other_causes.iter().any(|it| line.contains(it))
}

fn ports_in(line: &str) -> Vec<Port> {
    let words = || line.split(|c: char| !c.is_ascii_alphabetic());
    let all = [("tcp", Protocol::Tcp), ("udp", Protocol::Udp), ("sctp", Protocol::Sctp)];
    let mut protocols: Vec<_> = all.iter().filter(|(name, _)| words().any(|it| it == *name)).map(|it| it.1).collect();
    if protocols.is_empty() {
        protocols = vec![Protocol::Tcp, Protocol::Udp];
    }
    let numbers = line.char_indices().filter_map(|(at, _)| {
        let (before, rest) = line.split_at(at);
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = rest.strip_suffix(after)?.parse::<u16>().ok().filter(|number| *number > 0)?;
        // In `::1]:80` and `:10.0.0.1`, the first number is part of an address.
        let mut next = after.chars();
        let goes_on = match (next.next(), next.next()) {
            (Some('.' | ':'), Some(c)) => c.is_ascii_digit(),
            (Some(']'), Some(':')) => true,
            (first, _) => first.is_some_and(|c| c.is_ascii_alphabetic()),
        };
        (!goes_on && leads_to_port(before)).then_some(number)
    });
    numbers.flat_map(|number| protocols.iter().map(move |&protocol| Port { number, protocol })).collect()
}

/// Whether a number after `text` is a port, and not a time, a line of source or an error code.
fn leads_to_port(text: &str) -> bool {
    let word = text.trim_end_matches([' ', '=', ':', '"', '\'']).strip_suffix("port");
    if word.is_some_and(|before| !before.ends_with(|c: char| c.is_ascii_alphabetic())) {
        return true;
    }
    let Some(host) = text.strip_suffix([':', '/', '#']).or_else(|| text.strip_suffix("', ")) else { return false };
    let host = host.strip_suffix(']').unwrap_or(host);
    let before = host.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || ".:*".contains(c));
    match host.strip_prefix(before).unwrap_or_default() {
        "*" | "localhost" => true,
        // `:80` and `"addr":":80"`, but not `"pid":80`.
        "" => {
            let before = before.strip_suffix(['"', '\'']).unwrap_or(before);
            !text.ends_with(['/', '#']) && (before.is_empty() || before.ends_with([' ', '=', '(', ':', '\\']))
        }
        address => address.parse::<IpAddr>().is_ok(),
    }
}
