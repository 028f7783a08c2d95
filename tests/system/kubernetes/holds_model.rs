//! Random deletes, undeletes, policy edits, changes of leader and kills, against what `--hold-deletes` promises.

use std::time::{Duration, Instant};

use super::csi_cluster::*;
use crate::harness::*;

on_both!(no_volume_goes_before_its_period_has_ended_and_none_that_is_due_stays);

const PERIOD: Duration = Duration::from_secs(6);

struct Modelled {
    name: String,
    made: Provisioned,
    retains: bool,
    /// From before its claim was deleted.
    deleted: Option<Instant>,
}

impl Modelled {
    fn may_go(&self) -> bool {
        !self.retains && self.deleted.is_some_and(|time| time.elapsed() >= PERIOD)
    }

    /// Every promise begins with the write that holds it.
    fn await_hold(&self, cluster: &CsiCluster) {
        let is_held =
            || cluster.pv(&self.made.volume)["metadata"]["annotations"][PROVISIONED_BY] == "rbd-sidecar/held";
        wait_until("the hold", || is_held() != self.retains);
    }
}

fn no_volume_goes_before_its_period_has_ended_and_none_that_is_due_stays(cluster: &mut CsiCluster) {
    let number = |name: &str, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(number("MODEL_SEED", 1));
    let flags = format!(
        "--hold-deletes --trash-period {}s --leader-elect --leader-elect-lease 2s --lock-lease 2s",
        PERIOD.as_secs()
    );
    let mut replicas = [(); 2].map(|()| cluster.serve(&flags));
    let mut volumes = Vec::<Modelled>::new();
    let mut gone = 0;
    for step in 0..number("MODEL_STEPS", 60).min(400) {
        if volumes.len() < 4 {
            let name = format!("n{step}");
            volumes.push(Modelled { made: cluster.provision(&name), name, retains: false, deleted: None });
        }
        let index = random.usize(..volumes.len());
        let one = &mut volumes[index];
        match (random.u8(..8), one.deleted) {
            (0, _) => replicas[random.usize(..2)] = cluster.serve(&flags),
            (1, _) => {
                let replica = &mut replicas[random.usize(..2)];
                replica.stop();
                *replica = cluster.serve(&flags);
            }
            (2, None) => {
                one.retains = !one.retains;
                cluster.patch_pv(&one.made.volume, json!({"spec": {"persistentVolumeReclaimPolicy": if one.retains { "Retain" } else { "Delete" }}}));
                one.await_hold(cluster);
            }
            (2, Some(_)) => {
                let _ = cluster.kube.request(
                    "PATCH",
                    &format!("persistentvolumes/{}", one.made.volume),
                    &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}),
                );
                one.retains = !one.may_go();
            }
            (_, None) => {
                one.await_hold(cluster);
                one.deleted = Some(Instant::now());
                cluster.delete_claim(&one.name);
            }
            (3 | 4, Some(_)) => {
                let run = cluster.run(format!("undelete -n shop pvc/{} --delete-timeout 5s", one.name));
                assert!(run.code == 0 || one.may_go(), "step {step}: {run:?}");
                one.deleted = one.deleted.filter(|_| run.code != 0);
                one.retains = run.code == 0
                    && cluster.pv(&one.made.volume)["spec"]["persistentVolumeReclaimPolicy"] == "Retain";
            }
            _ => {}
        }
        cluster.play_provisioner();
        volumes.retain(|one| {
            let is_there = cluster.ceph.exists(&one.made.image);
            assert!(is_there || one.may_go(), "step {step}: {} went early", one.name);
            gone += usize::from(!is_there);
            is_there
        });
    }
    for one in &volumes {
        if one.deleted.is_some()
            && cluster.pv(&one.made.volume)["spec"]["persistentVolumeReclaimPolicy"] != "Retain"
        {
            cluster.await_gone(&one.made.volume);
            gone += 1;
        } else if !one.may_go() {
            cluster.ceph.assert_holds(&one.made.image, &one.made.data);
        }
    }
    assert!(gone > 0);
}
