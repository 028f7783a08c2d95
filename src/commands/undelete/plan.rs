//! The next step in bringing a claim back, decided from what is facts and nothing else.
//!
//! The claim comes before its PV. It names that PV, so nothing provisions another, and it holds the name.

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Facts {
    pub is_begun: bool,
    pub is_in_trash: bool,
    pub claim: FoundClaim,
    pub volume: FoundVolume,
}

/// What has the claim's name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FoundClaim {
    Vacant,
    /// It names the PV.
    Ours {
        is_bound: bool,
    },
    Foreign,
}

/// What has the PV's name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FoundVolume {
    Vacant,
    /// The one that was released, and would have the image deleted again.
    Old,
    /// It has the image, and is for our claim.
    Ours {
        has_its_policy: bool,
    },
    Foreign,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Step {
    Begin,
    RestoreImage,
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
    VolumeNameTaken,
    OldVolume,
}

pub fn next_step(&Facts { is_begun, is_in_trash, claim, volume }: &Facts) -> Step {
    match (claim, volume) {
        (_, FoundVolume::Old) => Step::Refuse(NameConflict::OldVolume),
        (FoundClaim::Foreign, _) => Step::Refuse(NameConflict::ClaimNameTaken),
        (_, FoundVolume::Foreign) => Step::Refuse(NameConflict::VolumeNameTaken),
        // A PV that we have not begun to make is someone's own, and so is its policy.
        (_, FoundVolume::Ours { .. }) if !is_begun => Step::Refuse(NameConflict::VolumeNameTaken),
        _ if !is_begun => Step::Begin,
        _ if is_in_trash => Step::RestoreImage,
        (FoundClaim::Vacant, _) => Step::CreateClaim,
        (_, FoundVolume::Vacant) => Step::CreateVolume,
        (FoundClaim::Ours { is_bound: false }, _) => Step::AwaitBinding,
        (_, FoundVolume::Ours { has_its_policy: false }) => Step::RestorePolicy,
        (_, FoundVolume::Ours { .. }) => Step::Finish,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_policy_comes_last_and_nothing_is_done_around_a_stranger() {
        let claims = [
            FoundClaim::Vacant,
            FoundClaim::Ours { is_bound: false },
            FoundClaim::Ours { is_bound: true },
            FoundClaim::Foreign,
        ];
        let ours = |has_its_policy| FoundVolume::Ours { has_its_policy };
        let volumes = [FoundVolume::Vacant, FoundVolume::Old, ours(false), ours(true), FoundVolume::Foreign];
        for (claim, volume) in claims.into_iter().flat_map(|claim| volumes.map(|volume| (claim, volume))) {
            for (is_begun, is_in_trash) in [(false, false), (false, true), (true, false), (true, true)] {
                let facts = Facts { is_begun, is_in_trash, claim, volume };
                let has_stranger =
                    claim == FoundClaim::Foreign || matches!(volume, FoundVolume::Old | FoundVolume::Foreign);
                let is_safe = match next_step(&facts) {
                    Step::Refuse(_) => has_stranger || !is_begun,
                    _ if has_stranger => false,
                    Step::Begin => !is_begun,
                    Step::RestoreImage => is_begun,
                    Step::CreateClaim | Step::CreateVolume | Step::AwaitBinding => is_begun && !is_in_trash,
                    Step::RestorePolicy | Step::Finish => {
                        claim == FoundClaim::Ours { is_bound: true } && !is_in_trash
                    }
                };
                assert!(is_safe, "{:?} in {facts:?}", next_step(&facts));
            }
        }
    }
}
