use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rbd_sidecar::v1;
use serde_json::Value;

use super::lab::Lab;
use super::process::{Owned, Run, words};
use super::{unique, wait_until};

/// A cluster, seen through Ceph's own commands: the independent witness.
pub struct Ceph {
    pub lab: Lab,
    pub conf: String,
    /// Of the user `kube`.
    pub key: String,
    /// On 127.0.0.1, unless the lab was given another address.
    pub monitor: String,
}

impl Ceph {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Ceph> = LazyLock::new(|| Ceph::of(Lab::shared()));
        &SHARED
    }

    pub fn private(settings: &str) -> Self {
        let lab = Lab::private(settings);
        lab.run("ceph-up");
        Self::of(lab)
    }

    fn of(lab: Lab) -> Self {
        let key = std::fs::read_to_string(lab.state.join("ceph/kube.key")).unwrap().trim().to_owned();
        Self {
            conf: format!("{}/ceph/ceph.conf", lab.state.display()),
            key,
            monitor: format!("127.0.0.1:{}", lab.port),
            lab,
        }
    }

    pub fn cluster(&self) -> v1::Cluster {
        v1::Cluster { monitors: vec![self.monitor.clone()], user: "kube".into(), key: self.key.clone() }
    }

    /// `rbd`, `rados` or `ceph`, as the administrator.
    pub fn command(&self, line: impl AsRef<str>) -> Command {
        let mut words = words(line.as_ref());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env("CEPH_CONF", &self.conf);
        command
    }

    pub fn attempt(&self, line: impl AsRef<str>) -> Run {
        Run::of(&mut self.command(line))
    }

    #[track_caller]
    pub fn run(&self, line: impl AsRef<str>) -> String {
        self.attempt(line).ok()
    }

    /// A new 1 GiB image in the pool `kube`; returns `kube/NAME`.
    pub fn image(&self, features: &str) -> String {
        let image = format!("kube/{}", unique());
        self.run(format!("rbd create {image} --size 1G --image-feature {features}"));
        image
    }

    /// A new RADOS namespace, for a test that counts images or objects; returns `kube/NAME`.
    pub fn namespace(&self) -> String {
        let pool = format!("kube/{}", unique());
        self.run(format!("rbd namespace create {pool}"));
        pool
    }

    /// The server's flags for a user who is confined to `POOL/NAMESPACE`.
    pub fn user_of(&self, pool: &str) -> String {
        let (pool, name) = pool.split_once('/').unwrap();
        let keyring = self.lab.state.join(format!("ceph/{name}.keyring")).display().to_string();
        let caps = format!("mon profile~rbd osd profile~rbd~pool={pool}~namespace={name}");
        self.run(format!("ceph auth get-or-create client.{name} {caps} -o {keyring}"));
        format!("--ceph-user {name} --key-file {keyring}")
    }

    /// The objects in `POOL/NAMESPACE` that belong to an image or a lease.
    pub fn objects(&self, pool: &str) -> Vec<String> {
        let (pool, namespace) = pool.split_once('/').unwrap();
        let all = self.run(format!("rados -p {pool} -N {namespace} ls"));
        all.lines()
            .filter(|name| !["rbd_directory", "rbd_info", "rbd_trash"].contains(name))
            .map(String::from)
            .collect()
    }

    #[track_caller]
    pub fn info(&self, image: &str) -> Value {
        self.attempt(format!("rbd info {image} --format json")).json()
    }

    #[track_caller]
    pub fn size(&self, image: &str) -> i64 {
        self.info(image)["size"].as_i64().unwrap()
    }

    #[track_caller]
    pub fn exists(&self, image: &str) -> bool {
        let run = self.attempt(format!("rbd info {image}"));
        assert!([0, 2].contains(&run.code), "{run:?}");
        run.code == 0
    }

    /// The `rados` command for the image's header, with `#` for the verb.
    pub fn header(&self, image: &str) -> String {
        let v1::ImageRef { pool, namespace, .. } = super::reference(image).unwrap();
        format!("rados -p {pool} -N {namespace}'' # rbd_header.{}", self.info(image)["id"].as_str().unwrap())
    }

    /// Writes the record that ceph-csi has of an image in the pool `kube`, and returns its object.
    pub fn add_to_journal(&self, image: &str, volume: &str) -> String {
        let object = format!("csi.volume.{}", &image[image.len() - 36..]);
        let id = self.info(image)["id"].clone();
        for (key, value) in
            [("volname", volume), ("imagename", &image["kube/".len()..]), ("imageid", id.as_str().unwrap())]
        {
            self.run(format!("rados -p kube setomapval {object} csi.{key} {value}"));
        }
        object
    }

    /// Sorted names.
    pub fn trash(&self, pool: &str) -> Vec<String> {
        let mut names: Vec<_> = self
            .run(format!("rbd trash ls --all {pool}"))
            .lines()
            .map(|line| line.split_once(' ').unwrap().1.to_owned())
            .collect();
        names.sort();
        names
    }

    /// A client that has the image open, as a node would.
    pub fn open(&self, image: &str) -> Writer {
        let mut command = self.command(format!("rbd import-diff --no-progress --rbd-cache=false - {image}"));
        let mut writer =
            Writer { process: Owned(command.stdin(Stdio::piped()).spawn().unwrap()), written: Vec::new() };
        writer.send(b"rbd diff v1\n");
        wait_until("the writer's watch", || self.run(format!("rbd status {image}")).contains("watcher="));
        writer
    }

    /// Writes random data at the start of the image, and returns it.
    pub fn fill(&self, image: &str) -> Vec<u8> {
        let mut writer = self.open(image);
        writer.write();
        writer.close()
    }

    /// Gives the image a small ext4, and returns its bytes.
    pub fn format(&self, image: &str) -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        Run::of(Command::new("/sbin/mkfs.ext4").args(["-qF"]).arg(file.path()).arg("2M")).ok();
        let mut writer = self.open(image);
        writer.append(std::fs::read(&file).unwrap());
        writer.close()
    }

    /// Until the monitors know the room in the pools.
    pub fn start_manager(&self, modules: &str) {
        self.lab.run(&format!("manager-up {modules}"));
        wait_until("the manager's figures", || {
            self.attempt("ceph df -f json").json()["pools"][0]["stats"]["max_avail"].as_u64() > Some(0)
        });
    }

    /// Names, from the oldest, with those that Ceph only keeps for clones.
    pub fn snapshots(&self, image: &str) -> Vec<String> {
        let all = self.attempt(format!("rbd snap ls --all {image} --format json")).json();
        all.as_array().unwrap().iter().map(|snapshot| snapshot["name"].as_str().unwrap().into()).collect()
    }

    /// Writes over this many MiB from the start of the image.
    pub fn scribble(&self, image: &str, mib: i64) {
        self.run(format!("rbd bench {image} --io-type write --io-size 1M --io-total {mib}M --io-threads 1"));
    }

    /// The sum of the rows of `rbd du`: the image's and its snapshots'.
    pub fn allocated(&self, image: &str) -> i64 {
        let report = self.attempt(format!("rbd du {image} --format json")).json();
        report["images"].as_array().unwrap().iter().map(|row| row["used_size"].as_i64().unwrap()).sum()
    }

    /// All its bytes.
    pub fn export(&self, image: &str) -> Vec<u8> {
        let output = self.command(format!("rbd export --no-progress {image} -")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// A new image of random data; returns its name and its data.
    pub fn import(&self, pool: &str, mib: i64, features: &str) -> (String, Vec<u8>) {
        let image = format!("{pool}/{}", unique());
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut data = vec![0; usize::try_from(mib * super::MIB).unwrap()];
        fastrand::fill(&mut data);
        std::fs::write(&file, &data).unwrap();
        self.run(format!(
            "rbd import --no-progress {} {image} --image-feature {features}",
            file.path().display()
        ));
        (image, data)
    }

    #[track_caller]
    pub fn assert_holds(&self, image: &str, data: &[u8]) {
        let mut export = Owned(
            self.command(format!("rbd export --no-progress {image} -"))
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let mut found = vec![0; data.len()];
        std::io::Read::read_exact(export.0.stdout.as_mut().unwrap(), &mut found).unwrap();
        assert!(!data.is_empty() && found == data, "the data of {image} has changed");
    }
}

/// `rbd import-diff`, which writes what it is fed for as long as it is fed.
pub struct Writer {
    process: Owned,
    written: Vec<u8>,
}

impl Writer {
    /// Appends 16 KiB of random data.
    pub fn write(&mut self) {
        self.append(std::iter::repeat_with(|| fastrand::u8(..)).take(16 << 10).collect());
    }

    fn append(&mut self, data: Vec<u8>) {
        let [offset, length] = [self.written.len(), data.len()].map(|number| (number as u64).to_le_bytes());
        self.send(&[&b"w"[..], &offset, &length, &data].concat());
        self.written.extend(data);
    }

    pub fn close(mut self) -> Vec<u8> {
        self.send(b"e");
        assert!(self.process.0.wait().unwrap().success());
        self.written
    }

    fn send(&mut self, bytes: &[u8]) {
        self.process.0.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }
}
