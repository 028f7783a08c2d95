//! Drives benches/floor.c, which is also the witness that the others' operations happened.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::harness::{Ceph, Run, scratch, unique};

/// The images `PREFIX-CALLER-N`.
pub struct Batch {
    prefix: String,
    pub callers: usize,
    pub each: usize,
}

impl Batch {
    pub fn new(callers: usize, each: usize) -> Self {
        Self { prefix: unique(), callers, each }
    }

    /// For the floor alone: the one image of exactly this name.
    pub fn named(name: &str) -> Self {
        Self { prefix: format!("={name}"), callers: 1, each: 1 }
    }

    /// The images that the operation `clone` makes of these.
    pub fn of_copies(self) -> Self {
        Self { prefix: format!("copy-{}", self.prefix), ..self }
    }

    pub fn names_of(&self, caller: usize) -> impl Iterator<Item = String> {
        (0..self.each).map(move |n| format!("{}-{caller}-{n}", self.prefix))
    }

    pub fn names(&self) -> Vec<String> {
        (0..self.callers).flat_map(|caller| self.names_of(caller)).collect()
    }
}

pub struct Floor(Child);

impl Floor {
    pub fn start(ceph: &Ceph) -> Self {
        let folder = scratch();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/floor.c");
        let program = folder.path().join("floor");
        Run::of(
            Command::new("cc").args(["-O2", source, "-lrbd", "-lrados", "-lpthread", "-o"]).arg(&program),
        )
        .ok();
        Self(
            Command::new(program)
                .env("CEPH_CONF", &ceph.conf)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    pub fn run(&mut self, operation: &str, Batch { prefix, callers, each }: &Batch, gib: i64) -> Duration {
        writeln!(self.0.stdin.as_mut().unwrap(), "{operation} {prefix} {callers} {each} {}", gib * 1024)
            .unwrap();
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Duration::from_nanos(line.trim().parse().expect("the floor failed"))
    }
}

impl Drop for Floor {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.0.wait();
    }
}
