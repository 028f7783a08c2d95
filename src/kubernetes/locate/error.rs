use crate::kubernetes::api::{ApiError, ApiErrorKind, NamespacedName};
use crate::model::{Error, Monitors, Reason};

/// Why the work on a volume stopped.
#[derive(Debug, Clone, thiserror::Error)]
pub enum VolumeError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{} [{}]", .0, .0.reason)]
    Ceph(#[from] Error),
    #[error("{:?} is not a valid name for a Secret", .0.to_string())]
    SecretMisnamed(NamespacedName),
    #[error("Secret {0} does not exist; create it with the Ceph key")]
    SecretMissing(NamespacedName),
    #[error("Secret {0} is unusable: {1}")]
    SecretUnusable(NamespacedName, Error),
    #[error("the key in Secret {} does not work: {} [{}]", .0, .1, .1.reason)]
    KeyRefused(NamespacedName, Error),
    #[error("reading Secret {0} is forbidden; grant `get` on it (the chart's `secrets` value)")]
    SecretForbidden(NamespacedName),
    #[error(
        "no Secret is named for it, and monitors {0} are not the server's own; set adminSecretName in the \
         StorageClass, or give the server that cluster's --monitors and --key-file"
    )]
    NoCredentials(Monitors),
    #[error("ceph-csi's volumes need --csi-config-map NAMESPACE/NAME")]
    CsiConfigNotNamed,
    #[error(
        "no ConfigMap of ceph-csi's has clusterID {cluster_id:?} in the namespaces that its classes name ({searched}); \
         give --csi-config-map NAMESPACE/NAME"
    )]
    CsiConfigNotFound { cluster_id: String, searched: String },
    #[error("ConfigMaps {choices} differ about clusterID {cluster_id:?}; choose one with --csi-config-map")]
    CsiConfigAmbiguous { cluster_id: String, choices: String },
    #[error("ConfigMap {0} does not exist; correct --csi-config-map")]
    CsiConfigMissing(NamespacedName),
    #[error("ConfigMap {0} is unusable: {1}")]
    CsiConfigUnusable(NamespacedName, Error),
    #[error("volume {0} is unusable: {1}")]
    VolumeUnusable(String, Error),
    #[error("it is a FlexVolume, which does not say how to reach its cluster")]
    Flex,
    /// No failure: a dry run has reached the point where it would change an image.
    #[error("this is a dry run")]
    DryRun,
}

/// Why a claim's name does not lead to an image.
#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error("there is no such claim; see `rbd-sidecar volumes -A`")]
    Missing,
    #[error("it is not bound to a volume")]
    NotBound,
    #[error("it was deleted more than once; name one of its images: {}", .0.join(", "))]
    DeletedOften(Vec<String>),
    #[error("its volume {0} is gone, or is no RBD volume")]
    NotRbd(String),
    #[error(transparent)]
    Volume(#[from] VolumeError),
}

impl From<ApiError> for ClaimError {
    fn from(error: ApiError) -> Self {
        Self::Volume(error.into())
    }
}

impl VolumeError {
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Api(error) if error.is_conflict())
    }

    pub fn is_api_unreachable(&self) -> bool {
        matches!(self, Self::Api(error) if error.kind == ApiErrorKind::Unreachable)
    }

    /// Whether the Secret itself needs mending, as opposed to our right to read it.
    pub fn is_bad_secret(&self) -> bool {
        matches!(
            self,
            Self::SecretMisnamed(_)
                | Self::SecretMissing(_)
                | Self::SecretUnusable(..)
                | Self::KeyRefused(..)
        )
    }

    pub fn is_missing_image(&self) -> bool {
        matches!(
            self.ceph_reason(),
            Some(Reason::ImageNotFound | Reason::PoolNotFound | Reason::NamespaceNotFound)
        )
    }

    pub fn ceph_reason(&self) -> Option<Reason> {
        if let Self::Ceph(error) = self { Some(error.reason) } else { None }
    }
}
