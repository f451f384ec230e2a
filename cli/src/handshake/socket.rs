//! Makes one TCP handshake from this process, and sends no data.

use std::{
    io::{self, ErrorKind, Read},
    net::{IpAddr, Shutdown, SocketAddr, UdpSocket},
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use portdrift_model::{
    Family,
    handshake::{Attempt, HandshakeResult},
};
use tokio::{
    net::{TcpSocket, TcpStream},
    time::timeout,
};

use crate::args::Handshake;

/// How long the server gets to close its side too.
const CLOSE_TIME: Duration = Duration::from_millis(500);

/// The hidden command that runs in a container.
pub async fn report(args: Handshake) -> Result<()> {
    let attempt = if Timestamp::now() > args.not_after {
        let error = format!("by its node's clock, the container started after its deadline of {}", args.not_after);
        Attempt { result: HandshakeResult::NotTried, source: None, error: Some(error) }
    } else {
        attempt(args.source, args.target).await
    };
    let file = &args.result_file;
    std::fs::write(file, serde_json::to_vec(&attempt)?).with_context(|| format!("cannot write {}", file.display()))
}

/// Whether this machine has `address`.
pub fn is_own(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

pub async fn attempt(source: Option<IpAddr>, target: SocketAddr) -> Attempt {
    let local = SocketAddr::new(source.unwrap_or(Family::of(target.ip()).wildcard()), 0);
    let (socket, port) = match bind(local) {
        Ok(bound) => bound,
        Err(error) => {
            let error = format!("no socket could be bound to {}: {error}", local.ip());
            return Attempt { result: HandshakeResult::NotTried, source: None, error: Some(error) };
        }
    };
    let source = routed_source(local, target).ok().map(|address| SocketAddr::new(address, port));
    match timeout(Duration::from_secs(Attempt::SECONDS), socket.connect(target)).await {
        Ok(Ok(stream)) => {
            let source = stream.local_addr().ok().or(source);
            _ = timeout(CLOSE_TIME, close(stream)).await;
            Attempt { result: HandshakeResult::Connected, source, error: None }
        }
        Ok(Err(error)) => {
            let result = result_of(&error);
            let needs_words = matches!(result, HandshakeResult::Unreachable | HandshakeResult::NotTried);
            Attempt { result, source, error: needs_words.then(|| error.to_string()) }
        }
        Err(_) => Attempt { result: HandshakeResult::TimedOut, source, error: None },
    }
}

/// The port is chosen first, since a failed connection does not tell which it had.
fn bind(local: SocketAddr) -> io::Result<(TcpSocket, u16)> {
    let socket = if local.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.bind(local)?;
    let port = socket.local_addr()?.port();
    Ok((socket, port))
}

/// Connecting a UDP socket looks up the route, and sends nothing.
fn routed_source(local: SocketAddr, target: SocketAddr) -> io::Result<IpAddr> {
    let socket = UdpSocket::bind(local)?;
    socket.connect(target)?;
    Ok(socket.local_addr()?.ip())
}

fn result_of(error: &io::Error) -> HandshakeResult {
    match error.kind() {
        ErrorKind::ConnectionRefused => HandshakeResult::Refused,
        // The server has accepted the connection, and has ended it before this process could look.
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => HandshakeResult::Connected,
        ErrorKind::TimedOut => HandshakeResult::TimedOut,
        ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::PermissionDenied => {
            HandshakeResult::Unreachable
        }
        _ => HandshakeResult::NotTried,
    }
}

/// Closing with a greeting unread would send a reset, after which the nodes soon forget the connection.
async fn close(stream: TcpStream) -> io::Result<()> {
    const PAUSE: Duration = Duration::from_millis(10);
    let mut stream = stream.into_std()?;
    stream.shutdown(Shutdown::Write)?;
    loop {
        match stream.read(&mut [0; 4096]) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => tokio::time::sleep(PAUSE).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_handshake_sends_no_data_and_knows_its_source() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let made = attempt(None, listener.local_addr().unwrap()).await;
        let (mut accepted, peer) = listener.accept().unwrap();
        assert_eq!((made.result, made.source), (HandshakeResult::Connected, Some(peer)));
        assert_eq!(accepted.read(&mut [0]).unwrap(), 0);
    }

    #[tokio::test]
    async fn a_closed_port_refuses_and_a_foreign_source_is_not_tried() {
        let (_held, port) = bind(([127, 0, 0, 1], 0).into()).unwrap();
        let closed = SocketAddr::from(([127, 0, 0, 1], port));
        let refused = attempt(None, closed).await;
        assert_eq!((refused.result, refused.source.map(|it| it.ip())), (HandshakeResult::Refused, Some(closed.ip())));
        assert_eq!(attempt(Some([192, 0, 2, 7].into()), closed).await.result, HandshakeResult::NotTried);
    }

    #[tokio::test]
    async fn a_container_that_starts_late_does_not_connect() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        for (not_after, result) in
            [(Timestamp::MIN, HandshakeResult::NotTried), (Timestamp::MAX, HandshakeResult::Connected)]
        {
            let target = listener.local_addr().unwrap();
            report(Handshake { target, source: None, not_after, result_file: file.path().into() }).await.unwrap();
            let written: Attempt = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
            assert_eq!((written.result, listener.accept().is_ok()), (result, result == HandshakeResult::Connected));
        }
    }
}
