use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::{Error, Result};

/// Where a sidecar listens.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    Unix(PathBuf),
    /// `HOST:PORT`.
    Tcp(String),
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let path = text
            .strip_prefix("unix://")
            .or(text.strip_prefix("unix:"))
            .or(text.starts_with(['/', '.']).then_some(text));
        let tcp = ["tcp://", "http://", "https://"]
            .iter()
            .find_map(|scheme| text.strip_prefix(scheme))
            .unwrap_or(text);
        match (path, tcp.trim_end_matches('/').rsplit_once(':')) {
            (Some(path), _) if !path.is_empty() => Ok(Self::Unix(path.into())),
            (None, Some((host, port))) if port.parse::<u16>().is_ok() => {
                Ok(Self::Tcp(format!("{}:{port}", if host.is_empty() { "0.0.0.0" } else { host })))
            }
            _ => Err(Error::invalid("an address is unix://PATH or HOST:PORT")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
            Self::Tcp(address) => f.write_str(address),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_as_people_type_them() {
        for (text, expected) in [
            ("unix:///run/a.sock", Some("unix:///run/a.sock")),
            ("unix:/run/a.sock", Some("unix:///run/a.sock")),
            ("./a.sock", Some("unix://./a.sock")),
            ("http://localhost:50051/", Some("localhost:50051")),
            ("[::1]:50051", Some("[::1]:50051")),
            (":50051", Some("0.0.0.0:50051")),
            ("localhost", None),
            ("unix://", None),
        ] {
            assert_eq!(text.parse::<Address>().ok().map(|address| address.to_string()).as_deref(), expected);
        }
    }
}
