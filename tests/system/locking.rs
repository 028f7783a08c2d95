//! No grow is lost, and no node is fenced.

use rbd_sidecar::v1::ResizeImageRequest;

use crate::harness::*;

const LEASE_WAIT: &str = "lock_wait_seconds_total{lock=\"lease\"}";

/// Two processes grow one image at once, by 1 and by 2 MiB. Says for each round whether the larger was lost.
fn races(flags: &str, image: &str) -> impl Iterator<Item = bool> {
    let sidecars = [(); 2].map(|()| Sidecar::start(Ceph::shared(), flags));
    let mut clients = sidecars.each_ref().map(Sidecar::client);
    let image = image.to_owned();
    (1..).map(move |round| {
        let request =
            |size_bytes| ResizeImageRequest { image: reference(&image), size_bytes, ..Default::default() };
        let size = GIB + 2 * round * MIB;
        let [first, second] = &mut clients;
        let (larger, smaller) = block_on(async {
            tokio::join!(first.resize_image(request(size)), second.resize_image(request(size - MIB)))
        });
        larger.unwrap();
        smaller
            .err()
            .into_iter()
            .for_each(|status| assert_eq!(Failure::from(status).reason, "SHRINK_NOT_ALLOWED"));
        sidecars[0].info(&image, None).unwrap().size_bytes != size
    })
}

#[test]
fn no_grow_is_lost_in_1000_races_and_no_lease_is_left() {
    let ceph = Ceph::shared();
    let pool = ceph.namespace();
    let image = format!("{pool}/a");
    ceph.run(format!("rbd create {image} --size 1G --image-feature layering"));
    assert_eq!(races("", &image).take(1000).filter(|&lost| lost).count(), 0);
    assert_eq!(ceph.size(&image), GIB + 2000 * MIB);
    ceph.run(format!("rbd rm {image}"));
    assert_eq!(ceph.objects(&pool), [""; 0]);
}

#[test]
fn the_same_race_loses_grows_without_the_lease() {
    let image = Ceph::shared().image("layering");
    assert!(races("RBD_SIDECAR_TEST_FAULT=no-lease", &image).take(1000).any(|lost| lost));
}

#[test]
fn a_change_keeps_others_out_past_the_lease_time_and_its_caller() {
    let ceph = Ceph::shared();
    let mut slow = Sidecar::start(ceph, "RBD_SIDECAR_TEST_FAULT=resizing --lock-lease 3s");
    let other = Sidecar::start(ceph, "");
    let image = ceph.image("layering");
    assert_has(
        slow.cli(format!("resize {image} -s 2Gi --timeout 2s")).fails(7, "DEADLINE_EXCEEDED"),
        "may still make the change",
    );
    slow.await_hold();
    slow.cli(format!("resize {image} -s 3Gi --timeout 1s")).fails(7, "waiting for an earlier change");

    let waiting = other.background(format!("resize {image} -s 3Gi"));
    wait_until("two lease times", || other.metric(LEASE_WAIT) > 6.0);
    assert_eq!(other.info(&image, None).unwrap().size_bytes, GIB);
    slow.release_hold();
    assert_has(waiting.join().unwrap().ok(), "from 2 GiB to 3 GiB");
    assert_has(slow.await_log("outcome=\"grown\""), format!("after_bytes={}", 2 * GIB));
}

#[test]
fn a_far_caller_learns_that_its_change_may_still_be_made() {
    let ceph = Ceph::shared();
    let port = closed_port();
    let distance = Distance::default();
    let slow = Sidecar::start(ceph, "RBD_SIDECAR_TEST_FAULT=resizing --listen 127.0.0.1:0 --insecure");
    distance.carry(([127, 0, 0, 1], port).into(), slow.address("serving gRPC").parse().unwrap());
    distance.set_round_trip(std::time::Duration::from_millis(400));
    let resize = format!("resize {} -s 2Gi --timeout 3s --endpoint 127.0.0.1:{port}", ceph.image("layering"));
    assert_has(slow.cli(resize).fails(7, "DEADLINE_EXCEEDED"), "may still make the change");
}

#[test]
fn a_holder_paused_past_its_lease_notices_before_it_writes() {
    let ceph = Ceph::shared();
    let mut paused = Sidecar::start(ceph, "RBD_SIDECAR_TEST_FAULT=before-confirm --lock-lease 1s");
    let other = Sidecar::start(ceph, "");
    let image = ceph.image("layering");
    let request = ResizeImageRequest { image: reference(&image), size_bytes: 2 * GIB, ..Default::default() };
    // Our own client would give up on a server that is paused this long.
    let mut client = rbd_sidecar::client::Client::new(
        block_on(tonic::transport::Endpoint::from_shared(paused.endpoint.clone()).unwrap().connect())
            .unwrap(),
    );
    let stale = std::thread::spawn(move || block_on(client.resize_image(request)));
    paused.await_hold();
    signal(paused.pid(), "STOP");
    other.cli(format!("resize {image} -s 3Gi")).ok();
    signal(paused.pid(), "CONT");
    paused.release_hold();
    assert_eq!(Failure::from(stale.join().unwrap().unwrap_err()).reason, "SHRINK_NOT_ALLOWED");
    assert_eq!(ceph.size(&image), 3 * GIB);
}

#[test]
fn a_dead_holders_lease_expires_and_never_stops_the_rbd_command() {
    let ceph = Ceph::shared();
    let pool = ceph.namespace();
    let other = Sidecar::start(ceph, "");
    let image = format!("{pool}/a");
    let die_holding = |lease: &str| {
        ceph.run(format!("rbd create {image} --size 8"));
        let doomed =
            Sidecar::start(ceph, &format!("RBD_SIDECAR_TEST_FAULT=before-confirm --lock-lease {lease}"));
        doomed.background(format!("delete {image}"));
        doomed.await_hold();
        assert!(ceph.objects(&pool).contains(&"rbd_sidecar_lease.a".into()));
    };
    die_holding("2s");
    other.cli(format!("delete {image}")).ok();
    assert_eq!(ceph.objects(&pool), [""; 0]);

    die_holding("1h");
    assert_eq!(ceph.run(format!("rbd lock ls {image}")), "");
    ceph.fill(&image);
    ceph.run(format!("rbd rm {image}"));
}

#[test]
fn images_and_clones_grow_under_a_writer_with_their_data_intact() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    for features in ["layering", "layering,exclusive-lock,object-map"] {
        let image = ceph.image(features);
        let grow_while_writing = |image: &str, first: i64| {
            let mut writer = ceph.open(image);
            for size in first..first + 3 {
                let resize = sidecar.background(format!("resize {image} -s {size}Gi"));
                for _ in (0..100).take_while(|&n| n == 0 || !resize.is_finished()) {
                    writer.write();
                }
                resize.join().unwrap().ok();
            }
            let data = writer.close();
            assert_eq!(ceph.size(image), (first + 2) * GIB);
            ceph.assert_holds(image, &data);
            data
        };
        let data = grow_while_writing(&image, 2);
        ceph.run(format!("rbd snap create {image}@base"));
        ceph.run(format!("rbd clone {image}@base {image}-clone --rbd-default-clone-format 2"));
        sidecar.cli(format!("resize {image}-clone -s 5Gi")).ok();
        ceph.assert_holds(&format!("{image}-clone"), &data);
        grow_while_writing(&format!("{image}-clone"), 6);
        ceph.assert_holds(&image, &data);
    }
}

#[test]
fn a_killed_lock_owner_is_fenced_only_when_the_flag_allows_it() {
    let (ceph, sidecar) = (Ceph::shared(), Sidecar::start(Ceph::shared(), "--ceph-timeout 4s"));
    let image = ceph.image("layering,exclusive-lock");
    let mut owner = ceph.open(&image);
    owner.write();
    let address = wait_for("the lock", || {
        ceph.attempt(format!("rbd lock ls {image} --format json")).json()[0]["address"]
            .as_str()
            .map(String::from)
    });
    drop(owner);
    let is_fenced = || ceph.run("ceph osd blocklist ls").contains(&address);
    let assert_refused = |command: &str| {
        assert_has(sidecar.cli(command.replace('@', &image)).fails(5, "LOCK_OWNER_UNRESPONSIVE"), &address)
    };

    // First while Ceph still lists its watch, which is when librbd would wait and then fence it.
    assert_eq!(sidecar.info(&image, None).unwrap().watchers.len(), 1);
    assert_refused("resize @ -s 2Gi");
    wait_until("the watch to lapse", || sidecar.info(&image, None).unwrap().watchers.is_empty());
    ["resize @ -s 2Gi", "delete @", "delete @ --trash-period 1h"].into_iter().for_each(assert_refused);
    assert!(!is_fenced() && ceph.size(&image) == GIB);

    Sidecar::start(ceph, "--allow-lock-break").cli(format!("resize {image} -s 2Gi")).ok();
    assert!(is_fenced() && ceph.size(&image) == 2 * GIB);
}

#[test]
fn the_lock_of_a_killed_sidecar_needs_no_flag() {
    let ceph = Ceph::shared();
    let doomed = Sidecar::start(ceph, "RBD_SIDECAR_TEST_FAULT=resized --lock-lease 1s");
    let image = ceph.image("layering,exclusive-lock");
    doomed.background(format!("resize {image} -s 2Gi"));
    doomed.await_hold();
    drop(doomed);
    assert_has(ceph.run(format!("rbd lock ls {image}")), "1 exclusive lock");
    Sidecar::start(ceph, "").cli(format!("resize {image} -s 3Gi --timeout 2m")).ok();
    assert_eq!(ceph.size(&image), 3 * GIB);
}
