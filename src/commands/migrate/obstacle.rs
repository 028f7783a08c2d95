use strum::{Display, EnumIter};

use crate::kubernetes::api::ApiError;
use crate::kubernetes::locate::VolumeError;
use crate::model::Reason;

/// Why a volume or a class is left as it is.
#[derive(Debug, Clone, PartialEq)]
pub struct Obstacle {
    pub reason: ObstacleReason,
    pub detail: String,
    pub silent: Option<Silent>,
}

/// What has not answered, if that is the cause.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Silent {
    ApiServer,
    Monitors,
}

impl Obstacle {
    pub fn remedy(&self) -> &'static str {
        match self.silent {
            Some(Silent::Monitors) => {
                "Bring the monitors back. If they have been replaced, name the new ones with --monitor-map, or for a clusterID in ceph-csi's ConfigMap."
            }
            Some(Silent::ApiServer) | None => self.reason.remedy(),
        }
    }
}

/// The names are a promise to users, and docs/migrate.md explains each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum ObstacleReason {
    WrongCluster,
    CsiSecretUnusable,
    DriverMissing,
    CreateRefused,
    ForeignFinalizer,
    NameTaken,
    InUse,
    InUseElsewhere,
    NodeNotReady,
    ImageMissing,
    ImageTooSmall,
    ImageShared,
    ImageUnfinished,
    #[strum(to_string = "FORMAT_1")]
    Format1,
    CannotMount,
    FlexVolume,
    ClaimLost,
    HandleTaken,
    JournalTaken,
    Expanding,
    Deleting,
    Binding,
    SharedFileSystem,
    SharedBlockDevice,
    MountedWritable,
    EphemeralClaim,
    PodNotReplaceable,
    RollingOut,
    EvictionRefused,
    LocalData,
    SeveralPods,
    Managed,
    InTreeUnavailable,
    VolumesRemain,
    Provisioning,
    PodNotReady,
    Stopped,
    TimedOut,
    Failed,
}

impl ObstacleReason {
    pub fn because(self, detail: impl ToString) -> Obstacle {
        Obstacle { reason: self, detail: detail.to_string(), silent: None }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::WrongCluster => {
                "Name a --csi-class whose clusterID is the image's cluster, with no RADOS namespace."
            }
            Self::CsiSecretUnusable => {
                "Give the class Secrets whose user has `profile rbd` on the image's pool and data pool."
            }
            Self::DriverMissing => "Run ceph-csi's node plugin on every node that the pod may go to.",
            Self::CreateRefused => {
                "Grant the right, or exempt the object from the admission rule that refuses it."
            }
            Self::ForeignFinalizer => "Have the finalizer's owner let go of it.",
            Self::NameTaken => {
                "Set the other PV to Retain and delete it, stop whatever made it, and run this again."
            }
            Self::InUse => "Stop the pods, or add --restart-pods.",
            Self::InUseElsewhere => {
                "Wait for the node to let go, or close the client that `rbd status` names."
            }
            Self::NodeNotReady => {
                "Bring the node back. If it is dead for good, power it off and delete the Node."
            }
            Self::ImageMissing => {
                "Look for the image with `rbd-sidecar list POOL --trash`, or delete the PV."
            }
            Self::ImageTooSmall => "Grow the image to the PV's capacity with `rbd-sidecar resize`.",
            Self::ImageShared => "Set both PVs to Retain, then delete the one that is wrong.",
            Self::ImageUnfinished => "Finish that work first, as the cause says.",
            Self::Format1 => "Convert the image to format 2 with `rbd migration`, while nothing uses it.",
            Self::CannotMount => {
                "Change the image with `rbd feature`, or name a --csi-class with other mapOptions or `mounter: rbd-nbd`. Copy the files of any other file system to a new claim."
            }
            Self::FlexVolume => {
                "Set the PV to Retain, and re-create it as a static volume of ceph-csi's (docs/expansion.md)."
            }
            Self::ClaimLost => {
                "Run this with the --state-namespace that has its record. If there is none, create the PV again from a backup, with Retain."
            }
            Self::SharedBlockDevice => {
                "Add ReadWriteOnce to the PV's access modes, which keeps it to one node, or add --allow-shared-block."
            }
            Self::HandleTaken => "Add --rename, which gives the image a name of its own.",
            Self::JournalTaken => {
                "Find the volume that ceph-csi has under this UUID or PV name; remove the entry only if there is none."
            }
            Self::Expanding => "Let the expansion finish; `rbd-sidecar audit` says what it waits for.",
            Self::Deleting => "Let the deletion finish, or set a Released PV to Retain to keep it.",
            Self::Binding => "Wait until the claim is Bound.",
            Self::SharedFileSystem => {
                "Set the PV to ReadWriteOnce; ceph-csi does not mount a file system for several writers."
            }
            Self::MountedWritable => {
                "Add ReadWriteOnce to the PV's access modes, or mount the claim with readOnly."
            }
            Self::EphemeralClaim => {
                "Give the pod's template a class of ceph-csi's; the claim goes with its pod."
            }
            Self::PodNotReplaceable => "Stop the pod yourself, or let it finish, and run this again.",
            Self::RollingOut => "Let the rollout finish.",
            Self::EvictionRefused => "Wait until the disruption budget allows it, or stop the pod yourself.",
            Self::LocalData => "Add --delete-local-data if the pod can lose that data.",
            Self::SeveralPods => "Add --restart-all-pods to evict them together.",
            Self::Managed => {
                "Pause that tool, add --allow-managed, and give the tool the manifest shown in place of its own."
            }
            Self::InTreeUnavailable => "Keep the volume with ceph-csi.",
            Self::VolumesRemain => "Move the class's other volumes first; -A selects all namespaces.",
            Self::Provisioning => "Wait until the claim is Bound, or delete it.",
            Self::PodNotReady => {
                "Read the pod's events and mend the cause, or take the volume back with --undo; then run this again."
            }
            Self::Stopped => "Run this again once the cause is gone.",
            Self::TimedOut => "Remove the cause or raise --timeout, and run this again.",
            Self::Failed => "Remove the cause, and run this again.",
        }
    }
}

impl From<VolumeError> for Obstacle {
    fn from(error: VolumeError) -> Self {
        let silent = match error.ceph_reason() {
            Some(Reason::ImageNotFound) => return ObstacleReason::ImageMissing.because(error),
            Some(Reason::ClusterUnreachable) => Some(Silent::Monitors),
            _ => error.is_api_unreachable().then_some(Silent::ApiServer),
        };
        Self { silent, ..ObstacleReason::Failed.because(error) }
    }
}

impl From<ApiError> for Obstacle {
    fn from(error: ApiError) -> Self {
        VolumeError::Api(error).into()
    }
}
