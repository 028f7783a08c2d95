//! `rbd-sidecar grow`, with Kubernetes' own StatefulSet controller and garbage collector.

use std::ops::Deref;
use std::sync::LazyLock;

use crate::harness::*;

const FLAGS: &str = "--kube-api-qps 200 --kube-api-burst 400 --pvclaimbinder-sync-period 1s \
                     --controllers statefulset,garbagecollector,resourcequota";
const CLAIMS: [&str; 3] = ["data-db-0", "data-db-1", "data-db-2"];

pub fn control_plane(version: &str, expander: &str) -> Kube {
    Kube::with_flags(version, &format!("LAB_AUDIT=on LAB_EXPANDER={expander}"), FLAGS)
}

pub fn shared() -> &'static Kube {
    static SHARED: LazyLock<Kube> = LazyLock::new(|| control_plane(Kube::DEFAULT, "off"));
    &SHARED
}

/// The StatefulSet `db`, which had three replicas and has two. Its volumes are of no driver that exists.
pub struct Database<'a>(Scene<'a>);

impl<'a> Deref for Database<'a> {
    type Target = Scene<'a>;

    fn deref(&self) -> &Scene<'a> {
        &self.0
    }
}

impl<'a> Database<'a> {
    pub fn new(kube: &'a Kube, edit: impl FnOnce(&mut Value)) -> Self {
        let db = Self(Scene::with(kube, Ceph::shared(), |class| {
            class["provisioner"] = "example.com/other".into()
        }));
        wait_until("the ServiceAccount", || !kube.get(&db.path("serviceaccounts/default")).is_null());
        for name in CLAIMS {
            let (mut volume, mut claim) = db.objects(&unique());
            volume["spec"]["rbd"].take();
            volume["spec"]["csi"] = json!({"driver": "example.com", "volumeHandle": unique()});
            claim["metadata"] = json!({"name": name, "labels": {"app": "db"}});
            db.bind(volume, claim);
        }
        let pod = json!({"containers": [{"name": "a", "image": "a"}], "automountServiceAccountToken": false});
        let mut set = json!({"metadata": {"name": "db", "labels": {"team": "a"}}, "spec": {
            "replicas": 3, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": "db"}},
            "template": {"metadata": {"labels": {"app": "db"}}, "spec": pod},
            "volumeClaimTemplates": [claim_json("data", &db.id, "1Gi")],
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        }});
        edit(&mut set);
        kube.create(&db.sets(), set);
        db.await_settled(3);
        db.scale(2);
        db
    }

    fn sets(&self) -> String {
        format!("/apis/apps/v1/{}", self.path("statefulsets"))
    }

    fn set_path(&self) -> String {
        format!("{}/db", self.sets())
    }

    pub fn set(&self) -> Value {
        self.kube.get(&self.set_path())
    }

    fn scale(&self, replicas: usize) {
        self.kube.patch(&self.set_path(), json!({"spec": {"replicas": replicas}}));
        self.await_settled(replicas);
    }

    #[track_caller]
    fn await_settled(&self, replicas: usize) {
        wait_until("the StatefulSet to settle", || {
            let set = self.set();
            let pods = self.kube.get(&self.path("pods"))["items"].as_array().unwrap().clone();
            let is_owned =
                |pod: &Value| pod["metadata"]["ownerReferences"][0]["uid"] == set["metadata"]["uid"];
            // A stalled controller can still give a successor the higher one of the old set.
            set["status"]["observedGeneration"].as_i64() >= set["metadata"]["generation"].as_i64()
                && [&set["status"]["replicas"], &set["status"]["updatedReplicas"]] == [replicas; 2]
                && pods.len() == replicas
                && pods.iter().all(is_owned)
        });
    }

    /// Of the pods and the claims that are not being deleted.
    fn uids(&self) -> Vec<Value> {
        let items = ["pods", "persistentvolumeclaims"]
            .map(|kind| self.kube.get(&self.path(kind))["items"].as_array().unwrap().clone());
        let alive = items.concat().into_iter().filter(|item| item["metadata"]["deletionTimestamp"].is_null());
        alive.map(|item| item["metadata"]["uid"].clone()).collect()
    }

    /// The template's, and then the claims'.
    pub fn sizes(&self) -> String {
        let objects = [self.set()["spec"]["volumeClaimTemplates"][0].clone()]
            .into_iter()
            .chain(CLAIMS.map(|name| self.claim(name)));
        Vec::from_iter(objects.map(|object| {
            object["spec"]["resources"]["requests"]["storage"].as_str().unwrap_or("-").to_owned()
        }))
        .join(" ")
    }

    /// The API server's admission may not have heard of a new class yet.
    pub fn await_admission(&self) {
        wait_until("a dry run to pass", || self.command("grow -l app=db --size 9Gi --dry-run").code == 0);
    }

    fn has_record(&self) -> bool {
        self.kube.get(&self.path("configmaps?labelSelector=rbd-sidecar/record"))["items"] != json!([])
    }
}

impl Drop for Database<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the StatefulSet\n{}", self.set());
            for kind in ["pods", "events"] {
                eprintln!("--- its {kind}\n{}", self.kube.get(&self.path(kind)));
            }
        }
    }
}

/// Also run on the other versions.
pub fn grows_a_statefulset_and_restarts_nothing(kube: &Kube) {
    let db = Database::new(kube, |set| {
        set["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": "shop"})
    });
    let uids = db.uids();
    let mut before = db.set();
    db.await_admission();
    let plan = db.command("grow statefulset/db --size 20Gi --dry-run").ok();
    for part in
        ["data-db-2", "1 GiB  20 GiB  planned", "release shop", "storage to 20Gi", "nothing was changed"]
    {
        assert_has(&plan, part);
    }
    assert_eq!((db.sizes().as_str(), db.has_record()), ("1Gi 1Gi 1Gi 1Gi", false));

    let report = db.command("grow statefulset/db --size 20Gi -o json").json();
    assert_eq!(
        report["claims"][2],
        json!({"claim": format!("{}/data-db-2", db.id), "from_bytes": GIB, "to_bytes": 20 * GIB, "state": "requested", "why": null})
    );
    db.await_settled(2);
    assert_eq!((db.sizes().as_str(), db.uids(), db.has_record()), ("20Gi 20Gi 20Gi 20Gi", uids, false));
    before["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] = "20Gi".into();
    for part in ["/spec", "/metadata/labels", "/metadata/annotations", "/status/updateRevision"] {
        assert_eq!(db.set().pointer(part), before.pointer(part), "{part}");
    }
    let replaced = db.set();
    db.command("grow statefulset/db --size 20Gi").ok();
    assert_eq!(db.set()["metadata"]["uid"], replaced["metadata"]["uid"]);

    db.scale(4);
    assert_eq!(db.claim("data-db-3")["spec"]["resources"]["requests"]["storage"], "20Gi");
}

#[test]
fn a_statefulset_grows_with_all_its_claims() {
    grows_a_statefulset_and_restarts_nothing(shared());
}

#[test]
fn a_run_that_is_killed_at_any_step_is_finished_and_adds_its_share_once() {
    let db = Database::new(shared(), |_| {});
    let uids = db.uids();
    let mut size = 1;
    db.await_admission();
    // Only the first run is sure to find a claim that the set still owns.
    for step in [
        "disown",
        "drafted",
        "claim-edited",
        "save",
        "keep-claims",
        "announce",
        "delete",
        "create",
        "finish",
        "applied",
    ] {
        db.kill_at(step, "grow statefulset/db --size +100%", || {});
        if ["claim-edited", "delete"].contains(&step) {
            db.command("grow statefulset/db --size +1Gi").fails(5, "with --size +100%");
        }
        assert_has(db.command("grow statefulset/db --size +100%").ok(), "continues an earlier run");
        size *= 2;
        db.await_settled(2);
        let expected = if size == 1024 { "1Ti".into() } else { format!("{size}Gi") };
        assert_eq!(
            (db.sizes(), db.uids(), db.has_record()),
            ([&*expected; 4].join(" "), uids.clone(), false),
            "{step}"
        );
        assert_eq!(db.set()["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"], "Delete");
    }
}

#[test]
fn an_interruption_never_leaves_the_set_deleted_or_its_policy_changed() {
    let db = Database::new(shared(), |_| {});
    let uids = db.uids();
    db.await_admission();
    for (step, sizes) in [("keep-claims", "1Gi 2Gi 2Gi 2Gi"), ("delete", "2Gi 2Gi 2Gi 2Gi")] {
        let mut run = db.start_until(step, "grow statefulset/db --size 2Gi");
        signal(run.0.id(), "TERM");
        run.0.stdin.take();
        run.await_line("run the same command again to finish");
        assert_eq!(run.0.wait().unwrap().code(), Some(7), "{step}");
        db.await_settled(2);
        assert_eq!((db.sizes().as_str(), db.uids()), (sizes, uids.clone()), "{step}");
        assert_eq!(db.set()["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"], "Delete");
    }
    db.command("grow statefulset/db --size 2Gi").ok();
    assert!(!db.has_record());
}

#[test]
fn one_cause_that_stops_many_claims_is_told_once() {
    let db = Database::new(shared(), |_| {});
    db.class(|class| class["allowVolumeExpansion"] = false.into());
    let refusal = db
        .command("grow statefulset/db --size 2Gi")
        .fails(5, &format!("data-db-1, claim {}/data-db-2: ", db.id));
    assert_eq!(refusal.matches("forbids expansion").count(), 1, "{refusal}");
}

#[test]
fn what_others_do_to_the_set_meanwhile_stands() {
    let db = Database::new(shared(), |set| {
        set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] = "Retain".into()
    });
    db.await_admission();
    db.kill_at("announce", "grow sts/db --size 2Gi", || db.scale(3));
    db.command("grow sts/db --size 2Gi").ok();
    assert_eq!((db.sizes().as_str(), &db.set()["spec"]["replicas"]), ("2Gi 2Gi 2Gi 2Gi", &json!(3)));

    db.await_settled(3);
    let mut theirs = json!({"metadata": {"name": "db"}, "spec": db.set()["spec"]});
    db.kill_at("delete", "grow sts/db --size +1Gi", || wait_until("the set to go", || db.set().is_null()));
    theirs["spec"]["replicas"] = 4.into();
    let uid = db.kube.create(&db.sets(), theirs)["metadata"]["uid"].clone();
    db.command("grow sts/db --size +1Gi").fails(5, "someone else has re-created");
    assert_has(db.command("grow sts/db --size +1Gi").ok(), "its template needs --size 3Gi");
    assert_eq!(
        (db.sizes().as_str(), &db.set()["metadata"]["uid"], db.has_record()),
        ("2Gi 3Gi 3Gi 3Gi", &uid, false)
    );
}

#[test]
fn a_run_that_another_has_overtaken_leaves_the_only_copy_alone() {
    let db = Database::new(shared(), |_| {});
    let uids = db.uids();
    let grow = "grow sts/db --size +1Gi";
    db.await_admission();
    let mut slow = db.start_until("keep-claims", grow);
    db.kill_at("delete", grow, || wait_until("the set to go", || db.set().is_null()));
    slow.0.stdin.take();
    assert_eq!(slow.0.wait().unwrap().code(), Some(7));
    db.command(grow).ok();
    db.await_settled(2);
    assert_eq!((db.sizes().as_str(), db.uids()), ("2Gi 2Gi 2Gi 2Gi", uids));
}

#[test]
fn a_set_is_not_re_created_with_fewer_replicas_than_it_has_pods() {
    let db = Database::new(shared(), |_| {});
    db.await_admission();
    db.kill_at("delete", "grow sts/db --size 2Gi", || wait_until("the set to go", || db.set().is_null()));
    let spec = json!({"containers": [{"name": "a", "image": "a"}], "automountServiceAccountToken": false});
    db.kube.create(
        &db.path("pods"),
        json!({"metadata": {"name": "db-2", "labels": {"app": "db"}}, "spec": spec}),
    );
    db.command("grow sts/db --size 2Gi").fails(5, "more pods than it had replicas");
    assert!(db.set().is_null() && db.has_record());
}

#[test]
fn nothing_is_changed_unless_all_of_it_can_be() {
    let db = Database::new(shared(), |_| {});
    db.await_admission();
    let refuses = |flags: &str, code, part| {
        let before = db.sizes();
        db.command(&format!("grow {flags}")).fails(code, part);
        assert_eq!((db.sizes(), db.has_record()), (before, false));
    };
    refuses("sts/absent --size 2Gi", 3, "does not exist");
    refuses("sts/db --size 2Gi --template log", 2, "--template: data");
    refuses("sts/db --size 100Ti", 5, "--max-image-size");
    db.command("grow pvc/data-db-2 --size +2Gi").ok();
    refuses("sts/db --size 2Gi", 5, "data-db-2: it asks for 3 GiB already");

    let webhook = Gateway::to(db.kube, |uri| match parameter(uri, "dryRun") {
        Some(_) => Treatment::Replace("\"image\":\"a\"", "\"image\":\"mirror/a\""),
        None => Treatment::Pass,
    });
    refuses(&format!("sts/db --size 3Gi --kubeconfig {}", webhook.config), 5, "webhook would change");

    let quota = db.path("resourcequotas");
    db.kube
        .create(&quota, json!({"metadata": {"name": "q"}, "spec": {"hard": {"requests.storage": "10Gi"}}}));
    wait_until("the quota's status", || {
        db.kube.get(&format!("{quota}/q"))["status"]["used"]["requests.storage"] == "5Gi"
    });
    refuses("sts/db --size 4Gi", 5, "has 5 GiB left of requests.storage, and the claims need 7 GiB more");

    db.kube.patch(&db.class_path(), json!({"allowVolumeExpansion": false}));
    refuses("sts/db --size 3Gi", 5, "forbids expansion");
    db.kube.patch(&db.class_path(), json!({"allowVolumeExpansion": true}));

    let rollout = json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}, "template": {"metadata": {"annotations": {"a": "b"}}}});
    db.kube.patch(&db.set_path(), json!({"spec": rollout}));
    refuses("sts/db --size 3Gi", 5, "middle of a rollout");
    wait_until("the claims alone to grow", || db.command("grow sts/db --size 3Gi --claims-only").code == 0);
    assert_eq!(db.sizes(), "1Gi 3Gi 3Gi 3Gi");
}

#[test]
fn of_an_operators_set_only_the_claims_grow() {
    let kube = shared();
    let owner = kube.create("namespaces", json!({"metadata": {"name": unique()}}))["metadata"].clone();
    let reference = json!({"apiVersion": "v1", "kind": "Namespace", "name": owner["name"], "uid": owner["uid"], "controller": true});
    let db = Database::new(kube, |set| set["metadata"]["ownerReferences"] = json!([reference]));
    let uid = db.set()["metadata"]["uid"].clone();
    db.await_admission();
    assert_has(
        db.command("grow sts/db --size 2Gi").ok(),
        format!("Namespace {} manages it", owner["name"].as_str().unwrap()),
    );
    assert_eq!((db.sizes().as_str(), &db.set()["metadata"]["uid"]), ("1Gi 2Gi 2Gi 2Gi", &uid));
}

#[test]
fn waiting_tells_a_grown_claim_from_one_that_needs_a_mount_and_one_that_fails() {
    let scene = Scene::new(Kube::shared());
    let block = scene.block_volume();
    let idle = scene.volume();
    let broken = scene.volume();
    scene.request(&broken, "2Gi");
    let grow =
        |claim: &str, flags: &str| scene.command(&format!("grow pvc/{claim} --size +1Gi --wait {flags}"));
    grow(&block, "--timeout 1s").fails(7, "serve --watch-claims");

    scene.ceph.run(format!("rbd rm kube/{broken}"));
    let _sidecar = scene.watcher("");
    assert_has(grow(&block, "").ok(), "1 GiB  2 GiB  grown");
    for size in [2, 3] {
        assert_eq!(grow(&idle, "-o json").json()["claims"][0]["state"], "waits-for-mount");
        assert_eq!(scene.ceph.size(&format!("kube/{idle}")), size * GIB);
    }
    assert_has(grow(&broken, "--timeout 1m").fails(5, "failed: "), "IMAGE_NOT_FOUND");
}

/// A claim that asks for 8Gi, and is bound to a PV of 100Gi.
fn roomy_claim(scene: &Scene, name: &str) {
    let (mut volume, mut claim) = scene.objects(&unique());
    volume["spec"]["capacity"]["storage"] = "100Gi".into();
    claim["metadata"]["name"] = name.into();
    claim["spec"]["resources"]["requests"]["storage"] = "8Gi".into();
    scene.bind(volume, claim);
    wait_until("a dry run to pass", || {
        scene.command(&format!("grow pvc/{name} --size 200Gi --dry-run")).code == 0
    });
}

fn request(scene: &Scene, name: &str) -> Value {
    scene.claim(name)["spec"]["resources"]["requests"]["storage"].clone()
}

#[test]
fn a_claim_grows_from_what_it_has_and_a_size_that_it_has_is_no_growth() {
    let scene = Scene::new(shared());
    roomy_claim(&scene, "roomy");
    for flags in ["--size 50Gi", "--size 100Gi --wait", "--size 8Gi --dry-run"] {
        assert_eq!(
            scene.command(&format!("grow pvc/roomy -o json {flags}")).json()["claims"][0]["state"],
            "unchanged"
        );
    }
    assert_eq!(request(&scene, "roomy"), "8Gi");
    assert_has(scene.command("grow pvc/roomy --size +20%").ok(), "100 GiB  120 GiB  requested");
    assert_eq!(request(&scene, "roomy"), "120Gi");
}

#[test]
fn a_steep_growth_is_asked_about_on_a_terminal_and_warned_of_elsewhere() {
    let scene = Scene::new(shared());
    roomy_claim(&scene, "roomy");
    let on_a_terminal = |flags: &str, answer: &str| {
        let grow = Sidecar::command(&scene.line(&format!("grow pvc/roomy {flags}")));
        let line = Vec::from_iter(
            [grow.get_program()].into_iter().chain(grow.get_args()).map(|word| word.to_str().unwrap()),
        );
        let mut terminal = std::process::Command::new("sh");
        terminal.args([
            "-c",
            r#"echo "$0" | script --quiet --return --command "$1" /dev/null"#,
            answer,
            &line.join(" "),
        ]);
        Run::of(terminal.envs(grow.get_envs().filter_map(|(name, value)| Some((name, value?)))))
    };
    let declined = on_a_terminal("--size 401Gi", "");
    assert!(declined.code == 5 && declined.stdout.contains("from 100 GiB to 401 GiB"), "{declined:?}");
    assert_eq!(request(&scene, "roomy"), "8Gi");
    assert!(!on_a_terminal("--size 400Gi", "").ok().contains("warning"));
    on_a_terminal("--size 2Ti", "y").ok();
    on_a_terminal("--size 9Ti --yes", "").ok();
    let warned = scene.command("grow pvc/roomy --size 40Ti");
    assert!(warned.code == 0 && warned.stderr.contains("cannot be undone"), "{warned:?}");
    assert_eq!(request(&scene, "roomy"), "40Ti");
}

#[test]
fn a_record_is_not_followed_onto_a_claim_that_only_shares_the_name() {
    let scene = Scene::new(shared());
    roomy_claim(&scene, "data");
    scene.kill_at("drafted", "grow pvc/data --size +1Gi", || scene.kube.delete(&scene.claim_path("data")));
    wait_until("the claim to go", || scene.claim("data").is_null());
    roomy_claim(&scene, "data");
    assert!(!scene.command("grow pvc/data --size +1Gi").ok().contains("earlier run"));
    assert_eq!(request(&scene, "data"), "101Gi");
}

#[test]
fn a_statefulset_does_not_come_back_into_another_namespace_of_the_same_name() {
    let kube = Kube::with_flags(Kube::DEFAULT, "LAB_EXPANDER=off", &format!("{FLAGS},namespace"));
    let db = Database::new(&kube, |_| {});
    db.await_admission();
    let grow = "grow statefulset/db --size 2Gi --state-namespace default";
    db.kill_at("delete", grow, || kube.delete(&format!("namespaces/{}", db.id)));
    wait_until("the namespace to go", || kube.get(&format!("namespaces/{}", db.id)).is_null());
    kube.create("namespaces", json!({"metadata": {"name": db.id}}));
    db.command(grow).fails(3, "does not exist");
    assert!(db.set().is_null());
    assert_eq!(kube.get("configmaps?labelSelector=rbd-sidecar/record")["items"], json!([]));
}

#[test]
fn a_set_grows_at_its_quota_and_still_matches_a_manifest_with_a_fraction() {
    let db = Database::new(shared(), |_| {});
    db.await_admission();
    db.kube.create(
        &db.path("resourcequotas"),
        json!({"metadata": {"name": "q"}, "spec": {"hard": {"count/statefulsets.apps": "1"}}}),
    );
    wait_until("the quota to count", || {
        db.kube.get(&db.path("resourcequotas/q"))["status"]["used"]["count/statefulsets.apps"] == "1"
    });
    db.command("grow statefulset/db --size 1.2Gi").ok();
    db.await_settled(2);
    // The API server refuses this unless it changes nothing.
    let mut templates = db.set()["spec"]["volumeClaimTemplates"].clone();
    templates[0]["spec"]["resources"]["requests"]["storage"] = "1.2Gi".into();
    db.kube.patch(&db.set_path(), json!({"spec": {"volumeClaimTemplates": templates}}));
}
