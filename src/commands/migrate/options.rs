//! What a run of `migrate` is asked to do.

use crate::kubernetes::objects::{Driver, NamedObject};

pub struct MigrateOptions {
    pub scope: Scope,
    pub to: Driver,
    /// `None` for the only one that fits.
    pub csi_class: Option<String>,
    pub csi_instance: String,
    pub apply: bool,
    pub rename: bool,
    pub keep_delete_policy: bool,
    pub replace_classes: bool,
    pub permissions: Permissions,
}

#[derive(Debug, Clone)]
pub struct Scope {
    /// Empty for every volume of the namespace.
    pub targets: Vec<NamedObject>,
    /// `None` for all, and then also for the volumes that have no claim.
    pub namespace: Option<String>,
    /// Of the claims.
    pub labels: Option<String>,
    pub class: Option<String>,
}

/// What the operator has allowed, each by a flag that says so.
#[derive(Debug, Clone, Copy, Default)]
pub struct Permissions {
    pub restart_pods: bool,
    pub restart_all_pods: bool,
    pub delete_local_data: bool,
    pub allow_managed: bool,
    pub allow_shared_block: bool,
}
