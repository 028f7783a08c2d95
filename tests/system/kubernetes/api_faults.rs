//! An API server that stalls or throttles.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::odd_objects::{audit, control_plane};
use crate::harness::*;

#[test]
fn a_list_that_stalls_in_mid_body_is_repeated_within_a_minute() {
    let scene = Scene::new(Kube::shared());
    let is_first = AtomicBool::new(true);
    let gateway = Gateway::to(scene.kube, move |uri| {
        let stalls = uri.path() == "/api/v1/persistentvolumes" && is_first.swap(false, Ordering::SeqCst);
        if stalls { Treatment::StallAfter(200) } else { Treatment::Pass }
    });
    let name = scene.volume();
    scene.request(&name, "2Gi");

    let sidecar = scene.watcher(&format!("--kubeconfig {}", gateway.config));
    let started = Instant::now();
    assert_eq!(sidecar.http("/readyz").0, 503);
    sidecar.await_ready();
    println!("ready after {:?}", started.elapsed());
    assert!(started.elapsed() < Duration::from_secs(60));
    assert_has(sidecar.await_log("no complete answer"), "persistentvolumes");
    scene.await_grown(&name, "2Gi", 2 * GIB);
}

#[test]
fn the_audit_waits_as_long_as_the_api_server_tells_it_to() {
    let scene = Scene::new(control_plane());
    let asked = Arc::new(Mutex::new(Vec::new()));
    let gateway = Gateway::to(scene.kube, {
        let asked = asked.clone();
        move |uri| {
            let mut asked = asked.lock();
            if uri.path() != "/api/v1/persistentvolumes" {
                return Treatment::Pass;
            }
            asked.push(Instant::now());
            let refusal = http::Response::builder().status(429).header("retry-after", 2);
            if asked.len() <= 2 {
                Treatment::Answer(refusal.body("Too many requests".into()).unwrap())
            } else {
                Treatment::Pass
            }
        }
    });
    let name = scene.volume();
    assert_has(audit(&gateway.config), format!("pv/{name}"));
    let gaps: Vec<_> = asked.lock().windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(gaps[..2].iter().all(|gap| *gap >= Duration::from_secs(2)), "{gaps:?}");
}
