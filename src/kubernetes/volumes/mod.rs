//! What the features know of volumes: their records, where their images are, and how they grow.

mod all_workloads;
mod causes;
mod claim;
mod class;
mod credentials;
mod csi_config;
mod error;
mod fields;
mod fresh;
pub mod growth;
#[cfg(test)]
mod growth_tests;
mod locator;
mod memo;
mod named_object;
#[cfg(test)]
mod record_tests;
mod saved;
pub mod saved_claims;
mod saved_moves;
mod sharing;
mod store;
mod summary;
mod table;
mod volume;
mod workload;

pub use all_workloads::{AllWorkloads, NamedWorkload, pods_with_claim};
pub use causes::Causes;
pub use claim::{
    Claim, Condition, FINALIZER_OWNER, PLACEMENT, PROVISIONING_FINALIZER, Progress, ResizeStatus,
    Unprovisioned,
};
pub use class::{Class, ClassFilter};
pub use credentials::{Login, MonitorMapping, kubelet_objection};
pub use error::{ClaimError, VolumeError};
pub use fields::AccessMode;
pub use fresh::{FreshReader, list_namesakes};
pub use locator::{Location, Locator, LocatorOptions, Route};
pub use named_object::{NamedObject, split_ordinal};
pub use saved::{Saveable, Saved, SavedRecord, stable_hash};
pub use saved_moves::{Driver, Form, SavedClass, SavedImage, SavedMove, is_released};
pub use sharing::{Namesakes, Sharer, sharers};
pub use store::Store;
pub use summary::{Describer, VolumeSummary};
pub use volume::{PRE_RESIZE_CAPACITY, PROVISIONED_BY, Phase, Source, Volume};
pub use workload::{ClaimSource, Owner, PodVolume, Workload, WorkloadOf};
