use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use super::stray_keys::contains_key;
use super::{Error, Result};

pub const MAX_ADDRESSES: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    Ip(IpAddr),
    Name(Box<str>),
}

/// One address of a monitor.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Monitor {
    pub host: Host,
    pub port: Option<u16>,
    /// `v1:`, `v2:`, or empty to let Ceph choose.
    pub protocol: &'static str,
}

impl Monitor {
    pub const DEFAULT_PORTS: [u16; 2] = [3300, 6789];

    /// A monitor listens on both default ports, so those and no port at all mean the same one.
    fn is_same_as(&self, other: &Self) -> bool {
        let port = |monitor: &Self| monitor.port.filter(|port| !Self::DEFAULT_PORTS.contains(port));
        self.host == other.host && port(self) == port(other)
    }

    fn parse(text: &str) -> Option<Self> {
        let protocol = ["v1:", "v2:"].into_iter().find(|prefix| text.starts_with(prefix)).unwrap_or("");
        let text = text.strip_prefix(protocol)?;
        let text = text.strip_prefix("any:").unwrap_or(text);
        let (text, nonce) = text.split_once('/').unwrap_or((text, "0"));
        nonce.parse::<u32>().ok()?;

        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                (host, Some(port.parse().ok().filter(|&port| port != 0)?))
            }
            _ => (text, None),
        };
        let host = match host.strip_prefix('[') {
            Some(rest) => Host::Ip(IpAddr::V6(rest.strip_suffix(']')?.parse().ok()?)),
            None => host.parse().map(Host::Ip).ok().or_else(|| host_name(host))?,
        };
        Some(Self { host, port, protocol })
    }
}

fn host_name(text: &str) -> Option<Host> {
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    // A resolver would read a mistyped 10.0.1 as the address 10.0.0.1.
    let is_numeric = text.chars().all(|c| c.is_ascii_digit() || c == '.');
    let labels_fit = text.strip_suffix('.').unwrap_or(text).split('.').all(is_label);
    (labels_fit && !is_numeric && text.len() <= 254).then(|| Host::Name(text.to_ascii_lowercase().into()))
}

impl fmt::Display for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Ip(IpAddr::V6(ip)) => write!(f, "{}[{ip}]", self.protocol)?,
            Host::Ip(ip) => write!(f, "{}{ip}", self.protocol)?,
            Host::Name(name) => write!(f, "{}{name}", self.protocol)?,
        }
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

/// A non-empty set of monitor addresses. Order and repeats do not matter.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Monitors(Vec<Monitor>);

impl Monitors {
    pub fn new(mut monitors: Vec<Monitor>) -> Result<Self> {
        monitors.sort();
        monitors.dedup();
        match monitors.len() {
            // Given none, librados would ask DNS for some other cluster.
            0 => Err(Error::invalid("no monitor is given")),
            1..=MAX_ADDRESSES => Ok(Self(monitors)),
            count => Err(Error::invalid(format!("{count} monitor addresses; the limit is {MAX_ADDRESSES}"))),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Monitor> {
        self.0.iter()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.iter().any(|ours| other.iter().any(|theirs| ours.is_same_as(theirs)))
    }
}

impl FromStr for Monitors {
    type Err = Error;

    /// The `[v2:…,v1:…]` groups are flattened: a client only needs somewhere to start.
    fn from_str(list: &str) -> Result<Self> {
        // Monitors go into messages and to the resolver, and a key may even pass for a host name.
        if contains_key(list) {
            return Err(Error::invalid("this contains a key; give only the monitors' addresses here"));
        }
        if list.matches('[').count() != list.matches(']').count() {
            return Err(Error::invalid("the brackets in the monitor list do not pair up"));
        }
        let items = list.split(|c: char| c == ',' || c == ';' || c.is_whitespace());
        let monitors =
            (1..).zip(items.filter(|item| !matches!(*item, "" | "[" | "]"))).map(|(position, item)| {
                let opened = item.strip_prefix('[').unwrap_or(item);
                let spellings = [
                    item,
                    opened,
                    item.strip_suffix(']').unwrap_or(item),
                    opened.strip_suffix(']').unwrap_or(opened),
                ];
                spellings.into_iter().find_map(Monitor::parse).ok_or_else(|| {
                    // Not quoted if it may be a damaged key.
                    let shown =
                        if item.starts_with(['A', 'Q']) { position.to_string() } else { format!("{item:?}") };
                    Error::invalid(format!(
                        "monitor {shown} is not HOST, HOST:PORT, [IPV6]:PORT or [v2:…,v1:…]"
                    ))
                })
            });
        Self::new(monitors.collect::<Result<_>>()?)
    }
}

impl fmt::Display for Monitors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(Monitor::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(list: &str) -> Monitors {
        list.parse().unwrap_or_else(|error| panic!("{list}: {error}"))
    }

    #[test]
    fn every_spelling_that_ceph_takes() {
        for (list, canonical) in [
            ("10.0.0.2, 10.0.0.1:6789,", "10.0.0.1:6789,10.0.0.2"),
            ("Mon-A.ceph.svc;mon-b:3300\n", "mon-a.ceph.svc,mon-b:3300"),
            ("[v2:10.0.0.1:3300/0,v1:10.0.0.1:6789/0]", "v2:10.0.0.1:3300,v1:10.0.0.1:6789"),
            ("[v2:a:3300, v1:a:6789] [v2:b:3300]", "v2:a:3300,v1:a:6789,v2:b:3300"),
            ("::1 [::1] fd00::1:6789", "[::1],[fd00::1:6789]"),
            ("[::1]:6789,v2:[0::1]:3300", "v2:[::1]:3300,[::1]:6789"),
            ("[v2:[::1]:3300,v1:[::1]]", "v1:[::1],v2:[::1]:3300"),
            ("[[::1]:3300,[::2]]", "[::1]:3300,[::2]"),
            ("any:10.0.0.1:6789/0", "10.0.0.1:6789"),
        ] {
            assert_eq!(parse(list).to_string(), canonical);
        }
        for list in
            ["", " , ", "a:", "a:0", "a:70000", "[v2:a", "10.0.1", "10.0.0.256", "http://a", "a\0", "a/b"]
        {
            assert!(list.parse::<Monitors>().is_err(), "{list:?}");
        }
    }

    #[test]
    fn overlap_ignores_spelling() {
        for (a, b, shared) in [
            ("10.0.0.1", "10.0.0.9,10.0.0.1:6789", true),
            ("10.0.0.1:6789", "v2:10.0.0.1:3300", true),
            ("[::1]:16000", "v1:[0:0::1]:16000/0", true),
            ("10.0.0.1", "10.0.0.1:16000", false),
            ("10.0.0.1", "10.0.0.11", false),
        ] {
            assert_eq!(parse(a).overlaps(&parse(b)), shared, "{a} and {b}");
        }
    }

    #[test]
    fn order_and_separators_never_matter_and_noise_never_panics() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut items =
            ["10.0.0.1", "a.b:1", "[v2:c:3300,v1:c:6789/0]", "::1", "v1:[fd00::2]:7", "[v2:[::3]]"];
        let expected = parse(&items.join(","));
        for _ in 0..2000 {
            rng.shuffle(&mut items);
            let mut list =
                items.map(|item| item.to_owned() + rng.choice([",", ", ", " ", ";", "\t"]).unwrap()).concat();
            assert_eq!(parse(&list), expected);
            list.insert(rng.usize(..list.len()), rng.choice("[]:,/é0v".chars().collect::<Vec<_>>()).unwrap());
            if let Ok(monitors) = list.parse::<Monitors>() {
                assert_eq!(parse(&monitors.to_string()), monitors, "{list}");
            }
        }
    }
}
