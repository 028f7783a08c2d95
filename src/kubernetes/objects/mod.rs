//! Kubernetes objects as the features see them: slim records, the store that keeps them, and the whole PV.

mod all_workloads;
mod claim;
mod class;
mod csi_class;
mod csi_handle;
mod driver_source;
mod fields;
mod fresh_lists;
mod manifest;
mod named_object;
mod node;
mod node_volumes;
mod pod;
mod preferences;
#[cfg(test)]
mod record_tests;
mod snapshot_content;
mod store;
mod table;
mod volume;
mod volume_notes;
mod workload;

pub use self::all_workloads::{AllWorkloads, NamedWorkload};
pub use self::claim::{
    Claim, FINALIZER_OWNER, PLACEMENT, PROVISIONING_FINALIZER, ResizeCondition, ResizeState, ResizeStatus,
    Unprovisioned,
};
pub use self::class::{Class, ClassFilter};
pub use self::csi_class::{CsiClass, CsiClassError, CsiImage, CsiSecrets, DELETION_SECRET};
pub use self::csi_handle::{ClusterId, CsiHandle};
pub use self::driver_source::{CsiSource, Driver, DriverSource, MountFields, RbdSource};
pub use self::fields::AccessMode;
pub use self::fresh_lists::FreshLists;
pub use self::manifest::{
    ATTACHER, ClaimRef, PROVISIONER_FINALIZER, ReclaimPolicy, VolumeManifest, VolumeMetadata, VolumeSpec,
    is_own_finalizer,
};
pub use self::named_object::{NamedObject, split_ordinal};
pub use self::node::{Node, Taint};
pub use self::pod::{Constraints, Pod};
pub use self::preferences::{AnnotatedNamespace, AnnotatedSet, Preferences, Preferred, switch};
pub use self::snapshot_content::{SnapshotContent, VolumeSnapshot, read_if_installed};
pub use self::store::Store;
pub use self::volume::{PRE_RESIZE_CAPACITY, Phase, Source, Volume, WITHOUT_IN_TREE};
pub use self::volume_notes::{Autogrown, HOLD, Hold, PROVISIONED_BY, REPLACED_BY};
pub use self::workload::{Workload, WorkloadOf};
