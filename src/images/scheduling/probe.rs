//! Finds out which monitor addresses answer, and in which protocol.
//!
//! librados reports a refused key only once every address has refused it. Given one that is dead, or
//! a port whose protocol it has to guess, it would time out and call a wrong key a dead cluster.

use std::io;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use crate::model::{Host, Monitor, Monitors};

/// Once one address has answered, how long the others have.
const STRAGGLER_TIME: Duration = Duration::from_millis(500);

pub struct Answering {
    pub monitors: Monitors,
    /// How long the slowest of them took, which shows how far away they are.
    pub greeting_time: Duration,
}

/// Takes resolved addresses. The error is why the last one did not answer.
pub async fn answering(
    addresses: impl Iterator<Item = Monitor>,
    patience: Duration,
) -> io::Result<Answering> {
    let with_ports = addresses.flat_map(|monitor| {
        let ports = monitor.port.map_or_else(|| Monitor::DEFAULT_PORTS.to_vec(), |port| vec![port]);
        ports.into_iter().map(move |port| (monitor.host.clone(), port))
    });
    let mut probes: FuturesUnordered<_> = with_ports.map(|(host, port)| greet(host, port)).collect();
    let mut found = Vec::new();
    let mut failure = io::Error::other("the names do not resolve");
    let started = Instant::now();
    let mut greeting_time = Duration::ZERO;
    let mut deadline = started + patience;
    let failure = loop {
        match timeout_at(deadline, probes.next()).await {
            Ok(Some(Ok(monitor))) => {
                found.push(monitor);
                greeting_time = started.elapsed();
                deadline = deadline.min(Instant::now() + STRAGGLER_TIME);
            }
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => break failure,
            Err(_) => break io::ErrorKind::TimedOut.into(),
        }
    };
    Ok(Answering { monitors: Monitors::new(found).map_err(|_| failure)?, greeting_time })
}

/// A Ceph daemon speaks first, with a banner.
async fn greet(host: Host, port: u16) -> io::Result<Monitor> {
    let Host::Ip(ip) = host else { return Err(io::ErrorKind::InvalidInput.into()) };
    let mut banner = [0; 7];
    TcpStream::connect((ip, port)).await?.read_exact(&mut banner).await?;
    let protocol = match &banner {
        b"ceph v0" => "v1:",
        b"ceph v2" => "v2:",
        _ => return Err(io::Error::other("what listens there is not Ceph")),
    };
    Ok(Monitor { host, port: Some(port), protocol })
}
