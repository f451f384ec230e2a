//! Just enough gRPC for unary calls to the CRI runtime service.

use std::{io, path::Path};

use http::Request;
use http_body_util::Full;
use hyper::{body::Bytes, client::conn::http2};
use hyper_util::rt::TokioExecutor;
use prost::Message;

use crate::unix_http;

/// A flag for compression, and the message's length.
const FRAME_HEADER: usize = 5;

/// A connection to a runtime. Dropping its last clone closes it.
#[derive(Clone)]
pub struct Channel(http2::SendRequest<Full<Bytes>>);

impl Channel {
    pub async fn open(socket: &Path) -> io::Result<Self> {
        let handshake = async {
            http2::handshake(TokioExecutor::new(), unix_http::connect(socket).await?).await.map_err(io::Error::other)
        };
        let (sender, connection) = unix_http::in_time(handshake).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// gRPC's `NOT_FOUND` and `UNIMPLEMENTED` fail with the error kinds `NotFound` and `Unsupported`.
    pub async fn call<T: Message + Default>(&mut self, method: &str, message: &impl Message) -> io::Result<T> {
        let body = [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat();
        let request = Request::post(format!("http://localhost/runtime.v1.RuntimeService/{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(Full::from(body))
            .map_err(io::Error::other)?;
        let (head, (body, trailers)) = unix_http::in_time(async {
            let (head, body) = self.0.send_request(request).await.map_err(io::Error::other)?.into_parts();
            Ok((head, unix_http::collect(body).await?))
        })
        .await?;
        // A call that fails at once has its status among the headers.
        let field = |name| trailers.get(name).or(head.headers.get(name)).and_then(|value| value.to_str().ok());
        let kind = match (field("grpc-status"), body.get(FRAME_HEADER..)) {
            (Some("0"), Some(answer)) => return T::decode(answer).map_err(io::Error::other),
            (Some("5"), _) => io::ErrorKind::NotFound,
            (Some("12"), _) => io::ErrorKind::Unsupported,
            _ => io::ErrorKind::Other,
        };
        Err(io::Error::new(kind, format!("{method}: {:.200}", field("grpc-message").unwrap_or("not a gRPC answer"))))
    }
}
