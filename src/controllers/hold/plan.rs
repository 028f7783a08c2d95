//! What a volume needs of `--hold-deletes`, decided with no I/O. In doubt a delete comes later, never earlier.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::images::HoldStamp;
use crate::kubernetes::objects::{Claim, Hold, Phase, Preferred, Volume, switch};

pub struct Facts<'a> {
    pub volume: &'a Volume,
    /// The one that is bound to it.
    pub claim: Option<&'a Claim>,
    /// Those of its class and of its claim's namespace.
    pub preferences: [Preferred; 2],
}

#[derive(Debug, PartialEq)]
pub enum Plan {
    Nothing,
    Take,
    /// Nothing is deleted by that: it is bound, or its policy is no longer Delete.
    HandBack,
    /// It has been released, and has no deadline for this claim.
    Stamp,
    /// It has been brought back.
    Unstamp,
    EndAt(HoldStamp),
}

impl Facts<'_> {
    pub fn plan(&self) -> Plan {
        let volume = self.volume;
        let claim =
            self.claim.filter(|claim| volume.phase == Phase::Bound && volume.claim_uid == Some(claim.uid));
        let is_unwanted = claim.is_some_and(|claim| claim.is_ephemeral || self.opts_out());
        let Some(hold) = &volume.hold else {
            let is_wanted = claim.is_some() && !is_unwanted && volume.reclaims_by_deleting;
            return if is_wanted && is_its_drivers(volume) { Plan::Take } else { Plan::Nothing };
        };
        match &hold.stamp {
            Some(_) if !volume.is_released() => Plan::Unstamp,
            // An opt-out that comes together with the delete is too late.
            _ if !volume.reclaims_by_deleting
                || is_unwanted && claim.is_some_and(|claim| !claim.is_deleting) =>
            {
                Plan::HandBack
            }
            Some(stamp) if stamp.claim_uid == claim_uid(volume) => Plan::EndAt(stamp.clone()),
            _ if volume.is_released() => Plan::Stamp,
            _ => Plan::Nothing,
        }
    }

    fn opts_out(&self) -> bool {
        self.preferences
            .iter()
            .flatten()
            .any(|typed| typed.hold_deletes.as_deref().and_then(switch) == Some(false))
    }
}

fn is_its_drivers(volume: &Volume) -> bool {
    let is_provisioner = |driver: &str| volume.provisioned_by.is_empty() || volume.provisioned_by == driver;
    volume.csi_uuid.is_some()
        && !volume.is_migrated_to_driver
        && volume.cluster_id().is_some_and(|it| is_provisioner(it.driver))
}

fn claim_uid(volume: &Volume) -> String {
    volume.claim_uid.unwrap_or_default().to_string()
}

/// `now` is by the API server's clock. The period is the longer of the promised one and the server's.
pub fn stamp(volume: &Volume, hold: &Hold, period: Duration, now: Timestamp) -> HoldStamp {
    // That clock is read in whole seconds.
    let seconds = hold.period_seconds.max(period.as_secs()).saturating_add(1);
    let until = now
        .checked_add(SignedDuration::from_secs(seconds.try_into().unwrap_or(i64::MAX)))
        .unwrap_or(Timestamp::MAX);
    HoldStamp { claim_uid: claim_uid(volume), released: now, until }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::kubernetes::api::record_of;
    use crate::kubernetes::objects::{PROVISIONED_BY, Preferences};

    const DRIVER: &str = "rbd.csi.ceph.com";
    const UID: uuid::Uuid = uuid::Uuid::max();

    fn plan(phase: &str, policy: &str, patch: Value, edit: fn(&mut Claim, &mut Preferences)) -> Plan {
        let volume = json!({
            "metadata": {"name": "a", "uid": UID, "annotations": patch["metadata"]["annotations"]},
            "spec": {
                "persistentVolumeReclaimPolicy": policy, "claimRef": {"namespace": "n", "name": "a", "uid": UID},
                "csi": {"driver": DRIVER, "volumeHandle": format!("0001-0001-c-0000000000000001-{UID}")},
            },
            "status": {"phase": phase},
        });
        let (mut claim, mut typed) = (Claim { uid: UID, ..Claim::default() }, Preferences::default());
        edit(&mut claim, &mut typed);
        let volume = record_of::<Volume>(&volume).unwrap().unwrap();
        Facts { volume: &volume, claim: Some(&claim), preferences: [None, Some(typed.into())] }.plan()
    }

    #[test]
    fn only_a_bound_volume_that_its_driver_would_delete_is_taken() {
        let with = |name: &str, value: &str| json!({"metadata": {"annotations": {name: value}}});
        let usual = || with(PROVISIONED_BY, DRIVER);
        assert_eq!(plan("Bound", "Delete", usual(), |_, _| {}), Plan::Take);
        assert_eq!(
            plan("Bound", "Delete", with("other", ""), |_, typed| typed.hold_deletes = Some("nope".into())),
            Plan::Take
        );
        for left in [
            plan("Released", "Delete", usual(), |_, _| {}),
            plan("Bound", "Retain", usual(), |_, _| {}),
            plan("Bound", "Delete", with(PROVISIONED_BY, "example.com/other"), |_, _| {}),
            plan("Bound", "Delete", with("pv.kubernetes.io/migrated-to", DRIVER), |_, _| {}),
            plan("Bound", "Delete", usual(), |claim, _| claim.is_ephemeral = true),
            plan("Bound", "Delete", usual(), |_, typed| typed.hold_deletes = Some(" False".into())),
        ] {
            assert_eq!(left, Plan::Nothing);
        }
    }

    #[test]
    fn a_deadline_ends_only_the_release_that_it_was_set_for() {
        let of = |claim_uid: &str| HoldStamp { claim_uid: claim_uid.into(), ..HoldStamp::default() };
        let held = |stamp| Hold { stamp, ..Hold::default() }.patch();
        let own = of(&UID.to_string());
        let opt_out = |_: &mut Claim, typed: &mut Preferences| typed.hold_deletes = Some("false".into());
        assert_eq!(plan("Bound", "Delete", held(None), |_, _| {}), Plan::Nothing);
        assert_eq!(plan("Bound", "Delete", held(None), opt_out), Plan::HandBack);
        assert_eq!(plan("Released", "Delete", held(None), opt_out), Plan::Stamp);
        assert_eq!(plan("Released", "Delete", held(Some(of("earlier"))), |_, _| {}), Plan::Stamp);
        assert_eq!(plan("Released", "Delete", held(Some(own.clone())), opt_out), Plan::EndAt(own.clone()));
        assert_eq!(plan("Released", "Retain", held(Some(own.clone())), |_, _| {}), Plan::HandBack);
        assert_eq!(plan("Available", "Delete", held(Some(own)), |_, _| {}), Plan::Unstamp);
    }

    #[test]
    fn a_shorter_period_does_not_shorten_a_hold() {
        let hold = Hold { period_seconds: 100, ..Hold::default() };
        let until = |period| {
            stamp(&Volume::default(), &hold, Duration::from_secs(period), Timestamp::UNIX_EPOCH)
                .until
                .as_second()
        };
        assert_eq!([until(5), until(200)], [101, 201]);
    }
}
