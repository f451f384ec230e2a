//! The client whose open connections are in use, and the address that it calls.
//!
//! When packets are dropped, an idle connection looks healthy until a request has timed out on it, and its neighbours
//! are usually dead too. hyper cannot empty its pool, so the whole client is replaced.

use std::{net::SocketAddr, time::Instant};

use kube::{Client, Config};
use tower::BoxError;

pub(crate) type MakeClient = Box<dyn Fn(&Config) -> Result<Client, BoxError> + Send>;

pub(crate) struct Pool {
    config: Config,
    make_client: MakeClient,
    client: Client,
    made_at: Instant,
    is_abandoned: bool,
    /// The API servers behind the configured address, in the order in which they are tried.
    endpoints: Vec<SocketAddr>,
    /// The one that `client` calls, or `None` for the configured address.
    endpoint: Option<SocketAddr>,
}

impl Pool {
    pub fn new(config: Config, client: Client, make_client: MakeClient) -> Self {
        let made_at = Instant::now();
        Self { config, make_client, client, made_at, is_abandoned: false, endpoints: Vec::new(), endpoint: None }
    }

    pub fn has_endpoints(&self) -> bool {
        !self.endpoints.is_empty()
    }

    pub fn set_endpoints(&mut self, mut endpoints: Vec<SocketAddr>) {
        // Clients spread over the servers, as the Service would spread them.
        fastrand::shuffle(&mut endpoints);
        self.endpoints = endpoints;
    }

    /// A request that began before the present client was made says nothing about it.
    pub fn abandon(&mut self, request_began: Instant) {
        self.is_abandoned |= self.made_at <= request_began;
    }

    /// The client for a request that begins at `now`.
    pub fn client(&mut self, now: Instant) -> Result<Client, BoxError> {
        if self.is_abandoned {
            let endpoint = self.next_endpoint();
            let config = endpoint.map_or_else(|| Ok(self.config.clone()), |it| through(&self.config, it))?;
            self.client = (self.make_client)(&config)?;
            if endpoint != self.endpoint {
                tracing::info!(address = %config.cluster_url, "trying another address of the API server");
            }
            self.endpoint = endpoint;
            self.made_at = now;
            self.is_abandoned = false;
        }
        Ok(self.client.clone())
    }

    /// Each endpoint has a turn, and then the configured address has one again.
    fn next_endpoint(&self) -> Option<SocketAddr> {
        let position = self.endpoints.iter().position(|endpoint| Some(*endpoint) == self.endpoint);
        self.endpoints.get(position.map_or(0, |position| position + 1)).copied()
    }
}

/// The certificate is still checked for the configured address, exactly as when the kernel translates that address.
fn through(config: &Config, endpoint: SocketAddr) -> Result<Config, BoxError> {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let mut direct = config.clone();
    direct.tls_server_name.get_or_insert_with(|| host.to_owned());
    direct.cluster_url = format!("https://{endpoint}").parse()?;
    Ok(direct)
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, time::Duration};

    use super::*;

    /// The receiver gets the address and the TLS name of each new client.
    fn pool(endpoints: &[&str]) -> (Pool, mpsc::Receiver<String>) {
        let (made, clients) = mpsc::channel();
        let refuse = async |_| Err::<http::Response<kube::client::Body>, BoxError>("no request is expected".into());
        let client = Client::new(tower::service_fn(refuse), "default");
        let first = client.clone();
        let make_client = move |config: &Config| {
            made.send(format!("{} {:?}", config.cluster_url, config.tls_server_name))?;
            Ok(client.clone())
        };
        let mut pool = Pool::new(Config::new("https://[fd96::1]".parse().unwrap()), first, Box::new(make_client));
        pool.endpoints = endpoints.iter().map(|endpoint| endpoint.parse().unwrap()).collect();
        (pool, clients)
    }

    #[tokio::test]
    async fn endpoints_take_turns_with_the_cluster_ip_and_are_verified_under_its_name() {
        let (mut pool, clients) = pool(&["[fd77::1]:6443", "[fd77::2]:6443"]);
        for _ in 0..3 {
            pool.abandon(Instant::now());
            pool.client(Instant::now()).unwrap();
        }
        let expected = [
            r#"https://[fd77::1]:6443/ Some("fd96::1")"#,
            r#"https://[fd77::2]:6443/ Some("fd96::1")"#,
            "https://[fd96::1]/ None",
        ];
        assert_eq!(Vec::from_iter(clients.try_iter()), expected);
    }

    #[tokio::test]
    async fn requests_that_time_out_together_replace_the_client_once() {
        let (mut pool, clients) = pool(&[]);
        let began = Instant::now();
        for seconds in 1..4 {
            pool.abandon(began);
            pool.client(began + Duration::from_secs(seconds)).unwrap();
        }
        assert_eq!(Vec::from_iter(clients.try_iter()), ["https://[fd96::1]/ None"]);
    }
}
