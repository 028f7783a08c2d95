use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use super::process::{Owned, Run};
use super::{Ceph, Sidecar, scratch};

/// The client in outsider.c, which lists its commands, connected to one namespace.
pub struct Outsider {
    process: Owned,
    answers: BufReader<ChildStdout>,
}

/// A trash entry as Ceph stores it.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub name: String,
    /// Whether `rbd_remove` made it.
    pub is_removal: bool,
    /// Whether no move, restore or removal is under way or was interrupted.
    pub is_settled: bool,
}

/// The directory's names and the trash's entries, both by image id.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Records {
    pub listed: BTreeMap<String, String>,
    pub trash: BTreeMap<String, Entry>,
}

impl Outsider {
    /// `pool` is `POOL/NAMESPACE`.
    pub fn start(ceph: &Ceph, pool: &str) -> Self {
        let folder = scratch();
        std::fs::write(folder.path().join("outsider.c"), include_str!("outsider.c")).unwrap();
        let flags = ["-Wall", "-Wextra", "-Werror", "-o", "outsider", "outsider.c", "-lrbd", "-lrados"];
        Run::of(Command::new("cc").args(flags).current_dir(&folder)).ok();

        let mut command = Command::new(folder.path().join("outsider"));
        command.arg(&ceph.conf).args(pool.split('/')).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Owned(command.spawn().unwrap());
        let mut outsider = Self { answers: BufReader::new(process.0.stdout.take().unwrap()), process };
        outsider.records();
        outsider
    }

    /// The values, or an errno.
    pub fn attempt(&mut self, command: impl AsRef<str>) -> Result<Vec<String>, i32> {
        let line = format!("{}\n", command.as_ref());
        self.process.0.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        let mut words = answer.split_whitespace().map(String::from);
        match words.next().unwrap_or_else(|| panic!("the outsider died at {line}")).parse().unwrap() {
            0 => Ok(words.collect()),
            errno => Err(errno),
        }
    }

    #[track_caller]
    pub fn run(&mut self, command: impl AsRef<str>) -> Vec<String> {
        self.attempt(&command).unwrap_or_else(|errno| panic!("{}: errno {errno}", command.as_ref()))
    }

    /// Ends the leases and watches of a sidecar that was killed.
    pub fn forget(&mut self, dead: &Sidecar) {
        for line in dead.log().lines().filter(|line| line.contains("connected to Ceph")) {
            self.run(format!("forget client.{}", line.rsplit_once("client=").unwrap().1));
        }
    }

    /// The trash is read first, so an image that is being restored shows in at least one of the two.
    pub fn records(&mut self) -> Records {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        // Six bytes of framing, the source, the name after its length, two times of eight bytes, the state.
        let entry = |bytes: Vec<u8>| Entry {
            name: text(&bytes[11..bytes.len() - 17]),
            is_removal: bytes[6] == 3,
            is_settled: bytes.last() == Some(&0),
        };
        let trash = self.map("rbd_trash").map(|(id, bytes)| (id, entry(bytes))).collect();
        let listed = self.map("rbd_directory").map(|(id, bytes)| (id, text(&bytes[4..]))).collect();
        Records { listed, trash }
    }

    fn map(&mut self, object: &str) -> impl Iterator<Item = (String, Vec<u8>)> + use<> {
        self.run(format!("map {object}")).into_iter().map(|pair| {
            let (id, hex) = pair.split_once('=').unwrap();
            let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
            (id.to_owned(), bytes.collect())
        })
    }

    /// The id of the image that this name opens.
    pub fn id_behind(&mut self, name: &str) -> Option<String> {
        self.attempt(format!("id-behind {name}")).ok()?.pop()
    }

    /// The image's size and the number last written to it, if it has a header.
    pub fn contents(&mut self, id: &str) -> Option<(i64, u64)> {
        match self.attempt(format!("contents {id}")) {
            Ok(values) => Some((values[0].parse().unwrap(), values[1].parse().unwrap())),
            Err(libc::ENOENT) => None,
            Err(errno) => panic!("reading {id}: errno {errno}"),
        }
    }
}
