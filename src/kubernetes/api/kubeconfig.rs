//! Reads a kubeconfig as kubectl does, where kube alone would differ.

use std::net::IpAddr;
use std::path::PathBuf;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::error::with_tls_advice;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ConfigError {
    #[error("no kubeconfig, and this is no pod with a service account; set --kubeconfig")]
    Missing,
    #[error("cannot use the kubeconfig: {0}")]
    Unusable(String),
}

/// The files that a configuration came from, and what they held.
pub type Sources = Vec<(PathBuf, Option<Vec<u8>>)>;

pub async fn read(path: Option<PathBuf>, context: Option<String>) -> Result<(Config, Sources), ConfigError> {
    let from_variable = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let named: Vec<PathBuf> = path
        .map(|path| vec![path])
        .or(from_variable.map(|list| std::env::split_paths(&list).collect()))
        .unwrap_or_default();
    let home = std::env::home_dir()
        .map(|home| home.join(".kube/config"))
        .filter(|path| named.is_empty() && path.exists());
    let mut sources: Sources = named.into_iter().chain(home).map(source).collect();

    // A kubeconfig that is named but broken must not fall back on the pod's service account.
    if sources.is_empty() && context.is_none() {
        return Ok((Config::incluster().map_err(|_| ConfigError::Missing)?, sources));
    }
    // As for kubectl, some of the files in the list may be missing.
    let present = sources.iter().filter(|(_, contents)| contents.is_some() || sources.len() == 1);
    let merged = present
        .map(|(path, _)| Kubeconfig::read_from(path))
        .try_fold(Kubeconfig::default(), |all, next| all.merge(next?))
        .map_err(unusable)?;
    let own_proxy = own_proxy(&merged, context.as_deref());
    let chosen = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(merged, &chosen).await.map_err(unusable)?;

    let from_variables = config.proxy_url.take().filter(|_| takes_proxy_from_variables(&config.cluster_url));
    config.proxy_url = own_proxy.or(from_variables.map(|url| url.to_string())).map(proxy_url).transpose()?;
    let user = &mut config.auth_info;
    let files = [&user.client_certificate, &user.client_key, &user.token_file];
    sources.extend(files.into_iter().flatten().map(|path| source(path.into())));
    // kube would send the file's last newline as part of the token.
    if let Some(path) = user.token_file.take() {
        match std::fs::read_to_string(&path) {
            Ok(token) => user.token = Some(token.trim().into()),
            Err(_) if user.token.is_some() => {}
            Err(error) => return Err(unusable(format!("its tokenFile {path}: {error}"))),
        }
    }
    Ok((config, sources))
}

fn source(path: PathBuf) -> (PathBuf, Option<Vec<u8>>) {
    (path.clone(), std::fs::read(path).ok())
}

/// The cluster's `proxy-url`, which NO_PROXY does not cancel.
fn own_proxy(kubeconfig: &Kubeconfig, context: Option<&str>) -> Option<String> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let name = &kubeconfig.contexts.iter().find(|context| context.name == name)?.context.as_ref()?.cluster;
    let cluster = kubeconfig.clusters.iter().find(|cluster| cluster.name == *name)?.cluster.as_ref()?;
    cluster.proxy_url.clone().filter(|url| !url.is_empty())
}

/// To kubectl a name in NO_PROXY covers the names below it too, and loopback needs no entry.
fn takes_proxy_from_variables(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback =
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    !is_loopback && Matcher::from_env().intercept(server).is_some()
}

fn proxy_url(text: String) -> Result<Uri, ConfigError> {
    let url = if text.contains("://") { text } else { format!("http://{text}") };
    let is_known = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    // It is not quoted, since it may hold a password.
    url.parse().ok().filter(is_known).ok_or_else(|| unusable("its proxy is not an http, https or socks5 URL"))
}

/// The proxy exceptions without the empty entries that `NO_PROXY=$NO_PROXY,more` leaves. kube reads the
/// variables itself, and refuses those.
pub fn tidy_proxy_variables() -> Vec<(&'static str, String)> {
    let tidy = |list: String| Vec::from_iter(list.split([',', ' ']).filter(|it| !it.is_empty())).join(",");
    let names = ["NO_PROXY", "no_proxy"].into_iter();
    names.filter_map(|name| Some((name, tidy(std::env::var(name).ok()?)))).collect()
}

/// The YAML parser goes on to quote the file, tokens and all.
pub fn unusable(error: impl ToString) -> ConfigError {
    ConfigError::Unusable(with_tls_advice(error.to_string().lines().next().unwrap_or_default()))
}
