//! Why the controllers' last attempt at an object failed, for the metrics.

use std::collections::HashMap;

use parking_lot::Mutex;
use uuid::Uuid;

use crate::kubernetes::expansion::ExpansionRefusal;
use crate::kubernetes::locate::VolumeError;
use crate::model::Reason;
use crate::telemetry::Cause;

/// By the UID of a claim or a PV.
#[derive(Default)]
pub struct Causes(Mutex<HashMap<Uuid, Cause>>);

impl Causes {
    pub fn note(&self, uid: Uuid, cause: impl Into<Cause>) {
        self.0.lock().insert(uid, cause.into());
    }

    pub fn of(&self, uid: Uuid) -> Option<Cause> {
        self.0.lock().get(&uid).copied()
    }

    pub fn retain(&self, still_waits: impl Fn(&Uuid) -> bool) {
        self.0.lock().retain(|uid, _| still_waits(uid));
    }
}

impl From<&VolumeError> for Cause {
    fn from(error: &VolumeError) -> Self {
        match error {
            VolumeError::SecretForbidden(_) => Self::SecretForbidden,
            _ if error.is_bad_secret() => Self::BadSecret,
            _ if error.is_missing_image() => Self::ImageMissing,
            VolumeError::Api(_) => Self::Kubernetes,
            VolumeError::Ceph(error) => match error.reason {
                Reason::KubernetesUnavailable | Reason::KubernetesForbidden => Self::Kubernetes,
                Reason::ImageBound => Self::ImageShared,
                Reason::ImageInUse => Self::ImageInUse,
                Reason::PoolFull => Self::PoolFull,
                _ => Self::Ceph,
            },
            _ => Self::Configuration,
        }
    }
}

impl From<&ExpansionRefusal> for Cause {
    fn from(refusal: &ExpansionRefusal) -> Self {
        match refusal {
            ExpansionRefusal::ForeignVolume => Self::Configuration,
            ExpansionRefusal::NoClass
            | ExpansionRefusal::ClassMissing(_)
            | ExpansionRefusal::ClassForbids(_) => Self::Class,
            ExpansionRefusal::TooLarge { .. } => Self::TooLarge,
            ExpansionRefusal::SharedImage(_) => Self::ImageShared,
        }
    }
}
