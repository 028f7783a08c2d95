//! What the controllers and the commands note on a PV, where a claim's owner cannot write. Stored formats.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::images::HoldStamp;

pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// In place of the provisioner's name, so that the provisioner passes over the PV.
pub const HELD: &str = "rbd-sidecar/held";
pub const HOLD: &str = "rbd-sidecar/hold";
/// On the PV that `undelete --replace` has taken a name from: the PV that has the name now.
pub const REPLACED_BY: &str = "rbd-sidecar/replaced-by";
const AUTOGROWN: &str = "rbd-sidecar/autogrown";
/// For so long a step counts against the room in its pool.
const STEPS_COUNT_FOR: SignedDuration = SignedDuration::from_hours(1);

/// The terms on which a PV has been taken out of its provisioner's hands.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hold {
    /// The state namespace of the sidecar.
    pub by: String,
    pub period_seconds: u64,
    /// What the PV's annotation said before, if it had one.
    pub provisioner: Option<String>,
    /// From its release on.
    #[serde(flatten)]
    pub stamp: Option<HoldStamp>,
}

impl Hold {
    pub fn patch(&self) -> Value {
        json!({"metadata": {"annotations": {PROVISIONED_BY: HELD, HOLD: json!(self).to_string()}}})
    }

    pub fn hand_back_patch(&self) -> Value {
        json!({"metadata": {"annotations": {PROVISIONED_BY: self.provisioner, HOLD: null}}})
    }
}

/// The last growth that `--autogrow` has begun for a claim. It is written before the claim is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Autogrown {
    pub claim_uid: Uuid,
    pub to_bytes: u64,
    /// Whether the claim was seen to ask for that.
    pub is_requested: bool,
    /// The capacity in the figures on which it was decided.
    pub file_system_bytes: u64,
    /// The time of those figures, in seconds since the epoch by the clock of Prometheus.
    pub figures_time: i64,
    /// `FSID/POOL`, or empty if that could not be read.
    pub pool: String,
    /// The time and the bytes of this growth, and of those in the hour before it.
    pub steps: Vec<(Timestamp, u64)>,
}

impl Autogrown {
    pub fn recent_steps(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, u64)> {
        self.steps.iter().copied().filter(move |(time, _)| now.duration_since(*time) < STEPS_COUNT_FOR)
    }

    pub fn patch(&self) -> Value {
        json!({"metadata": {"annotations": {AUTOGROWN: json!(self).to_string()}}})
    }
}
