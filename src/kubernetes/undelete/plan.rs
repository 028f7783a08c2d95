//! The next step in bringing a claim back, decided from what is observed and nothing else.
//!
//! The claim comes before its PV. It names that PV, so nothing provisions another, and it holds the name.

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Observed {
    pub is_begun: bool,
    pub is_in_trash: bool,
    pub claim: ClaimSlot,
    pub volume: VolumeSlot,
}

/// What has the claim's name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ClaimSlot {
    Vacant,
    /// It names the PV.
    Ours {
        is_bound: bool,
    },
    Foreign,
}

/// What has the PV's name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum VolumeSlot {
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
    Refuse(Obstacle),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    ClaimNameTaken,
    VolumeNameTaken,
    OldVolume,
}

pub fn next_step(&Observed { is_begun, is_in_trash, claim, volume }: &Observed) -> Step {
    match (claim, volume) {
        (_, VolumeSlot::Old) => Step::Refuse(Obstacle::OldVolume),
        (ClaimSlot::Foreign, _) => Step::Refuse(Obstacle::ClaimNameTaken),
        (_, VolumeSlot::Foreign) => Step::Refuse(Obstacle::VolumeNameTaken),
        // A PV that we have not begun to make is someone's own, and so is its policy.
        (_, VolumeSlot::Ours { .. }) if !is_begun => Step::Refuse(Obstacle::VolumeNameTaken),
        _ if !is_begun => Step::Begin,
        _ if is_in_trash => Step::RestoreImage,
        (ClaimSlot::Vacant, _) => Step::CreateClaim,
        (_, VolumeSlot::Vacant) => Step::CreateVolume,
        (ClaimSlot::Ours { is_bound: false }, _) => Step::AwaitBinding,
        (_, VolumeSlot::Ours { has_its_policy: false }) => Step::RestorePolicy,
        (_, VolumeSlot::Ours { .. }) => Step::Finish,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_policy_comes_last_and_nothing_is_done_around_a_stranger() {
        let claims = [
            ClaimSlot::Vacant,
            ClaimSlot::Ours { is_bound: false },
            ClaimSlot::Ours { is_bound: true },
            ClaimSlot::Foreign,
        ];
        let ours = |has_its_policy| VolumeSlot::Ours { has_its_policy };
        let volumes = [VolumeSlot::Vacant, VolumeSlot::Old, ours(false), ours(true), VolumeSlot::Foreign];
        for (claim, volume) in claims.into_iter().flat_map(|claim| volumes.map(|volume| (claim, volume))) {
            for (is_begun, is_in_trash) in [(false, false), (false, true), (true, false), (true, true)] {
                let observed = Observed { is_begun, is_in_trash, claim, volume };
                let has_stranger =
                    claim == ClaimSlot::Foreign || matches!(volume, VolumeSlot::Old | VolumeSlot::Foreign);
                let is_safe = match next_step(&observed) {
                    Step::Refuse(_) => has_stranger || !is_begun,
                    _ if has_stranger => false,
                    Step::Begin => !is_begun,
                    Step::RestoreImage => is_begun,
                    Step::CreateClaim | Step::CreateVolume | Step::AwaitBinding => is_begun && !is_in_trash,
                    Step::RestorePolicy | Step::Finish => {
                        claim == ClaimSlot::Ours { is_bound: true } && !is_in_trash
                    }
                };
                assert!(is_safe, "{:?} in {observed:?}", next_step(&observed));
            }
        }
    }
}
