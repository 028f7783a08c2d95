//! Purging the trash on request.

use super::trash::fill_trash;
use crate::harness::*;

fn id_of(sidecar: &Sidecar, pool: &str, name: &str) -> String {
    let listing = sidecar.cli(format!("list {pool} --trash -o json")).json();
    let entry = listing["trash_entries"].as_array().unwrap().iter().find(|entry| entry["name"] == name);
    entry.unwrap()["id"].as_str().unwrap().into()
}

#[test]
fn a_purge_takes_our_expired_entries_or_the_one_that_is_named() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let pool = ceph.namespace();
    fill_trash(ceph, &pool);
    ceph.run(format!("rbd create {pool}/promised --size 8"));
    ceph.run(format!("rbd trash mv {pool}/promised --expires-at 2100-01-01"));
    let id = |name| id_of(&sidecar, &pool, name);
    let due = id("due");
    assert_eq!(sidecar.cli(format!("purge {pool}")).ok(), format!("Purged {pool}/due, id {due}\n"));
    assert_eq!(sidecar.cli(format!("purge {pool} -o json")).json(), json!({"purged": [], "kept": []}));
    for (rest, code, part) in [
        (format!("{pool} --id {}", id("promised")), 5, "TRASH_PERIOD_NOT_OVER"),
        (format!("{pool} --id {due}"), 3, "IMAGE_NOT_FOUND"),
        (format!("{pool} --id ''"), 2, "is empty"),
        ("kube/".into(), 2, "the namespace is empty"),
        ("kube/absent".into(), 5, "NAMESPACE_NOT_FOUND"),
    ] {
        sidecar.cli(format!("purge {rest}")).fails(code, part);
    }
    sidecar.cli(format!("purge {pool} --id {due} --allow-missing")).ok();
    assert_eq!(ceph.trash(&pool), ["foreign", "fresh", "promised", "retrashed"]);

    for name in ["fresh", "foreign"] {
        let id = id(name);
        assert_eq!(sidecar.cli(format!("purge {pool} --id {id} -o json")).json()["purged"][0]["name"], name);
        assert!(!ceph.objects(&pool).iter().any(|object| object.contains(&id)));
    }
    assert_eq!(ceph.trash(&pool), ["promised", "retrashed"]);
}

#[test]
fn an_entry_that_has_to_stay_is_named_and_stays_somebody_elses() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "--allow-pool kube");
    let pool = ceph.namespace();
    ceph.run(format!("rbd create {pool}/open --size 8 --image-feature layering"));
    let _writer = ceph.open(&format!("{pool}/open"));
    ceph.run(format!("rbd trash mv {pool}/open"));
    sidecar.cli(format!("purge {pool} --id {}", id_of(&sidecar, &pool, "open"))).fails(5, "IMAGE_IN_USE");

    ceph.run(format!("rbd create {pool}/elsewhere --size 8 --data-pool data"));
    Sidecar::start(ceph, "").cli(format!("delete {pool}/elsewhere --trash-period 1s")).ok();
    let refused = wait_for("the period to end", || {
        Some(sidecar.cli(format!("purge {pool}"))).filter(|run| run.code != 0)
    });
    assert!(refused.code == 5 && refused.stdout.contains("POOL_NOT_ALLOWED"), "{refused:?}");
    assert_eq!(ceph.trash(&pool), ["elsewhere", "open"]);
}

#[test]
fn an_early_purge_that_was_killed_cannot_be_restored_but_can_be_finished() {
    let ceph = Ceph::shared();
    let pool = Ceph::shared().namespace();
    let mut doomed = Sidecar::start(ceph, "RBD_SIDECAR_TEST_FAULT=purging");
    let survivor = Sidecar::start(ceph, "");
    ceph.run(format!("rbd create {pool}/a --size 8"));
    survivor.cli(format!("delete {pool}/a --trash-period 7d")).ok();
    let purge = format!("purge {pool} --id {}", id_of(&survivor, &pool, "a"));
    let call = doomed.background(&purge);
    doomed.await_hold();
    doomed.kill();
    call.join().unwrap().fails(7, "no answer");
    Outsider::start(ceph, &pool).forget(&doomed);

    survivor.cli(format!("restore {pool}/a")).fails(3, "too late");
    survivor.cli(&purge).ok();
    assert_eq!(ceph.trash(&pool), [""; 0]);
}

#[test]
fn a_server_purges_what_its_user_has_trashed_with_no_further_delete_and_after_a_restart() {
    let ceph = Ceph::private("");
    let namespace = ceph.namespace();
    let other_namespace = ceph.namespace();
    let stranger = ceph.user_of(&other_namespace);
    for (pool, user) in [(&*other_namespace, &*stranger), ("data", ""), (&namespace, "")] {
        let (image, _) = ceph.import(pool, 1, "layering");
        Sidecar::start(&ceph, user).cli(format!("delete {image} --trash-period 1s")).ok();
    }
    let _restarted = Sidecar::start(&ceph, "--purge-interval 1s");
    wait_until("the purges", || ceph.trash("data").is_empty() && ceph.trash(&namespace).is_empty());
    assert_eq!(ceph.trash(&other_namespace).len(), 1);

    // This user cannot list the namespaces.
    let confined = Sidecar::start(&ceph, &format!("{stranger} --purge-interval 1s"));
    confined.cli(format!("delete {} --trash-period 5s", ceph.import(&other_namespace, 1, "layering").0)).ok();
    wait_until("its purge", || ceph.trash(&other_namespace).is_empty());
}
