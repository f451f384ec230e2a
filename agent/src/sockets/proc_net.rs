//! Reads sockets from `/proc/net`, for a protocol that the kernel has no sock_diag for.
//!
//! These tables are slower, and do not tell a socket's link, its cgroup or `IPV6_V6ONLY`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader},
    net::IpAddr,
};

use portdrift_model::{Port, Protocol, SocketState};

use super::diag::{self, RawSocket};

/// A socket's state as the kernel numbers it, its port, its inode and its addresses.
type Row = (u32, u16, u32, Vec<IpAddr>);
type Parser = fn(&str) -> Option<Row>;

/// The files that list the sockets of `protocol` in `state`, and the parser of their lines.
pub fn tables(protocol: Protocol, state: SocketState) -> (&'static [&'static str], Parser) {
    match (protocol, state) {
        (Protocol::Tcp, _) => (&["tcp", "tcp6"], inet_row),
        (Protocol::Udp, _) => (&["udp", "udp6"], inet_row),
        (Protocol::Sctp, SocketState::Connected) => (&["sctp/assocs"], association_row),
        (Protocol::Sctp, _) => (&["sctp/eps"], endpoint_row),
    }
}

/// The sockets of `protocol` in `state`, on one local port or on all.
pub fn dump(protocol: Protocol, state: SocketState, port: Option<u16>) -> io::Result<Vec<RawSocket>> {
    let ((tables, parse), mut sockets) = (tables(protocol, state), Vec::new());
    for table in tables {
        let file = match File::open(format!("/proc/thread-self/net/{table}")) {
            // IPv6 is turned off.
            Err(error) if error.kind() == io::ErrorKind::NotFound && table.ends_with('6') => continue,
            file => file?,
        };
        for line in BufReader::new(file).lines().skip(1) {
            let unknown = || io::Error::other(format!("/proc/net/{table} has a line in an unknown format"));
            let (found, number, inode, addresses) = parse(&line?).ok_or_else(unknown)?;
            let is_in_state = 1u32.checked_shl(found).is_some_and(|bit| diag::states(protocol, state) & bit != 0);
            if is_in_state && port.is_none_or(|port| port == number) {
                sockets.extend(addresses.into_iter().map(|address| RawSocket {
                    port: Port { number, protocol },
                    address: address.to_canonical(),
                    dual_stack: false,
                    state,
                    link: 0,
                    inode,
                    cgroup: None,
                    is_full: false,
                }));
            } else if !is_in_state && (protocol, state) == (Protocol::Tcp, SocketState::Listening) {
                // Listeners come first, and the rest is every connection of the machine.
                break;
            }
        }
    }
    Ok(sockets)
}

/// `sl local remote st queues timer retransmits uid timeout inode`. An address is 32-bit words in host order.
fn inet_row(line: &str) -> Option<Row> {
    let columns: Vec<_> = line.split_whitespace().collect();
    let (address, port) = columns.get(1)?.split_once(':')?;
    let word = |at| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let address = v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    let (state, port) = (u32::from_str_radix(columns.get(3)?, 16).ok()?, u16::from_str_radix(port, 16).ok()?);
    Some((state, port, columns.get(9)?.parse().ok()?, vec![address]))
}

/// For a TCP listener, how many connections wait to be accepted.
pub fn receive_queue(line: &str) -> Option<u32> {
    u32::from_str_radix(line.split_whitespace().nth(4)?.split_once(':')?.1, 16).ok()
}

/// `ENDPT SOCK STY SST HBKT LPORT UID INODE LADDRS`
fn endpoint_row(line: &str) -> Option<Row> {
    sctp_row(line, [5, 7, 8])
}

/// `ASSOC SOCK STY SST ST HBKT ASSOC-ID TX_QUEUE RX_QUEUE UID INODE LPORT RPORT LADDRS <-> RADDRS`
fn association_row(line: &str) -> Option<Row> {
    sctp_row(line, [11, 10, 13])
}

fn sctp_row(line: &str, [port, inode, addresses]: [usize; 3]) -> Option<Row> {
    let columns: Vec<_> = line.split_whitespace().collect();
    let local = columns.get(addresses..)?.iter().take_while(|&&column| column != "<->");
    let addresses = local.map(|address| address.trim_start_matches('*').parse().ok()).collect::<Option<_>>()?;
    Some((
        columns.get(3)?.parse().ok()?,
        columns.get(port)?.parse().ok()?,
        columns.get(inode)?.parse().ok()?,
        addresses,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sctp_rows_give_each_local_address() {
        let addresses = ["10.0.0.1", "fd00::1"].map(|address| address.parse().unwrap()).to_vec();
        let both = "10.0.0.1 fd00:0000:0000:0000:0000:0000:0000:0001";
        let endpoint = format!("       0        0 2   10  9    3868      0 4711 {both} ");
        assert_eq!(endpoint_row(&endpoint), Some((10, 3868, 4711, addresses.clone())));
        let association = format!("0 0 2 1 3 0 7 0 0 0 4712 3868 9000  *{both} <-> *10.0.0.9 \t 7500 10 10");
        assert_eq!(association_row(&association), Some((1, 3868, 4712, addresses)));
        assert_eq!((endpoint_row("0 0 2 10"), inet_row("0: 7F:0050")), (None, None));
    }
}
