//! The next step in bringing a claim back, decided from what is observed and nothing else.
//!
//! A PV that is still there is reserved for the name. Otherwise the claim comes before its PV: it names that PV, so
//! nothing provisions another, and it holds the name.

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Facts {
    pub is_begun: bool,
    /// Whether the image has been seen in its pool, since anything could last have deleted it.
    pub has_image: bool,
    pub replacing: Replacing,
    pub claim: FoundClaim,
    pub volume: FoundVolume,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Replacing {
    Forbidden,
    Allowed,
    /// A run deletes one claim, however often something makes another.
    Done,
}

/// What has the claim's name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FoundClaim {
    Vacant,
    /// It names the PV.
    Ours {
        is_bound: bool,
    },
    Foreign(Stranger),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stranger {
    HasPod,
    /// Its PV is being deleted, and only the claim keeps that.
    LastOfItsVolume,
    Deleting,
    Unbound,
    /// `is_kept`: its PV has Retain, and says that it was replaced.
    Bound {
        is_kept: bool,
    },
}

/// What has the PV's name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FoundVolume {
    Vacant,
    /// It has the image, and is neither bound nor reserved for our name.
    Survivor {
        danger: Danger,
        is_deleting: bool,
    },
    Reserved,
    /// It has the image, and is for our claim.
    Ours {
        has_its_policy: bool,
    },
    Foreign,
}

/// From its provisioner.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Danger {
    MayBeDeleted,
    /// It has Retain now, but a provisioner that has begun never reads the PV again.
    MayBeUnderWay,
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Step {
    Begin,
    Retain,
    AwaitProvisioner,
    RestoreImage,
    /// A PV that is being deleted cannot be bound, so it is made again.
    LetVolumeGo,
    Reserve,
    KeepReplaced,
    DeleteReplaced,
    AwaitName,
    CreateClaim,
    CreateVolume,
    AwaitBinding,
    RestorePolicy,
    Finish,
    Refuse(NameConflict),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NameConflict {
    ClaimNameTaken,
    ClaimInUse,
    ReplacedWouldGo,
    ClaimMadeAgain,
    VolumeNameTaken,
}

pub fn next_step(&Facts { is_begun, has_image, replacing, claim, volume }: &Facts) -> Step {
    let has_replaced = replacing == Replacing::Done;
    match (claim, volume) {
        (FoundClaim::Foreign(_), _) if replacing == Replacing::Forbidden => {
            Step::Refuse(NameConflict::ClaimNameTaken)
        }
        (FoundClaim::Foreign(Stranger::Unbound), FoundVolume::Reserved | FoundVolume::Ours { .. })
            if has_replaced =>
        {
            Step::AwaitBinding
        }
        (FoundClaim::Foreign(Stranger::HasPod), _) => Step::Refuse(NameConflict::ClaimInUse),
        (FoundClaim::Foreign(Stranger::LastOfItsVolume), _) => Step::Refuse(NameConflict::ReplacedWouldGo),
        (FoundClaim::Foreign(Stranger::Bound { .. } | Stranger::Unbound), _) if has_replaced => {
            Step::Refuse(NameConflict::ClaimMadeAgain)
        }
        (_, FoundVolume::Foreign) => Step::Refuse(NameConflict::VolumeNameTaken),
        // A PV that we have not begun to make is someone's own, and so is its policy.
        (_, FoundVolume::Ours { .. }) if !is_begun => Step::Refuse(NameConflict::VolumeNameTaken),
        _ if !is_begun => Step::Begin,
        (_, FoundVolume::Survivor { danger: Danger::MayBeDeleted, .. }) => Step::Retain,
        (_, FoundVolume::Survivor { danger: Danger::MayBeUnderWay, .. }) => Step::AwaitProvisioner,
        _ if !has_image => Step::RestoreImage,
        (_, FoundVolume::Survivor { is_deleting: true, .. }) => Step::LetVolumeGo,
        (_, FoundVolume::Survivor { .. }) => Step::Reserve,
        (FoundClaim::Vacant, _) => Step::CreateClaim,
        (_, FoundVolume::Vacant) => Step::CreateVolume,
        (FoundClaim::Foreign(Stranger::Deleting), _) => Step::AwaitName,
        (FoundClaim::Foreign(Stranger::Bound { is_kept: false }), _) => Step::KeepReplaced,
        (FoundClaim::Foreign(_), FoundVolume::Reserved) => Step::DeleteReplaced,
        (FoundClaim::Ours { is_bound: true }, FoundVolume::Ours { has_its_policy: false }) => {
            Step::RestorePolicy
        }
        (FoundClaim::Ours { is_bound: true }, FoundVolume::Ours { .. }) => Step::Finish,
        _ => Step::AwaitBinding,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every_case() -> Vec<Facts> {
        let mut claims = vec![FoundClaim::Vacant];
        let mut volumes = vec![FoundVolume::Vacant, FoundVolume::Reserved, FoundVolume::Foreign];
        claims.extend(
            [Stranger::HasPod, Stranger::LastOfItsVolume, Stranger::Deleting, Stranger::Unbound]
                .map(FoundClaim::Foreign),
        );
        for flag in [false, true] {
            claims.extend([
                FoundClaim::Ours { is_bound: flag },
                FoundClaim::Foreign(Stranger::Bound { is_kept: flag }),
            ]);
            volumes.push(FoundVolume::Ours { has_its_policy: flag });
            volumes.extend(
                [Danger::MayBeDeleted, Danger::MayBeUnderWay, Danger::None]
                    .map(|danger| FoundVolume::Survivor { danger, is_deleting: flag }),
            );
        }
        let mut cases = Vec::new();
        for (&claim, &volume) in
            claims.iter().flat_map(|claim| volumes.iter().map(move |volume| (claim, volume)))
        {
            for (is_begun, has_image) in [(false, false), (false, true), (true, false), (true, true)] {
                let modes = [Replacing::Forbidden, Replacing::Allowed, Replacing::Done];
                cases.extend(modes.map(|replacing| Facts { is_begun, has_image, replacing, claim, volume }));
            }
        }
        cases
    }

    #[test]
    fn the_policy_comes_last_and_a_claim_goes_only_once_both_volumes_are_safe() {
        for facts @ Facts { is_begun, has_image, replacing, claim, volume } in every_case() {
            let is_stranger = matches!(claim, FoundClaim::Foreign(_));
            let is_in_danger =
                matches!(volume, FoundVolume::Survivor { danger, .. } if danger != Danger::None);
            let is_safe = match next_step(&facts) {
                Step::Refuse(_) => is_stranger || volume == FoundVolume::Foreign || !is_begun,
                _ if volume == FoundVolume::Foreign || is_stranger && replacing == Replacing::Forbidden => {
                    false
                }
                Step::AwaitBinding => true,
                Step::Begin => !is_begun,
                Step::Retain | Step::AwaitProvisioner => is_begun,
                Step::RestoreImage => is_begun && !is_in_danger,
                Step::DeleteReplaced => {
                    let may_go = matches!(
                        claim,
                        FoundClaim::Foreign(Stranger::Unbound | Stranger::Bound { is_kept: true })
                    );
                    may_go && has_image && volume == FoundVolume::Reserved && replacing == Replacing::Allowed
                }
                Step::RestorePolicy | Step::Finish => {
                    claim == FoundClaim::Ours { is_bound: true } && has_image
                }
                _ => is_begun && has_image && !is_in_danger,
            };
            assert!(is_safe, "{:?} in {facts:?}", next_step(&facts));
        }
    }
}
