//! Reads kubelet's figures for all claims from Prometheus, in six queries.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use http_body_util::{BodyExt, Limited};
use kube::{Client, Config};
use tokio::time::{Instant, timeout};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use super::ByClaim;
use super::series::{Figure, SeriesSet};
use crate::client::root_cause;
use crate::kubernetes::api::{Reader, Selection, Update};
use crate::kubernetes::objects::Node;

const QUERY_TIME: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 48 << 20;
/// The nodes are listed again for a name that is new, but not more often than this.
const NODES_KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct PrometheusOptions {
    pub url: Uri,
    pub ca: Option<PathBuf>,
    /// It is read again for each query.
    pub token_file: Option<PathBuf>,
    /// Those that tell this cluster's series from any other's.
    pub labels: Vec<(String, String)>,
}

#[derive(Clone)]
pub struct Prometheus {
    client: Client,
    url: Uri,
    token_file: Option<PathBuf>,
    /// Empty, or like `{cluster="a"}`.
    matchers: String,
    nodes: HashSet<Arc<str>>,
    nodes_listed: Option<Instant>,
}

impl Prometheus {
    /// Takes no request. The error is a mistake in the options.
    pub fn new(PrometheusOptions { url, ca, token_file, labels }: PrometheusOptions) -> Result<Self, String> {
        let mut config = Config::new(url.clone());
        if url.scheme_str() != Some("https") {
            if token_file.is_some() || ca.is_some() {
                return Err("a token or a CA needs an address of Prometheus that begins with https://".into());
            }
            // The image has no certificates of the system's.
            config.root_cert = Some(Vec::new());
        }
        if let Some(path) = ca {
            let read = CertificateDer::pem_file_iter(&path)
                .and_then(|all| all.map(|one| Ok(one?.to_vec())).collect());
            config.root_cert =
                Some(read.map_err(|error| format!("cannot read the CA in {}: {error}", path.display()))?);
        }

        config.default_retry = false;
        let client = Client::try_from(config)
            .map_err(|error| format!("cannot use Prometheus at {url}: {}", root_cause(&error)))?;
        let matchers =
            Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={}", serde_json::json!(value))));
        let matchers = if labels.is_empty() { String::new() } else { format!("{{{}}}", matchers.join(",")) };
        Ok(Self { client, url, token_file, matchers, nodes: HashSet::new(), nodes_listed: None })
    }

    /// A claim whose figures are old, incomplete or contradictory is left out.
    pub async fn read(&mut self, reader: &Reader) -> Result<ByClaim, String> {
        let mut series = SeriesSet::default();
        for figure in Figure::IN_ORDER {
            let answer = self.ask(&figure.query(&self.matchers), series.time()).await;
            answer
                .and_then(|json| series.add(figure, &json))
                .map_err(|why| format!("Prometheus at {}: {why}", self.url))?;
        }
        if self.matchers.is_empty() {
            let may_list = self.nodes_listed.is_none_or(|time| time.elapsed() > NODES_KEPT_FOR);
            if may_list && series.nodes().any(|node| !self.nodes.contains(node)) {
                let mut nodes = HashSet::new();
                let note = |update| {
                    if let Update::<Node>::Listed(node) = update {
                        nodes.insert(node.key);
                    }
                };
                reader.list(&Selection::default(), note).await.map_err(|error| error.to_string())?;
                (self.nodes, self.nodes_listed) = (nodes, Some(Instant::now()));
            }
            series.keep_nodes(|node| self.nodes.contains(node));
        }
        series.by_claim()
    }

    async fn ask(&self, query: &str, time: Option<f64>) -> Result<bytes::Bytes, String> {
        let pairs =
            [("query", query.to_owned())].into_iter().chain(time.map(|time| ("time", time.to_string())));
        let path = format!(
            "/api/v1/query?{}",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
        );
        let exchange = async {
            let mut request = http::Request::get(path);
            if let Some(file) = &self.token_file {
                // The client's own reader keeps the line break with which most files end.
                let token = std::fs::read_to_string(file)
                    .map_err(|error| format!("cannot read the token: {error}"))?;
                request = request.header(http::header::AUTHORIZATION, format!("Bearer {}", token.trim()));
            }
            let (head, body) = self.client.send(request.body(Vec::new().into())?).await?.into_parts();
            if !head.status.is_success() {
                return Err(format!("it answers {}", head.status).into());
            }
            Ok::<_, tower::BoxError>(Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes())
        };
        timeout(QUERY_TIME, exchange)
            .await
            .map_err(|_| format!("no answer within {QUERY_TIME:?}"))?
            .map_err(|error| root_cause(&*error))
    }
}
