//! The kernel's pool of source ports.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
};

use portdrift_model::{EphemeralPorts, PortRange};

use crate::{
    netlink::malformed,
    source::{Access, SourceError, SourceResult},
};

pub fn ephemeral_ports() -> SourceResult<EphemeralPorts> {
    let read = || {
        let (range, reserved) = (setting("ipv4/ip_local_port_range")?, setting("ipv4/ip_local_reserved_ports")?);
        parse(&range, &reserved).ok_or_else(|| malformed("port range"))
    };
    read().map_err(|error| SourceError::failed("net.ipv4.ip_local_port_range", &error, Access::Netlink))
}

/// The text of a setting under `/proc/sys/net`.
pub fn setting(name: &str) -> io::Result<String> {
    // A sysctl gives only as much as fits in the first read, and `read_to_string` starts with 32 bytes.
    let mut file = BufReader::with_capacity(16 * 1024, File::open(format!("/proc/sys/net/{name}"))?);
    Ok(String::from_utf8_lossy(file.fill_buf()?).trim().to_owned())
}

pub fn parse(range: &str, reserved: &str) -> Option<EphemeralPorts> {
    let parse_range = |text: &str| {
        let (first, last) = text.split_once(['-', '\t']).unwrap_or((text, text));
        Some(PortRange { first: first.parse().ok()?, last: last.parse().ok()? })
    };
    let reserved = reserved.split_terminator(',').map(parse_range).collect::<Option<_>>()?;
    Some(EphemeralPorts { range: parse_range(range)?, reserved })
}
