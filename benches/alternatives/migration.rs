//! The time that `migrate` takes for idle volumes. It goes to the limit on API requests, so the last release can
//! be a debug build.

use std::time::Instant;

use futures::{StreamExt, stream};
use rbd_sidecar::v1;

use crate::harness::*;
use crate::report::Report;
use crate::report::Target::AtMost;
use crate::site::Site;

pub fn measure(ceph: &Ceph, report: &mut Report) {
    let kube = Kube::with_flags(Kube::DEFAULT, "", "--kube-api-qps 200 --kube-api-burst 400");
    let runs = [
        (200, "200 idle volumes", String::new()),
        (2000, "2,000 idle volumes", String::new()),
        (2000, "the same, by the last release", released()),
    ];
    let [small, large, released] = runs.map(|(count, by, program)| {
        let site = Site::of(Scene::with(&kube, ceph, |_| {}));
        make_volumes(&site, count);
        let started = Instant::now();
        let summary = site.run(&format!("--apply {program}")).ok();
        let seconds = started.elapsed().as_secs_f64();
        assert_has(summary, format!("Moved: {count}. Left: 0."));
        report.measured("migrate", by, "s", vec![seconds])
    });
    // The fifth on top is for noise.
    report.judge("migrate: 2,000 ÷ 200 volumes", large / small, AtMost(12.0));
    report.judge("migrate: 2,000 volumes ÷ the last release", large / released, AtMost(0.5));
}

fn make_volumes(site: &Site, count: usize) {
    let sidecar = Sidecar::start(site.ceph, "");
    let client = sidecar.client();
    let make_one = async |number: usize| {
        let name = format!("data-{number}");
        let image = format!("kubernetes-dynamic-pvc-{}", uuid::Uuid::new_v4());
        let request = v1::CreateImageRequest {
            image: reference(&format!("kube/{image}")),
            size_bytes: GIB,
            ..Default::default()
        };
        client.clone().create_image(request).await.unwrap();
        let (mut volume, claim) = site.objects_for(&name, &image);
        let claim = site.kube.send("POST", &site.path("persistentvolumeclaims"), &claim).await.unwrap();
        volume["spec"]["claimRef"] =
            json!({"namespace": site.id, "name": name, "uid": claim["metadata"]["uid"]});
        site.kube.send("POST", "persistentvolumes", &volume).await.unwrap();
    };
    block_on(stream::iter(0..count).for_each_concurrent(16, make_one));
    (0..count).for_each(|number| drop(site.await_bound(&format!("data-{number}"))));
}
