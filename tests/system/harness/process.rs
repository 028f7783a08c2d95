use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

/// A command that has ended.
#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output =
            command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Returns what it said.
    #[track_caller]
    pub fn fails(self, code: i32, part: &str) -> String {
        assert!(self.code == code && self.stderr.contains(part), "expected {code} and {part:?}: {self:?}");
        self.stderr
    }
}

/// The words of a command line. `~` stands for a space within one, and `''` for an empty one.
pub fn words(line: &str) -> impl Iterator<Item = String> {
    line.split_whitespace().map(|word| word.replace("''", "").replace('~', " "))
}

pub fn signal(pid: u32, name: &str) {
    Run::of(Command::new("bash").arg("-c").arg(format!("kill -s {name} {pid}"))).ok();
}

/// A child that does not outlive the test.
pub struct Owned(pub Child);

impl Owned {
    /// The next line of its standard error with `part` in it. Nothing after that line is consumed.
    #[track_caller]
    pub fn await_line(&mut self, part: &str) -> String {
        let mut lines =
            BufReader::with_capacity(1, self.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        lines.find(|line| line.contains(part)).unwrap_or_else(|| panic!("it ended without saying {part:?}"))
    }
    /// A figure from /proc, such as `Threads`, or `VmHWM` in KiB.
    pub fn usage(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok())
            .unwrap()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
