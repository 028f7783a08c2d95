//! Sidecars whose clocks differ from Ceph's.

use crate::harness::*;

#[test]
fn a_clock_that_is_ahead_purges_nothing_early() {
    let ceph = Ceph::shared();
    let pool = Ceph::shared().namespace();
    let sidecar = Sidecar::start(ceph, "");
    let [(ours, data), (theirs, _)] = [(); 2].map(|()| ceph.import(&pool, 1, "layering"));
    let theirs_id = ceph.info(&theirs)["id"].as_str().unwrap().to_owned();
    sidecar.cli(format!("delete {ours} --trash-period 3m")).ok();
    let end = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(3);
    ceph.run(format!("rbd trash mv {theirs} --expires-at {}", end.strftime("%F~%T")));

    let far = Sidecar::start(ceph, &wrong_clock("+8d"));
    let purge = far.cli(format!("purge {pool}"));
    assert!(purge.code == 5 && purge.stdout.contains("CLOCK_SKEW"), "{purge:?}");
    far.cli(format!("purge {pool} --id {theirs_id}")).fails(5, "CLOCK_SKEW");
    let near = Sidecar::start(ceph, &wrong_clock("+4m"));
    assert_has(near.cli(format!("purge {pool}")).ok(), "Nothing to purge");
    near.cli(format!("purge {pool} --id {theirs_id}")).fails(5, "TRASH_PERIOD_NOT_OVER");

    assert_eq!(ceph.trash(&pool).len(), 2);
    sidecar.cli(format!("restore {ours}")).ok();
    ceph.assert_holds(&ours, &data);
}

#[test]
fn a_clock_that_is_behind_writes_no_entry_that_has_expired_already() {
    let ceph = Ceph::shared();
    let pool = Ceph::shared().namespace();
    let (image, data) = ceph.import(&pool, 1, "layering");
    let delete = format!("delete {image} --trash-period 3m");
    Sidecar::start(ceph, &wrong_clock("-8d")).cli(&delete).fails(5, "CLOCK_SKEW");
    ceph.assert_holds(&image, &data);

    Sidecar::start(ceph, &wrong_clock("-4m")).cli(&delete).ok();
    let sidecar = Sidecar::start(ceph, "");
    assert_has(sidecar.cli(format!("purge {pool}")).ok(), "Nothing to purge");
    sidecar.cli(format!("restore {image}")).ok();
    ceph.assert_holds(&image, &data);
}
