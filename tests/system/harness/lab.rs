use std::net::{TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::process::{Run, words};

/// One state folder of tests/lab/lab.
pub struct Lab {
    pub state: PathBuf,
    pub port: u16,
    settings: Vec<(String, String)>,
    is_private: bool,
}

pub fn from_dev(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set; run the system tests with ./dev test"))
}

/// A folder that goes with the shared lab at the latest.
pub fn scratch() -> TempDir {
    let labs = Path::new(&from_dev("LAB_STATE")).join("labs");
    std::fs::create_dir_all(&labs).unwrap();
    tempfile::tempdir_in(labs).unwrap()
}

/// The first of ten free ports, below those that the system hands out. No other test or run is given them before this
/// process ends: the first is reserved by its UDP namesake, which only one socket can have.
pub fn closed_port() -> u16 {
    let reserve = |first: u16| {
        let reservation = UdpSocket::bind(("127.0.0.1", first)).ok()?;
        let is_free = (first..first + 10).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        std::mem::forget(reservation);
        is_free.then_some(first)
    };
    (20_000..30_000).step_by(10).find_map(reserve).expect("no free ports between 20000 and 30000")
}

impl Lab {
    pub fn shared() -> Self {
        Self {
            state: from_dev("LAB_STATE").into(),
            port: from_dev("LAB_PORT").parse().unwrap(),
            settings: Vec::new(),
            is_private: false,
        }
    }

    /// `settings` are the script's variables, like `LAB_MONITORS=3`.
    pub fn private(settings: &str) -> Self {
        let settings: Vec<(String, String)> = words(settings)
            .map(|word| word.split_once('=').map(|(a, b)| (a.into(), b.into())).unwrap())
            .collect();
        let port = settings
            .iter()
            .find(|(name, _)| name == "LAB_PORT")
            .map_or_else(closed_port, |(_, port)| port.parse().unwrap());
        Self { state: scratch().keep(), port, settings, is_private: true }
    }

    #[track_caller]
    pub fn run(&self, line: &str) {
        assert!(self.is_private, "only a private lab may be changed");
        self.script(line).ok();
    }

    fn script(&self, line: &str) -> Run {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab"));
        script
            .env("LAB_STATE", &self.state)
            .env("LAB_PORT", self.port.to_string())
            .envs(self.settings.clone());
        Run::of(script.args(words(line)))
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if self.is_private {
            if std::thread::panicking() {
                eprintln!("{}", self.script("logs").stdout);
            }
            self.script("down");
        }
    }
}
