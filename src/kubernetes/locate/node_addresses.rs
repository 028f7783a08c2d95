//! The monitors as a new in-tree PV names them.

use std::net::IpAddr;

use crate::images::resolve;
use crate::model::{Host, Monitor, Monitors};

/// Nodes cannot resolve names in cluster DNS, so a PV gets the addresses. As in the old provisioner,
/// a name with no IPv4 address stays. The kernel takes no `v2:` entries, so those go if others remain.
pub async fn addresses_for_nodes(monitors: &Monitors) -> Vec<String> {
    let has_others = monitors.iter().any(|monitor| monitor.protocol != "v2:");
    let mut addresses = Vec::new();
    for monitor in monitors.iter().filter(|monitor| monitor.protocol != "v2:" || !has_others) {
        let name = Monitor { protocol: "", ..monitor.clone() };
        let asked = name.clone();
        let mut found = tokio::task::spawn_blocking(move || resolve(&asked)).await.unwrap_or_default();
        found.retain(|address| matches!(address.host, Host::Ip(IpAddr::V4(_))));
        addresses.extend(if found.is_empty() { vec![name] } else { found }.iter().map(Monitor::to_string));
    }
    addresses.dedup();
    addresses
}
