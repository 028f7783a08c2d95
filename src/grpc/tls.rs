//! Mutual TLS, with certificates that reload when their files change.

use std::error::Error as StdError;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tokio_rustls::server::TlsStream;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use crate::model::{Error, Reason};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub client_ca: PathBuf,
}

type Contents = [Vec<u8>; 3];

impl TlsFiles {
    fn read(&self) -> Result<Contents, String> {
        let read = |path: &PathBuf| {
            std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        Ok([read(&self.certificate)?, read(&self.key)?, read(&self.client_ca)?])
    }
}

/// What the clients may do, by the names in their certificates.
pub struct Clients {
    /// Empty allows every client that the CA signed.
    pub allowed: Vec<String>,
    pub read_only: Vec<String>,
}

impl Clients {
    pub fn refusal(&self, names: &[String]) -> Option<Error> {
        let is_allowed = self.allowed.is_empty() || names.iter().any(|name| self.allowed.contains(name));
        let message =
            || format!("the client certificate's names {names:?} are not among this server's --allow-client");
        (!is_allowed && !self.is_read_only(names)).then(|| Error::new(Reason::ClientNotAllowed, message()))
    }

    /// One such name is enough, whatever the others may do.
    pub fn is_read_only(&self, names: &[String]) -> bool {
        names.iter().any(|name| self.read_only.contains(name))
    }
}

pub struct Tls {
    files: TlsFiles,
    pub(super) clients: Clients,
    current: Mutex<(Contents, TlsAcceptor)>,
}

impl Tls {
    pub fn load(files: TlsFiles, clients: Clients) -> Result<Self, String> {
        let contents = files.read()?;
        let acceptor = acceptor(&contents)?;
        Ok(Self { files, clients, current: Mutex::new((contents, acceptor)) })
    }

    /// Keeps the last good set, since the three files do not change at the same instant.
    pub async fn keep_reloading(&self) {
        let mut last_error = None;
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let error = self.reload().err();
            if error.is_some() && error != last_error {
                tracing::warn!(error, "keeping the previous TLS certificates");
            }
            last_error = error;
        }
    }

    fn reload(&self) -> Result<(), String> {
        let contents = self.files.read()?;
        let mut current = self.current.lock();
        if contents != current.0 {
            let acceptor = acceptor(&contents)?;
            *current = (contents, acceptor);
            tracing::info!("reloaded the TLS certificates");
        }
        Ok(())
    }

    /// The stream, and the names in the client's certificate.
    pub async fn accept(&self, stream: TcpStream) -> io::Result<(TlsStream<TcpStream>, Vec<String>)> {
        let acceptor = self.current.lock().1.clone();
        let stream = acceptor.accept(stream).await?;
        let names =
            stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(names_in).unwrap_or_default();
        Ok((stream, names))
    }
}

fn acceptor([certificate, key, client_ca]: &Contents) -> Result<TlsAcceptor, String> {
    #[expect(
        deprecated,
        reason = "aws-lc, the post-quantum provider, is a large C build that the static shim would carry"
    )]
    let provider = Arc::new(ring::default_provider());
    let verifier = || -> Result<_, Box<dyn StdError>> {
        let mut roots = RootCertStore::empty();
        for root in CertificateDer::pem_slice_iter(client_ca) {
            roots.add(root?)?;
        }
        Ok(WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?)
    };
    let verifier =
        verifier().map_err(|error| format!("--tls-client-ca holds no usable PEM certificate: {error}"))?;
    let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<_, _>>();
    let chain = chain.map_err(|_| "--tls-cert is not in PEM format")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "--tls-key holds no unencrypted PEM key")?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)
        .map_err(|error| format!("--tls-cert and --tls-key are not a pair: {error}"))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    // A resumed session would outlive the client's certificate.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    Ok(Arc::new(config).into())
}

/// DNS names, URIs and common names.
fn names_in(certificate: &CertificateDer) -> Vec<String> {
    let Ok((_, certificate)) = X509Certificate::from_der(certificate) else { return Vec::new() };
    let alternatives = certificate.subject_alternative_name().ok().flatten();
    let alternatives =
        alternatives.iter().flat_map(|names| &names.value.general_names).filter_map(|name| match name {
            GeneralName::DNSName(name) | GeneralName::URI(name) => Some(*name),
            _ => None,
        });
    let common = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    let mut names: Vec<String> = common.chain(alternatives).map(str::to_owned).collect();
    names.dedup();
    names
}
