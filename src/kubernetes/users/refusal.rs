//! Which users keep an image from which harm. No I/O.

use super::{Unknown, Users, VolumeUser};
use crate::images::Harm;
use crate::kubernetes::api::ApiErrorKind;
use crate::kubernetes::expansion::ExpansionRefusal;
use crate::kubernetes::objects::Volume;
use crate::model::{Error, Reason, Result};

impl Users {
    /// With `allow_bound`, volumes no longer keep the image, but their pods and nodes still do.
    pub fn allow(&self, harm: Harm, allow_bound: bool) -> Result<()> {
        if let Some(pod) = self.pods.first() {
            let message = format!("in use by {pod}; stop it first, and whatever would start it again");
            return Err(Error::new(Reason::ImageInUse, message).with("pod", &pod.name));
        }
        if let Some(node) = self.nodes.first() {
            let message = format!(
                "node {node} still lists it, and may write to it; wait until it lets go, or if it is dead, power it \
                 off and delete the Node"
            );
            return Err(Error::new(Reason::ImageInUse, message).with("node", node));
        }
        if let Some(user) = self.keeper(harm).filter(|_| !allow_bound) {
            return Err(kept_by(user, harm));
        }
        self.unknown.first().map_or(Ok(()), |unknown| Err(unknown.into()))
    }

    /// Growing the image would leave another bound volume's capacity untrue.
    pub fn growth_refusal(&self) -> Option<ExpansionRefusal> {
        let bound = self.volumes.iter().find(|other| other.volume.holder().is_some());
        bound.map(|other| ExpansionRefusal::SharedImage(other.to_string()))
    }

    /// The volume that keeps the image from this harm, if one does.
    pub fn keeper(&self, harm: Harm) -> Option<&VolumeUser> {
        let keeps = |volume: &Volume| match harm {
            Harm::Delete | Harm::Shrink | Harm::Rollback { shrinks: true } => volume.holder().is_some(),
            Harm::Rollback { shrinks: false } => false,
            // Nobody has asked for it now, so any volume that is not itself on its way out is reason enough.
            Harm::Purge => !volume.awaits_deletion(),
        };
        self.volumes.iter().find(|user| user.is_moving || keeps(&user.volume))
    }
}

fn kept_by(VolumeUser { volume, is_certain, is_moving }: &VolumeUser, harm: Harm) -> Error {
    let claim = volume.claim.as_ref().map(ToString::to_string).unwrap_or_default();
    let doubt = if *is_certain {
        ""
    } else {
        " (unless that volume is in another cluster, which could not be asked)"
    };
    let subject = volume.subject();
    let message = if *is_moving {
        format!(
            "{subject} is being moved{doubt}; finish that with `rbd-sidecar migrate`, or allow this with --allow-bound"
        )
    } else if harm == Harm::Purge {
        format!("{subject} refers to it{doubt}; bring it back with `rbd-sidecar restore`, or delete that PV")
    } else {
        format!(
            "claim {claim} is bound to it through volume {}{doubt}; delete the claim instead, or allow this with \
             --allow-bound",
            volume.name
        )
    };
    Error::new(Reason::ImageBound, message).with("claim", claim).with("volume", &volume.name)
}

impl From<&Unknown> for Error {
    fn from(unknown: &Unknown) -> Self {
        let (reason, remedy) = match unknown {
            Unknown::Api(error) if error.kind == ApiErrorKind::Forbidden => {
                (Reason::KubernetesForbidden, "grant that right")
            }
            Unknown::Api(_) | Unknown::Unreadable(_) => (Reason::KubernetesUnavailable, "try again"),
        };
        Error::new(reason, format!("cannot tell who uses it: {unknown}; {remedy}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::api::{ApiError, NamespacedName};
    use crate::kubernetes::objects::Phase;
    use crate::kubernetes::users::mounts::PodUser;

    fn volume(phase: Phase, reclaims_by_deleting: bool, is_moving: bool) -> Users {
        let claim_uid = (phase != Phase::Available).then(uuid::Uuid::max);
        let claim = Some(NamespacedName::new("shop", "a"));
        let volume = Volume { phase, reclaims_by_deleting, claim, claim_uid, ..Volume::default() }.into();
        Users { volumes: vec![VolumeUser { volume, is_certain: true, is_moving }], ..Users::default() }
    }

    #[test]
    fn each_user_stops_what_would_harm_it() {
        let pod = PodUser { name: NamespacedName::new("shop", "db-0"), claim: None, is_certain: false };
        let unknown = vec![Unknown::Api(ApiError::unreadable("list pods", ""))];
        let harms = [
            Harm::Delete,
            Harm::Shrink,
            Harm::Purge,
            Harm::Rollback { shrinks: false },
            Harm::Rollback { shrinks: true },
        ];
        // A letter for each harm that is refused, and then whether the caller's word changes that.
        for (users, refused, can_be_allowed) in [
            (Users::default(), "-----", true),
            (volume(Phase::Bound, true, false), "dsp-r", true),
            (volume(Phase::Available, true, false), "--p--", true),
            (volume(Phase::Released, false, false), "--p--", true),
            (volume(Phase::Released, true, false), "-----", true),
            (volume(Phase::Released, true, true), "dsprr", true),
            (Users { pods: vec![pod], ..Users::default() }, "dsprr", false),
            (Users { nodes: vec!["a".into()], ..Users::default() }, "dsprr", false),
            (Users { unknown, ..Users::default() }, "dsprr", false),
        ] {
            for (harm, letter) in harms.into_iter().zip(refused.chars()) {
                assert_eq!(users.allow(harm, false).is_ok(), letter == '-', "{harm:?} {users:?}");
                assert_eq!(users.allow(harm, true).is_ok(), can_be_allowed, "{harm:?} {users:?}");
            }
        }
    }
}
