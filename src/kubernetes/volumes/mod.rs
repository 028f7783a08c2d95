//! What the features know of volumes: their records, where their images are, and how they grow.

mod all_workloads;
mod causes;
mod claim;
mod class;
mod credentials;
mod csi_config;
mod error;
mod fields;
pub mod growth;
#[cfg(test)]
mod growth_tests;
mod locator;
mod memo;
mod named_object;
mod place;
#[cfg(test)]
mod record_tests;
mod saved;
pub mod saved_claims;
pub mod saved_growths;
mod saved_moves;
mod store;
mod summary;
mod table;
mod volume;
mod workload;

pub use all_workloads::{AllWorkloads, NamedWorkload};
pub use causes::Causes;
pub use claim::{
    Claim, Condition, FINALIZER_OWNER, PLACEMENT, PROVISIONING_FINALIZER, Progress, ResizeStatus,
    Unprovisioned,
};
pub use class::{Class, ClassFilter};
pub use credentials::{Login, MonitorMapping, kubelet_objection};
pub use error::{ClaimError, VolumeError};
pub use fields::AccessMode;
pub use locator::{ClaimLocation, Location, Locator, LocatorOptions, Route};
pub use named_object::{NamedObject, split_ordinal};
pub use place::Place;
pub use saved::{Saveable, Saved, SavedRecord, stable_hash};
pub use saved_moves::{Driver, Form, SavedClass, SavedImage, SavedMove, is_released};
pub use store::Store;
pub use summary::{Describer, ExplainedCondition, VolumeSummary, how_to_restore};
pub use volume::{PRE_RESIZE_CAPACITY, PROVISIONED_BY, Phase, Source, Volume};
pub use workload::{ClaimSource, Owner, PodVolume, Workload, WorkloadOf};
