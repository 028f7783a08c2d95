//! One active watcher among replicas.

use std::time::{Duration, Instant};

use crate::harness::*;

#[test]
fn one_replica_leads_and_another_takes_over_after_a_stop_or_a_kill() {
    let scene = Scene::new(Kube::shared());
    let replica = || {
        let replica = scene.watcher(&format!("--leader-elect --leader-elect-namespace {}", scene.id));
        replica.await_ready();
        replica
    };
    let name = scene.block_volume();
    let assert_only_one_works = |leader: &Sidecar, standby: &Sidecar, gib: i64| {
        scene.request(&name, &format!("{gib}Gi"));
        scene.await_grown(&name, &format!("{gib}Gi"), gib * GIB);
        assert_eq!([leader, standby].map(|replica| replica.metric("leader")), [1.0, 0.0]);
        assert_eq!([leader, standby].map(|replica| replica.log().contains("\"grown\"")), [true, false]);
        assert_eq!(
            standby.info(&format!("kube/{name}"), Some(scene.ceph.cluster())).unwrap().size_bytes,
            gib * GIB
        );
    };
    let time_to_lead = |replica: &Sidecar| {
        let since = Instant::now();
        replica.await_log("controllers started");
        since.elapsed()
    };

    let mut first = replica();
    time_to_lead(&first);
    let second = replica();
    assert_only_one_works(&first, &second, 2);
    assert_eq!(first.stop(), Some(0));
    let after_stop = time_to_lead(&second);

    let third = replica();
    assert_only_one_works(&second, &third, 3);
    drop(second);
    let after_kill = time_to_lead(&third);
    println!("hand-over: {after_stop:?} after a stop, {after_kill:?} after a kill");
    // These are promises about timers, not about speed.
    assert!(
        after_stop < Duration::from_secs(2) && after_kill < Duration::from_secs(15),
        "{after_stop:?} {after_kill:?}"
    );
    assert_only_one_works(&third, &replica(), 4);
}

#[test]
fn a_leader_that_was_paused_steps_down() {
    let scene = Scene::new(Kube::shared());
    let flags = format!("--leader-elect --leader-elect-namespace {} --leader-elect-lease 4s", scene.id);
    let first = scene.watcher(&flags);
    first.await_log("controllers started");
    let second = scene.watcher(&flags);
    signal(first.pid(), "STOP");
    second.await_log("controllers started");
    signal(first.pid(), "CONT");
    first.await_log("no longer the leader");
    wait_until("one leader", || first.metric("leader") + second.metric("leader") == 1.0);
}
