//! Clients that connect or call and then say nothing keep nobody out, and are dropped in the end.

use std::convert::Infallible;
use std::io::Read;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};

use crate::harness::*;

#[test]
fn calls_without_a_request_keep_nobody_out() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let image = ceph.image("layering");
    let channel = sidecar.channel();
    let silent = || StreamBody::new(futures::stream::pending::<Result<Frame<Bytes>, Infallible>>());
    let call = |_| tokio::spawn(raw_call(channel.clone(), "GetImage", tonic::body::Body::new(silent())));
    let mut calls: FuturesUnordered<_> = block_on(async { (0..=1536).map(call).collect() });
    let mut next_reason = || {
        let reply = block_on(async { tokio::time::timeout(Duration::from_secs(60), calls.next()).await });
        let status = tonic::Status::from_header_map(reply.unwrap()?.unwrap().unwrap().headers()).unwrap();
        Some(Failure::from(status).reason)
    };
    // The first answer shows that the server holds as many as it will.
    next_reason().unwrap();
    sidecar.info(&image, None).unwrap();
    assert_eq!(std::iter::from_fn(next_reason).last().unwrap(), "DEADLINE_EXCEEDED");
}

#[test]
fn connections_without_a_preface_keep_nobody_out() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let image = ceph.image("layering");
    let path = sidecar.endpoint.trim_start_matches("unix://");
    let silent = Vec::from_iter((0..300).map(|_| UnixStream::connect(path).unwrap()));
    sidecar.info(&image, None).unwrap();
    for mut stream in silent {
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn idle_connections_do_not_delay_the_liveness_probe() {
    for count in [128, 300] {
        let sidecar = Sidecar::launch("");
        let address = sidecar.address("serving metrics");
        let mut idle = Vec::from_iter((0..count).map(|_| TcpStream::connect(&address).unwrap()));
        assert_eq!(sidecar.http("/livez").0, 200);
        // Had the probe waited for its turn, this one would have timed out by now.
        let recent = &mut idle[count - 128];
        recent.set_nonblocking(true).unwrap();
        assert_eq!(recent.read(&mut [0]).map_err(|error| error.kind()), Err(std::io::ErrorKind::WouldBlock));
    }
}
