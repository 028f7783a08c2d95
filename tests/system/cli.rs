//! The client commands.

use std::convert::Infallible;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::harness::*;

#[test]
fn commands_say_what_happened() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let pool = ceph.namespace();
    for (command, output) in [
        ("create @/a --size 1.5~GiB", "Created @/a, 1.5 GiB\n"),
        ("create @/a --size 1536Mi", "@/a is already there, 1.5 GiB\n"),
        ("resize @/a -s 2G", "Resized @/a from 1.5 GiB to 1908 MiB\n"),
        ("resize @/a -s 2gb", "@/a is already 1908 MiB\n"),
        ("create @/b -s 1Mi --features none --object-size 64Ki", "Created @/b, 1 MiB\n"),
        ("list @", "a\nb\n"),
        ("delete @/a", "Removed @/a\n"),
    ] {
        assert_eq!(sidecar.cli(command.replace('@', &pool)).ok(), output.replace('@', &pool));
    }
    assert_has(
        sidecar.cli(format!("info {pool}/b")).ok(),
        "Size:         1 MiB (1048576 bytes)\nFormat:       2\nFeatures:     none\n",
    );

    let id = ceph.info(&format!("{pool}/b"))["id"].clone();
    assert_eq!(
        sidecar.cli(format!("list {pool} -o json")).json(),
        json!({"images": [{"name": "b", "id": id}]})
    );
    let mut info = sidecar.cli(format!("info {pool}/b -o json")).json();
    info["image"]["create_time"].take().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let expected = json!({
        "pool": "kube", "namespace": pool.replace("kube/", ""), "name": "b", "id": id, "size_bytes": MIB, "features": [],
        "format": 2, "object_size_bytes": 65536, "data_pool": "", "parent": null, "snapshot_count": 0, "create_time": null, "watchers": [],
        "conditions": [],
    });
    assert_eq!(info, json!({"image": expected}));
}

#[test]
fn mistakes_have_their_own_exit_codes() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "--allow-pool kube");
    let image = ceph.image("layering");
    for (command, code, part) in [
        ("resize @ --size 2", 2, "ambiguous"),
        ("resize @ --size -1Gi", 2, "not a size"),
        ("delete kube//a", 2, "namespace is empty"),
        ("info @ --endpoint https://127.0.0.1:1", 7, "https needs a CA"),
        ("info a", 2, "name the pool too"),
        ("delete @ --trash-period 7", 2, "like 30s"),
        ("info @-absent", 3, "no such image"),
        ("create @ --size 2Gi", 4, "a different image"),
        ("resize @ --size 1Mi", 5, "destroy data"),
        ("list data", 6, "--allow-pool"),
        ("info @ --endpoint unix:///absent", 7, "unix:///absent"),
    ] {
        sidecar.cli(command.replace('@', &image)).fails(code, part);
    }
    for command in ["--help", "create --help", "resize --help"] {
        assert_has(sidecar.cli(command).ok(), "2Gi, 2GiB   2 × 1024³ bytes\n  2G, 2GB     2 × 1000³ bytes");
    }
}

#[test]
fn the_help_groups_the_commands() {
    let help = Run::of(&mut Sidecar::command("--help")).ok();
    assert_has(&help, "Claims and volumes:\n  volumes       List Kubernetes' RBD volumes");
    assert_has(&help, "The trash:\n  restore       Bring an image back");
    assert_has(&help, "Options:\n  -h, --help");
}

#[test]
fn with_json_output_an_error_is_json_with_its_reason() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let image = format!("kube/{}", unique());
    let created = sidecar.cli(format!("create {image} -s 1Mi --return-id -o json")).json();
    assert_eq!(created["image"]["id"], ceph.info(&image)["id"]);
    for (command, code, reason) in [
        ("snapshot delete #@absent -o json", 3, "SNAPSHOT_NOT_FOUND"),
        ("RBD_SIDECAR_OUTPUT=json info #-absent", 3, "IMAGE_NOT_FOUND"),
        ("resize # --size 2 -ojson", 2, "INVALID_ARGUMENT"),
        ("info # --endpoint unix:///absent --output=json", 7, "SIDECAR_UNREACHABLE"),
        ("volumes --kubeconfig /absent -o json", 2, "INVALID_ARGUMENT"),
    ] {
        let run = sidecar.cli(command.replace('#', &image));
        let error = serde_json::from_str::<Value>(&run.stdout).unwrap()["error"].take();
        assert_eq!(error["reason"], reason, "{run:?}");
        run.fails(code, error["message"].as_str().unwrap());
    }
    let run = sidecar.cli(format!("snapshot delete {image}@absent -o json"));
    let metadata = json!({"pool": "kube", "image": image.replace("kube/", ""), "snapshot": "absent"});
    assert_eq!(serde_json::from_str::<Value>(&run.stdout).unwrap()["error"]["metadata"], metadata);
}

#[test]
fn a_server_that_lacks_the_method_is_called_too_old() {
    let folder = scratch();
    let socket = folder.path().join("socket");
    block_on(async {
        let listener = tokio::net::UnixListener::bind(&socket).unwrap();
        // What tonic answers for a method that it does not know.
        let unknown = service_fn(async |_| {
            Ok::<_, Infallible>(tonic::Status::unimplemented("").into_http::<tonic::body::Body>())
        });
        tokio::spawn(async move {
            let stream = TokioIo::new(listener.accept().await.unwrap().0);
            hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                .serve_connection(stream, unknown)
                .await
        });
    });
    let mut command =
        Sidecar::command(&format!("snapshot list kube/a --endpoint unix://{}", socket.display()));
    Run::of(&mut command).fails(1, "is too old for this command");
}
