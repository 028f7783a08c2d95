//! What keeps an image from being whole. Every report words it through this type.

use std::fmt;

use jiff::Timestamp;

use super::ImageRef;

/// Work on an image that has begun and not ended. It is under way, or was interrupted.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageCondition {
    pub work: UnfinishedWork,
    /// Unknown if the mark has no time.
    pub since: Option<Timestamp>,
}

/// The gravest first. The names are a promise to users.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub enum UnfinishedWork {
    #[strum(serialize = "rollback-unfinished")]
    Rollback {
        /// `None` if the snapshot has been deleted since.
        snapshot: Option<String>,
        /// The one that holds the data from before the first attempt, if it is still there.
        safety_snapshot: Option<String>,
    },
    #[strum(serialize = "move-unfinished")]
    Move { volume: String, state_namespace: String },
    #[strum(serialize = "flatten-unfinished")]
    Flatten,
}

impl ImageCondition {
    pub fn kind(&self) -> &'static str {
        (&self.work).into()
    }

    /// What to do. A rollback destroys what was written since, so it is never advised without that warning.
    pub fn advice(&self, image: &ImageRef) -> String {
        match &self.work {
            UnfinishedWork::Rollback { snapshot, safety_snapshot } => {
                let finish = snapshot.iter().map(|name| format!("to {name:?} again to finish"));
                let undo = safety_snapshot.iter().map(|name| format!("to {name:?} to undo it"));
                let ways = match Vec::from_iter(finish.chain(undo)).join(", or ") {
                    ways if ways.is_empty() => "to another snapshot, or restore a backup".into(),
                    ways => ways,
                };
                format!(
                    "if nothing has written to it since, roll back {ways}; a rollback overwrites all later writes, so \
                     to keep those, check its file system and run `rbd-sidecar snapshot abandon-rollback {image}`"
                )
            }
            UnfinishedWork::Move { volume, state_namespace } => format!(
                "run `rbd-sidecar migrate pv/{volume} --state-namespace {state_namespace} --apply` with the flags of \
                 the move, in the cluster that began it"
            ),
            UnfinishedWork::Flatten => "repeat its `rbd-sidecar clone` with --flatten".into(),
        }
    }

    /// The condition and the advice.
    pub fn explain(&self, image: &ImageRef) -> String {
        format!("{self}; {}", self.advice(image))
    }
}

impl fmt::Display for ImageCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let since = self.since.map_or_else(|| "an unknown time".into(), |time| time.to_string());
        let (work, consequence) = match &self.work {
            UnfinishedWork::Rollback { snapshot: Some(name), .. } => {
                (format!("a rollback to {name:?}"), "it may be part old and part new")
            }
            UnfinishedWork::Rollback { snapshot: None, .. } => {
                ("a rollback to a snapshot that is now deleted".into(), "it may be damaged")
            }
            UnfinishedWork::Move { volume, .. } => {
                (format!("a move of volume {volume}"), "its PV may be missing")
            }
            UnfinishedWork::Flatten => ("a flatten".into(), "it still needs its parent"),
        };
        write!(f, "{work} began at {since} and has not finished, so {consequence}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_for_a_rollback_offers_only_snapshots_that_exist_and_always_warns() {
        for (snapshot, safety_snapshot, expected) in [
            (Some("s"), Some("b"), r#"roll back to "s" again to finish, or to "b" to undo it;"#),
            (Some("s"), None, r#"roll back to "s" again to finish;"#),
            (None, Some("b"), r#"roll back to "b" to undo it;"#),
            (None, None, "roll back to another snapshot, or restore a backup;"),
        ] {
            let work = UnfinishedWork::Rollback {
                snapshot: snapshot.map(String::from),
                safety_snapshot: safety_snapshot.map(String::from),
            };
            let advice = ImageCondition { work, since: None }.advice(&"kube/a".parse().unwrap());
            assert!(advice.contains(expected) && advice.contains("overwrites all later writes"), "{advice}");
        }
    }
}
