//! Mixed work across two sidecars while things are killed and paused. `./dev soak` runs it for longer.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rbd_sidecar::client::{Client, connect};
use rbd_sidecar::v1::*;

use crate::harness::*;

#[derive(Debug, Clone, Copy)]
enum Fault {
    KillSidecar,
    PauseSidecar,
    Kill(&'static str),
    Pause(&'static str),
}

const FAULTS: [Fault; 6] = [
    Fault::KillSidecar,
    Fault::PauseSidecar,
    Fault::Kill("osd"),
    Fault::Pause("osd"),
    Fault::Kill("kube-apiserver"),
    Fault::Pause("kube-apiserver"),
];

/// A volume's image is grown both through its claim and over gRPC.
struct Subject {
    name: String,
    data: Vec<u8>,
    /// The largest size that a sidecar has confirmed.
    acknowledged: AtomicI64,
}

struct Soak<'a> {
    scene: Scene<'a>,
    /// Only the first is ever killed, so the second shows whether memory and threads stay flat.
    sidecars: [RwLock<Sidecar>; 2],
    subjects: Vec<Subject>,
    /// An image that is only ever copied, and its data.
    keepsake: (String, Vec<u8>),
    latest_copy: Mutex<Option<String>>,
    is_over: AtomicBool,
    answered: AtomicU64,
    failed: AtomicU64,
    edits: AtomicU64,
}

fn start_sidecar(scene: &Scene) -> Sidecar {
    scene.watcher(&format!("--leader-elect --ceph-conf {} --ceph-user kube", scene.ceph.conf))
}

impl Soak<'_> {
    /// A fault may fail a call, but only for a reason that says "try again".
    fn count<T>(&self, result: tonic::Result<tonic::Response<T>>) -> Option<T> {
        let failure = match result {
            Ok(reply) => {
                self.answered.fetch_add(1, SeqCst);
                return Some(reply.into_inner());
            }
            Err(status) => Failure::from(status),
        };
        // No reason: the sidecar died. In use: the watch of one that died.
        let by_fault = [
            "",
            "CEPH_TIMEOUT",
            "KUBERNETES_UNAVAILABLE",
            "DEADLINE_EXCEEDED",
            "IMAGE_LOCKED",
            "IMAGE_IN_USE",
        ]
        .contains(&&*failure.reason);
        // The server's own retry found what its create or clone had left when it timed out.
        let leftovers = ["whose creation was interrupted", "interrupted clone has left it empty"];
        let by_fault = by_fault || leftovers.iter().any(|part| failure.message.contains(part));
        assert!(by_fault || failure.reason == "SHRINK_NOT_ALLOWED", "{failure:?}");
        (if by_fault { &self.failed } else { &self.answered }).fetch_add(1, SeqCst);
        None
    }

    async fn operate(&self, client: &mut Client, rng: &mut Rng, may_copy: bool) -> Option<()> {
        let subject = rng.choice(&self.subjects)?;
        let image = reference(&format!("kube/{}", subject.name));
        let floor = subject.acknowledged.load(SeqCst);
        match rng.u8(..10 + u8::from(may_copy)) {
            0..5 => {
                let request = ResizeImageRequest {
                    image,
                    size_bytes: floor + rng.i64(1..4) * MIB,
                    ..Default::default()
                };
                let reply = self.count(client.resize_image(request).await)?;
                assert!(reply.previous_size_bytes >= floor, "a grow of {} was undone", subject.name);
                subject.acknowledged.fetch_max(reply.image?.size_bytes, SeqCst);
            }
            5..8 => {
                let volume = self
                    .scene
                    .kube
                    .send("GET", &format!("persistentvolumes/{}", subject.name), &Value::Null)
                    .await
                    .ok()?;
                let size = self
                    .count(client.get_image(GetImageRequest { image, cluster: None, pool_id: None }).await)?
                    .image?
                    .size_bytes;
                assert!(size >= floor, "a grow of {} was undone", subject.name);
                assert!(size >= bytes(&volume["spec"]["capacity"]), "PV {} exceeds its image", subject.name);
            }
            8 => {
                let patch = json!({"spec": {"resources": {"requests": {"storage": format!("{}Mi", floor / MIB + rng.i64(1..4))}}}});
                self.scene.kube.send("PATCH", &self.scene.claim_path(&subject.name), &patch).await.ok()?;
                self.edits.fetch_add(1, SeqCst);
            }
            9 => self.come_and_go(client, rng).await?,
            _ => self.copy(client, rng).await?,
        }
        Some(())
    }

    async fn come_and_go(&self, client: &mut Client, rng: &mut Rng) -> Option<()> {
        let image = reference(&format!("kube/short-lived-{}", rng.u64(..)));
        let delete = |seconds| DeleteImageRequest {
            image: image.clone(),
            allow_missing: true,
            trash_period: Some(prost_types::Duration { seconds, nanos: 0 }),
            ..Default::default()
        };
        let create = CreateImageRequest { image: image.clone(), size_bytes: 8 * MIB, ..Default::default() };
        self.count(client.create_image(create).await)?;
        self.count(client.delete_image(delete(3600)).await)?;
        self.count(
            client.restore_image(RestoreImageRequest { image: image.clone(), ..Default::default() }).await,
        )?;
        let entry = self.count(client.delete_image(delete(rng.i64(0..2) * 3600)).await)?.trash_entry?;
        let purge = PurgeTrashRequest { pool: "kube".into(), id: entry.id, ..Default::default() };
        self.count(client.purge_trash(purge).await).map(drop)
    }

    /// Takes a safety copy of the keepsake and goes back to a snapshot of the copy.
    async fn copy(&self, client: &mut Client, rng: &mut Rng) -> Option<()> {
        let name = format!("copy-{}", rng.u64(..));
        let source = snapshot_reference(&self.keepsake.0, &name);
        let copy = format!("kube/{name}");
        let image = reference(&copy);
        let own = snapshot_reference(&copy, "own");
        let take = |snapshot| CreateSnapshotRequest { snapshot, ..Default::default() };
        let delete = |snapshot| DeleteSnapshotRequest { snapshot, ..Default::default() };
        self.count(client.create_snapshot(take(source.clone())).await)?;
        let clone = CloneImageRequest {
            snapshot: source.clone(),
            image: image.clone(),
            flatten: true,
            ..Default::default()
        };
        self.count(client.clone_image(clone).await)?;
        self.count(client.delete_snapshot(delete(source)).await)?;
        self.count(client.create_snapshot(take(own.clone())).await)?;
        let grow = ResizeImageRequest { image: image.clone(), size_bytes: 8 * MIB, ..Default::default() };
        self.count(client.resize_image(grow).await)?;
        self.count(
            client.rollback_image(RollbackImageRequest { snapshot: own.clone(), ..Default::default() }).await,
        )?;
        self.count(client.delete_snapshot(delete(own)).await)?;
        let usage = self.count(
            client.get_image_usage(GetImageUsageRequest { image: image.clone(), cluster: None }).await,
        )?;
        assert!(usage.size_bytes == 8 * MIB && usage.allocated_bytes > 0, "{copy}: {usage:?}");
        // The latest stays, to be read at the end.
        let earlier = self.latest_copy.lock().unwrap().replace(copy)?;
        self.count(
            client
                .delete_image(DeleteImageRequest { image: reference(&earlier), ..Default::default() })
                .await,
        )
        .map(drop)
    }

    fn work(&self, mut rng: Rng, may_copy: bool) {
        let _end = EndOnDrop(&self.is_over);
        while !self.is_over.load(SeqCst) {
            let endpoint = self.sidecars[rng.usize(..2)].read().unwrap().endpoint.clone();
            if let Ok(mut client) = block_on(connect(&endpoint, None)) {
                block_on(self.operate(&mut client, &mut rng, may_copy));
            }
            sleep(Duration::from_millis(rng.u64(..50)));
        }
    }

    fn inflict(&self, fault: Fault, rng: &mut Rng) {
        let lab = |daemon| if daemon == "osd" { &self.scene.ceph.lab } else { &self.scene.kube.lab };
        // Well within the lease of 15 s.
        let outage = Duration::from_millis(rng.u64(500..4000));
        match fault {
            Fault::KillSidecar => *self.sidecars[0].write().unwrap() = start_sidecar(&self.scene),
            Fault::PauseSidecar => {
                let pid = self.sidecars[rng.usize(..2)].read().unwrap().pid();
                signal(pid, "STOP");
                sleep(outage);
                signal(pid, "CONT");
            }
            Fault::Kill(daemon) | Fault::Pause(daemon) => {
                let is_kill = matches!(fault, Fault::Kill(_));
                lab(daemon).run(&if is_kill {
                    format!("kill {daemon}")
                } else {
                    format!("signal {daemon} STOP")
                });
                sleep(outage);
                lab(daemon).run(&if is_kill {
                    format!("start {daemon}")
                } else {
                    format!("signal {daemon} CONT")
                });
            }
        }
        let answered = self.answered.load(SeqCst);
        let edits = self.edits.load(SeqCst);
        wait_until(&format!("work to go on after {fault:?}"), || {
            self.answered.load(SeqCst) > answered + 100 && self.edits.load(SeqCst) > edits
        });
    }
}

fn bytes(resources: &Value) -> i64 {
    let quantity = resources["storage"].as_str().unwrap();
    let (number, unit) = quantity.split_at(quantity.len() - 2);
    number.parse::<i64>().unwrap()
        * [("Mi", MIB), ("Gi", GIB)].iter().find(|(name, _)| *name == unit).unwrap().1
}

/// Ends the run as soon as the test or one of its workers fails.
struct EndOnDrop<'a>(&'a AtomicBool);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn nothing_is_lost_under_faults() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let duration = Duration::from_secs(setting("SOAK_SECONDS", 20));
    let seed = setting("SOAK_SEED", 1);
    println!("soak: seed {seed}");
    let ceph = Ceph::private("LAB_STORE=bluestore");
    let kube = Kube::with_flags(Kube::DEFAULT, "", "");
    let scene = Scene::with(&kube, &ceph, |_| {});
    let subject =
        |name: String| Subject { data: ceph.fill(&format!("kube/{name}")), name, acknowledged: GIB.into() };
    let soak = Soak {
        subjects: (0..4).map(|_| subject(scene.block_volume())).collect(),
        sidecars: [(); 2].map(|()| start_sidecar(&scene).into()),
        scene,
        keepsake: ceph.import("kube", 1, "layering"),
        latest_copy: Mutex::default(),
        is_over: false.into(),
        answered: 0.into(),
        failed: 0.into(),
        edits: 0.into(),
    };

    let mut rng = Rng::with_seed(seed);
    let mut samples = Vec::new();
    let started = Instant::now();
    std::thread::scope(|scope| {
        let _end = EndOnDrop(&soak.is_over);
        for worker in 0..6 {
            let soak = &soak;
            let rng = rng.fork();
            // A snapshot waits for 30 s for a killed sidecar that had the image open, and the others must go on.
            scope.spawn(move || soak.work(rng, worker < 2));
        }
        while started.elapsed() < duration && !soak.is_over.load(SeqCst) {
            let mut round = FAULTS;
            rng.shuffle(&mut round);
            for fault in round {
                soak.inflict(fault, &mut rng);
                samples.push(["VmRSS", "Threads"].map(|field| soak.sidecars[1].read().unwrap().usage(field)));
            }
        }
    });

    for Subject { name, data, acknowledged } in &soak.subjects {
        wait_until("the claim to converge", || {
            let claim = soak.scene.claim(name);
            bytes(&claim["status"]["capacity"]) >= bytes(&claim["spec"]["resources"]["requests"])
                && soak.scene.conditions(name).is_empty()
        });
        let image = format!("kube/{name}");
        assert!(
            ceph.size(&image)
                >= acknowledged.load(SeqCst).max(bytes(&soak.scene.pv(name)["spec"]["capacity"]))
        );
        ceph.assert_holds(&image, data);
    }
    ceph.assert_holds(
        &soak.latest_copy.lock().unwrap().take().expect("no copy was finished"),
        &soak.keepsake.1,
    );
    let (early, late) = samples.split_at(samples.len() / 2);
    let [[memory, threads], [late_memory, late_threads]] =
        [early, late].map(|half| [0, 1].map(|n| half.iter().map(|sample| sample[n]).max().unwrap()));
    println!(
        "soak: {:.0?}, {} faults, {:?} calls answered, {:?} failed by a fault, {:?} claim edits; peaks of the two halves: \
         {memory} and {late_memory} KiB, {threads} and {late_threads} threads",
        started.elapsed(),
        samples.len(),
        soak.answered,
        soak.failed,
        soak.edits
    );
    // The slack is what it takes to become the leader and open its connection.
    assert!(late_memory < memory + (16 << 10) && late_threads < threads + 32);
}
