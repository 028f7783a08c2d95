//! A page of a listing costs its own size, and only until it has been read.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use futures::future::join_all;
use http_body_util::Full;
use prost::Message;
use rbd_sidecar::v1::ListImagesRequest;

use crate::harness::*;

/// Leaves a third of 96 MiB for the code of a release build.
const DATA_MIB: u64 = 64;

fn request(pool: &str, page_size: i32) -> ListImagesRequest {
    let (pool, namespace) = pool.split_once('/').unwrap();
    ListImagesRequest { pool: pool.into(), namespace: namespace.into(), page_size, ..Default::default() }
}

/// With names as long as those that Kubernetes gives.
fn pool_of_20_000(ceph: &Ceph) -> String {
    let pool = ceph.namespace();
    let prefix = "kubernetes-dynamic-pvc-0f8fad5b-d9cb-469f-a165-7086";
    Outsider::start(ceph, &pool).run(format!("list-names {prefix} 20000"));
    pool
}

#[test]
fn many_small_pages_of_a_large_pool_take_little_memory() {
    let pool = pool_of_20_000(Ceph::shared());
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let client = sidecar.client();
    let pages =
        (0..64).map(async |_| client.clone().list_images(request(&pool, 10)).await.unwrap().into_inner());
    assert!(block_on(join_all(pages)).iter().all(|page| page.images.len() == 10));
    sidecar.assert_peak_data_below(DATA_MIB, "64 pages of 10 at once");

    let listed = sidecar.cli(format!("list {pool} -o json")).json();
    let names =
        Vec::from_iter(listed["images"].as_array().unwrap().iter().map(|image| image["name"].as_str()));
    assert!(names.len() == 20_000 && names.is_sorted_by(|a, b| a < b));
}

#[test]
fn pages_that_are_never_read_take_little_memory_and_end_their_connection() {
    let pool = pool_of_20_000(Ceph::shared());
    let sidecar = Sidecar::start(Ceph::shared(), "--default-timeout 10m RBD_SIDECAR_TEST_WAITS=reading=10s");
    let message = request(&pool, 10_000).encode_to_vec();
    let framed = [&[0][..], &u32::try_from(message.len()).unwrap().to_be_bytes(), &message].concat();
    let body = || tonic::body::Body::new(Full::new(hyper::body::Bytes::from(framed.clone())));
    let channel = sidecar.channel();
    let call = |_| tokio::spawn(raw_call(channel.clone(), "ListImages", body()));
    let unread = block_on(async { Vec::from_iter((0..160).map(call)) });
    wait_until("every answer", || unread.iter().all(|call| call.is_finished()));
    sidecar.assert_peak_data_below(DATA_MIB, "160 pages of 10,000 left unread");

    let page = sidecar.call(async |mut client| client.list_images(request(&pool, 10_000)).await).unwrap();
    assert_eq!(page.images.len(), 10_000);
    sidecar.await_log("leaves pages unread");
}

#[test]
fn pages_of_one_show_what_rbd_shows() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let pool = ceph.namespace();
    for name in [&b"a\x80"[..], "aé".as_bytes(), b"b", b"c"] {
        let spec = [pool.as_bytes(), b"/", name].concat();
        Run::of(ceph.command("rbd create --size 1").arg(OsStr::from_bytes(&spec))).ok();
    }
    // An image stays in the list while it is being removed, even beside a new one of its name.
    ceph.run(format!("rbd create {pool}/bb --size 1T --image-feature layering"));
    let doomed = Sidecar::start(ceph, "");
    doomed.background(format!("delete {pool}/bb"));
    wait_until("the removal to be under way", || !ceph.exists(&format!("{pool}/bb")));
    let mut outsider = Outsider::start(ceph, &pool);
    wait_until("the name to be free", || outsider.records().listed.len() == 4);
    drop(doomed);
    ceph.run(format!("rbd create {pool}/bb --size 1"));

    let mut names = Vec::new();
    let mut next = Some(String::new());
    while let Some(page_token) = next {
        let request = ListImagesRequest { page_token, ..request(&pool, 1) };
        let page = sidecar.call(async |mut client| client.list_images(request).await).unwrap();
        names.extend(page.images.into_iter().map(|image| image.name));
        next = Some(page.next_page_token).filter(|token| !token.is_empty());
    }
    assert_eq!(names, ["a\u{fffd}", "aé", "b", "bb", "bb", "c"]);
    let mut shown = Vec::from_iter(ceph.run(format!("rbd ls {pool}")).lines().map(String::from));
    shown.sort();
    names.sort();
    assert_eq!(names, shown);
}
