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
        let request = Request::post(format!("http://localhost/runtime.v1.RuntimeService/{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(Full::from(encode_frame(message)))
            .map_err(io::Error::other)?;
        let (head, (body, trailers)) = unix_http::in_time(async {
            let (head, body) = self.0.send_request(request).await.map_err(io::Error::other)?.into_parts();
            Ok((head, unix_http::collect(body).await?))
        })
        .await?;
        // A call that fails at once has its status among the headers.
        let field = |name| trailers.get(name).or(head.headers.get(name)).and_then(|value| value.to_str().ok());
        let kind = match field("grpc-status") {
            Some("0") => return decode_frame(&body),
            Some("5") => io::ErrorKind::NotFound,
            Some("12") => io::ErrorKind::Unsupported,
            _ => io::ErrorKind::Other,
        };
        Err(io::Error::new(kind, format!("{method}: {:.200}", field("grpc-message").unwrap_or("not a gRPC answer"))))
    }
}

pub fn encode_frame(message: &impl Message) -> Vec<u8> {
    [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat()
}

/// A list that is cut between two entries is still a valid message, so the length in the header must be right.
pub fn decode_frame<T: Message + Default>(frame: &[u8]) -> io::Result<T> {
    match frame.split_first_chunk::<FRAME_HEADER>() {
        Some((&[0, a, b, c, d], message)) if u32::from_be_bytes([a, b, c, d]) as usize == message.len() => {
            T::decode(message).map_err(io::Error::other)
        }
        _ => Err(io::Error::other("the answer is not one whole, uncompressed gRPC message")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::messages::{ListPodSandboxResponse, PodSandbox};

    #[test]
    fn a_list_that_is_cut_short_is_not_taken_for_a_shorter_one() {
        let frame = encode_frame(&ListPodSandboxResponse { items: vec![PodSandbox::default(), PodSandbox::default()] });
        assert_eq!(decode_frame::<ListPodSandboxResponse>(&frame).unwrap().items.len(), 2);
        assert!((0..frame.len()).all(|length| decode_frame::<ListPodSandboxResponse>(&frame[..length]).is_err()));
    }
}
