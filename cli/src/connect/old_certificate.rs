//! Logs in with an X.509 version 1 client certificate, as MicroK8s issues.
//!
//! rustls parses our own certificate only to check that the key belongs to it, and cannot parse version 1. This client
//! leaves that check to the server. The server's certificate is verified as always.

use std::{error::Error, sync::Arc};

use anyhow::{Context, Result, ensure};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::rt::TokioExecutor;
use kube::{Client, Config, client::ConfigExt};
use rustls::{
    crypto::ring::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;
use tower::{BoxError, ServiceBuilder};

pub(super) fn is_cause_of(error: &kube::Error) -> bool {
    // rustls passes this cause on with no type of its own.
    std::iter::successors(error.source(), |&error| error.source())
        .any(|cause| cause.to_string().contains("UnsupportedCertVersion"))
}

pub(super) fn client(config: &Config) -> Result<Client> {
    ensure!(
        config.proxy_url.is_none() && config.auth_info.exec.is_none(),
        "the client certificate is of X.509 version 1, which portdrift cannot use through a proxy or from a login \
         plugin; add the server to NO_PROXY, or use a token or a version 3 certificate"
    );
    let mut config = config.clone();
    let user = &mut config.auth_info;
    let chain = pem(user.client_certificate_data.take().as_deref(), user.client_certificate.take())?;
    let key = pem(user.client_key_data.take().as_ref().map(ExposeSecret::expose_secret), user.client_key.take())?;
    let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?;
    let key = any_supported_type(&PrivateKeyDer::from_pem_slice(&key)?)?;

    let mut tls = config.rustls_client_config()?;
    tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
    let mut connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(
            hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector.enable_http1().build()),
        );
    Ok(Client::new(service, config.default_namespace))
}

fn pem(base64: Option<&str>, path: Option<String>) -> Result<Vec<u8>> {
    match base64 {
        Some(text) => Ok(data_encoding::BASE64_MIME.decode(text.as_bytes())?),
        None => Ok(std::fs::read(path.context("the client certificate or its key is missing")?)?),
    }
}
