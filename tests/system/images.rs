//! The operations over gRPC, with `rbd` as the witness.

use std::process::Command;

use rbd_sidecar::v1::*;
use tonic::Code;

use crate::harness::*;

fn create(sidecar: &Sidecar, request: CreateImageRequest) -> Result<CreateImageResponse, Failure> {
    sidecar.call(async |mut client| client.create_image(request).await)
}

#[test]
fn create_makes_what_was_asked_and_can_be_repeated() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let pool = ceph.namespace();
    let features = |names: &[&str]| Some(Features { names: names.iter().map(ToString::to_string).collect() });
    let plain = CreateImageRequest { size_bytes: 1_000_000_001, ..Default::default() };
    for (name, request, expected) in [
        (
            "default",
            plain.clone(),
            json!({"features": ["layering"], "object_size": 4 * MIB, "data_pool": null}),
        ),
        ("bare", CreateImageRequest { features: features(&[]), ..plain.clone() }, json!({"features": []})),
        (
            "small",
            CreateImageRequest { object_size_bytes: 65536, ..plain.clone() },
            json!({"object_size": 65536}),
        ),
        (
            "rich",
            CreateImageRequest {
                features: features(&["exclusive-lock", "object-map"]),
                data_pool: "data".into(),
                ..plain.clone()
            },
            json!({"features": ["exclusive-lock", "object-map", "fast-diff", "data-pool"], "data_pool": "data"}),
        ),
    ] {
        let image = format!("{pool}/{name}");
        let request = CreateImageRequest { image: reference(&image), ..request };
        let first = create(&sidecar, request.clone()).unwrap();
        let again = create(&sidecar, request.clone()).unwrap();
        let witness = ceph.info(&image);
        let reported = first.image.unwrap();
        assert!(first.created && !again.created);
        assert_eq!((reported.size_bytes, &witness["size"]), (954 * MIB, &json!(954 * MIB)));
        assert_eq!(json!(reported.features), witness["features"]);
        assert_eq!(again.image.unwrap(), Image { id: witness["id"].as_str().unwrap().into(), ..reported });
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(field, value)| assert_eq!(witness[field], *value, "{name}"));

        for different in [
            CreateImageRequest { size_bytes: GIB, ..request.clone() },
            CreateImageRequest { features: features(&["deep-flatten"]), ..request.clone() },
        ] {
            let failure = create(&sidecar, different).unwrap_err();
            assert_eq!((failure.code, &*failure.reason), (Code::AlreadyExists, "IMAGE_EXISTS"));
        }
    }
}

#[test]
fn info_describes_a_clone_in_use_and_leaves_no_trace() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let parent = ceph.image("layering");
    let clone = format!("kube/{}", unique());
    ceph.run(format!("rbd snap create {parent}@base"));
    ceph.run(format!("rbd clone {parent}@base {clone} --data-pool data --rbd-default-clone-format 2"));
    // More than the first buffer holds.
    (0..17).for_each(|n| drop(ceph.run(format!("rbd snap create {clone}@{n}"))));
    let writer = ceph.open(&clone);

    let image = sidecar.info(&clone, None).unwrap();
    let witness = ceph.info(&clone);
    assert_eq!(
        (json!(image.id), image.size_bytes, image.format, image.object_size_bytes),
        (witness["id"].clone(), GIB, 2, 4 * MIB)
    );
    assert_eq!((&*image.data_pool, image.snapshot_count), ("data", 17));
    assert_eq!(image.parent, Some(Parent { image: reference(&parent), snapshot: "base".into() }));
    assert!((0..600).contains(&(jiff::Timestamp::now().as_second() - image.create_time.unwrap().seconds)));
    let [Watcher { address, client_id, cookie }] = &image.watchers[..] else { panic!("{image:?}") };
    assert_eq!(
        ceph.run(format!("rbd status {clone}")),
        format!("Watchers:\n\twatcher={address} client.{client_id} cookie={cookie}\n")
    );

    writer.close();
    sidecar.cli(format!("resize {clone} --size 2Gi")).ok();
    assert_eq!(ceph.run(format!("rbd status {clone}")), "Watchers: none\n");
}

#[test]
fn only_an_explicit_shrink_of_an_unused_image_shrinks() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let image = ceph.image("layering");
    for previous in [GIB, 2 * GIB] {
        let reply = sidecar.cli(format!("resize {image} --size 2Gi -o json")).json();
        assert_eq!(
            (&reply["previous_size_bytes"], &reply["image"]["size_bytes"]),
            (&json!(previous), &json!(2 * GIB))
        );
    }
    assert_has(
        sidecar.cli(format!("resize {image} --size 1Gi")).fails(5, "SHRINK_NOT_ALLOWED"),
        "2 GiB already",
    );
    let writer = ceph.open(&image);
    sidecar.cli(format!("resize {image} --size 1Gi --allow-shrink")).fails(5, "IMAGE_IN_USE");
    assert_eq!(ceph.size(&image), 2 * GIB);
    writer.close();
    sidecar.cli(format!("resize {image} --size 1Gi --allow-shrink")).ok();
    assert_eq!(ceph.size(&image), GIB);
}

#[test]
fn an_expected_id_protects_a_new_image_of_the_same_name() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let image = ceph.image("layering");
    let old = sidecar.info(&image, None).unwrap().id;
    ceph.run(format!("rbd rm {image}"));
    ceph.run(format!("rbd create {image} --size 1G"));

    sidecar.cli(format!("resize {image} --size 2Gi --expected-id {old}")).fails(5, "IMAGE_ID_MISMATCH");
    sidecar.cli(format!("delete {image} --expected-id {old} --allow-missing")).fails(5, "IMAGE_ID_MISMATCH");
    assert_eq!(ceph.size(&image), GIB);
    let new = sidecar.info(&image, None).unwrap().id;
    sidecar.cli(format!("resize {image} --size 2Gi --expected-id {new}")).ok();
    sidecar.cli(format!("delete {image} --expected-id {new}")).ok();
    assert!(!ceph.exists(&image));
}

#[test]
fn delete_names_the_watchers_and_snapshots_in_its_way() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    for period in ["0s", "1h"] {
        let image = ceph.image("layering");
        let delete = |flags| sidecar.cli(format!("delete {image} --trash-period {period} {flags}"));
        let writer = ceph.open(&image);
        assert_has(
            delete("").fails(5, "IMAGE_IN_USE"),
            &sidecar.info(&image, None).unwrap().watchers[0].address,
        );
        writer.close();
        ceph.run(format!("rbd snap create {image}@nightly"));
        assert_has(delete("").fails(5, "IMAGE_HAS_SNAPSHOTS"), "nightly");

        // A deleted snapshot that a clone still needs is hidden from `rbd snap ls`.
        ceph.run(format!("rbd clone {image}@nightly {image}-clone --rbd-default-clone-format 2"));
        ceph.run(format!("rbd snap rm {image}@nightly"));
        delete("").fails(5, "IMAGE_HAS_SNAPSHOTS");
        ceph.run(format!("rbd rm {image}-clone"));

        delete("").ok();
        assert!(!ceph.exists(&image));
        delete("").fails(3, "IMAGE_NOT_FOUND");
        assert_eq!(delete("--allow-missing -o json").json()["outcome"], "already_missing");
    }
}

#[test]
fn a_missing_pool_or_namespace_is_not_a_missing_image() {
    let sidecar = Sidecar::start(Ceph::shared(), "");
    for (pool, reason) in [("absent", "POOL_NOT_FOUND"), ("kube/absent", "NAMESPACE_NOT_FOUND")] {
        for command in [
            "create @/a -s 1Gi",
            "info @/a",
            "resize @/a -s 1Gi",
            "delete @/a --allow-missing",
            "restore @/a",
            "list @",
            "list @ --trash",
        ] {
            assert_has(sidecar.cli(command.replace('@', pool)).fails(5, reason), "\"absent\" does not exist");
        }
    }
    sidecar.cli("create kube/a -s 1Gi --data-pool absent").fails(5, "POOL_NOT_FOUND");
}

#[test]
fn pages_list_every_image_once_while_images_come_and_go() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let pool = ceph.namespace();
    let names = ["a", "b", "c", "d", "e", "é"];
    names.iter().for_each(|name| drop(sidecar.cli(format!("create {pool}/{name} -s 1Mi")).ok()));
    let mut request = ListImagesRequest {
        pool: "kube".into(),
        namespace: pool.replace("kube/", ""),
        page_size: 2,
        ..Default::default()
    };
    let mut pages = Vec::new();
    loop {
        let page = sidecar.call(async |mut client| client.list_images(request.clone()).await).unwrap();
        assert_eq!(json!(page.images[1].id), ceph.info(&format!("{pool}/{}", page.images[1].name))["id"]);
        ceph.run(format!("rbd rm {pool}/{}", page.images[1].name));
        pages.push(page.images.into_iter().map(|image| image.name).collect::<Vec<_>>());
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    assert_eq!(pages, names.chunks(2).collect::<Vec<_>>());

    for (field, bad) in [
        ("page_token", ListImagesRequest { page_token: "2".into(), ..request.clone() }),
        ("page_size", ListImagesRequest { page_size: -1, ..request }),
    ] {
        assert_has(
            sidecar.call(async |mut client| client.list_images(bad).await).unwrap_err().message,
            field,
        );
    }
}

#[test]
fn bad_input_names_its_field_and_changes_nothing() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let pool = ceph.namespace();
    let good = CreateImageRequest {
        image: reference(&format!("{pool}/a")),
        size_bytes: GIB,
        cluster: Some(ceph.cluster()),
        ..Default::default()
    };
    let refuses = |field: &str, spoil: &dyn Fn(&mut CreateImageRequest)| {
        let mut request = good.clone();
        spoil(&mut request);
        let failure = create(&sidecar, request).unwrap_err();
        assert_eq!((failure.code, &*failure.reason), (Code::InvalidArgument, "INVALID_ARGUMENT"), "{field}");
        assert!(failure.message.starts_with(&format!("{field}: ")), "{field}: {failure:?}");
    };
    for name in ["", &"x".repeat(256), "a/b", "a@b", "a\0b", "a\nb"] {
        refuses("image.name", &|request| request.image.as_mut().unwrap().name = name.into());
        refuses("image.pool", &|request| request.image.as_mut().unwrap().pool = name.into());
    }
    for size in [0, -1, i64::MIN, i64::MAX] {
        refuses("size_bytes", &|request| request.size_bytes = size);
    }
    for key in ["", "not a key", &ceph.key[..36]] {
        refuses("cluster.key", &|request| request.cluster.as_mut().unwrap().key = key.into());
    }
    refuses("image", &|request| request.image = None);
    refuses("image.namespace", &|request| request.image.as_mut().unwrap().namespace = "a/b".into());
    refuses("features", &|request| request.features = Some(Features { names: vec!["turbo".into()] }));
    refuses("object_size_bytes", &|request| request.object_size_bytes = 5000);
    refuses("data_pool", &|request| request.data_pool = "a\0".into());
    refuses("cluster.user", &|request| request.cluster.as_mut().unwrap().user.clear());
    refuses("cluster.monitors", &|request| request.cluster.as_mut().unwrap().monitors.clear());
    assert_eq!(ceph.objects(&pool), [""; 0]);
    assert!(create(&sidecar, good).unwrap().created);
}

#[test]
fn a_mistyped_size_is_refused() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let image = ceph.image("layering");
    assert_has(sidecar.cli(format!("resize {image} -s 65Ti")).fails(2, "SIZE_ABOVE_LIMIT"), "64 TiB");
    sidecar.cli(format!("create {image}-new -s 65Ti")).fails(2, "SIZE_ABOVE_LIMIT");
    assert!(ceph.size(&image) == GIB && !ceph.exists(&format!("{image}-new")));
    sidecar.cli(format!("resize {image} -s 64Ti")).ok();
}

#[test]
fn format_1_images_are_served() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let image = format!("data/{}", unique());
    Run::of(
        ceph.command(format!("rbd create {image} --size 8 --image-format 1")).env("RBD_FORCE_ALLOW_V1", "1"),
    )
    .ok();
    assert_eq!(sidecar.info(&image, None).unwrap().format, 1);
    sidecar.cli(format!("resize {image} -s 16Mi")).ok();
    assert_eq!(ceph.size(&image), 16 * MIB);
    sidecar.cli(format!("delete {image} --trash-period 1h")).fails(5, "UNSUPPORTED");
    sidecar.cli(format!("delete {image}")).ok();
    assert!(!ceph.exists(&image));
}

#[test]
fn plain_grpcurl_finds_the_service_its_health_and_its_error_details() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "--listen 127.0.0.1:0 --insecure");
    for endpoint in [sidecar.endpoint.clone(), sidecar.address("serving gRPC")] {
        let grpcurl = |request: Value, method: &str| {
            Run::of(Command::new("grpcurl").args([
                "-plaintext",
                "-d",
                &request.to_string(),
                &endpoint,
                method,
            ]))
        };
        assert_has(grpcurl(json!({}), "list").ok(), "rbd.v1.ImageService");
        for service in ["", "rbd.v1.ImageService"] {
            assert_eq!(
                grpcurl(json!({"service": service}), "grpc.health.v1.Health/Check").json()["status"],
                "SERVING"
            );
        }
        let name = unique();
        let request = json!({"image": {"pool": "kube", "name": name}});
        grpcurl(request.clone(), "rbd.v1.ImageService/GetImage")
            .fails(64 + 5, "\"reason\": \"IMAGE_NOT_FOUND\"");
        grpcurl(json!({"image": request["image"], "size_bytes": GIB}), "rbd.v1.ImageService/CreateImage")
            .ok();
        assert_eq!(ceph.size(&format!("kube/{name}")), GIB);
    }
}

#[test]
fn a_pools_default_data_pool_is_reported_and_checked_in_every_namespace() {
    let ceph = Ceph::private("");
    let namespace = ceph.namespace();
    let caps =
        format!("profile~rbd~pool=kube~namespace={},profile~rbd~pool=data", namespace.replace("kube/", ""));
    ceph.run(format!("ceph auth get-or-create client.confined mon profile~rbd osd {caps}"));
    let folder = scratch();
    let key_file = folder.path().join("key");
    std::fs::write(&key_file, ceph.run("ceph auth get-key client.confined")).unwrap();
    let confined =
        format!("--monitors {} --ceph-user confined --key-file {}", ceph.monitor, key_file.display());
    let sidecar = Sidecar::start(&ceph, "");
    let strict = Sidecar::start(&ceph, "--allow-pool kube");

    // The next setting in the pool's list is not taken for it.
    ceph.run("rbd config pool set kube rbd_default_order 22");
    assert_eq!(strict.cli("create kube/plain -s 1Gi -o json").json()["image"]["data_pool"], "");

    ceph.run("rbd config pool set kube rbd_default_data_pool data");
    for (image, cluster) in
        [("kube/a".into(), ""), (format!("{namespace}/a"), ""), (format!("{namespace}/b"), &confined)]
    {
        strict.cli(format!("create {image} -s 1Gi {cluster}")).fails(6, "POOL_NOT_ALLOWED");
        for created in [true, false] {
            let reply = sidecar.cli(format!("create {image} -s 1Gi -o json {cluster}")).json();
            assert_eq!(
                (&reply["created"], &reply["image"]["data_pool"]),
                (&json!(created), &json!("data")),
                "{image}"
            );
        }
        assert_eq!(ceph.info(&image)["data_pool"], "data");
    }
}
