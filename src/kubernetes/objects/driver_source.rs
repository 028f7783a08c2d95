//! The part of a PV that leads to its image, in the form of either driver.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::class::Class;
use crate::kubernetes::api::NamespacedName;
use crate::model::{Error, ImageRef, User};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Driver {
    InTree,
    Csi,
}

impl Driver {
    pub fn other(self) -> Self {
        if self == Self::Csi { Self::InTree } else { Self::Csi }
    }
}

/// `spec.rbd` or `spec.csi`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum DriverSource {
    InTree(RbdSource),
    Csi(CsiSource),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RbdSource {
    pub monitors: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    pub image: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    #[serde(flatten)]
    pub mount: MountFields,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CsiSource {
    pub driver: String,
    pub volume_handle: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub volume_attributes: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_stage_secret_ref: Option<SecretRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller_expand_secret_ref: Option<SecretRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller_publish_secret_ref: Option<SecretRef>,
    #[serde(flatten)]
    pub mount: MountFields,
}

/// What both drivers have in common, and the fields that we do not know.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MountFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fs_type: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SecretRef {
    pub name: String,
    /// `None` for the claim's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

impl From<&NamespacedName> for SecretRef {
    fn from(secret: &NamespacedName) -> Self {
        Self { name: secret.name().into(), namespace: Some(secret.namespace().into()) }
    }
}

impl RbdSource {
    /// As the old provisioner wrote it, but with no monitors yet.
    pub fn of_class(class: &Class, image: &ImageRef, fs_type: Option<&str>) -> Result<Self, Error> {
        // Kubelet passes it to `rbd --id`, which refuses the `client.` that people put in classes.
        let parameter = if class.parameter("userId").is_some() { "userId" } else { "adminId" };
        let user = class.parameter(parameter).unwrap_or("admin").parse::<User>();
        let secret_ref = class.parameter("userSecretName").map(|name| SecretRef {
            name: name.into(),
            namespace: class.parameter("userSecretNamespace").map(Into::into),
        });
        Ok(Self {
            monitors: Vec::new(),
            pool: Some(image.pool.name.to_string()),
            image: image.name.to_string(),
            user: Some(
                user.map_err(|error| error.about(format_args!("parameter {parameter}")))?.as_str().into(),
            ),
            secret_ref,
            mount: MountFields { fs_type: fs_type.map(Into::into), ..MountFields::default() },
        })
    }
    pub fn pool(&self) -> &str {
        self.pool.as_deref().unwrap_or("rbd")
    }

    /// `POOL/IMAGE`.
    pub fn image_path(&self) -> String {
        format!("{}/{}", self.pool(), self.image)
    }
}

impl CsiSource {
    /// Empty if it has none of this name.
    pub fn attribute(&self, name: &str) -> &str {
        self.volume_attributes.get(name).map_or("", String::as_str)
    }
}

impl DriverSource {
    pub fn driver(&self) -> Driver {
        match self {
            Self::InTree(_) => Driver::InTree,
            Self::Csi(_) => Driver::Csi,
        }
    }

    pub fn mount(&self) -> &MountFields {
        match self {
            Self::InTree(RbdSource { mount, .. }) | Self::Csi(CsiSource { mount, .. }) => mount,
        }
    }

    /// Whether the two lead to an image in the same way, whatever their options and Secrets.
    pub fn has_same_target(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::InTree(a), Self::InTree(b)) => {
                a.monitors == b.monitors && a.image_path() == b.image_path()
            }
            (Self::Csi(a), Self::Csi(b)) => a.driver == b.driver && a.volume_handle == b.volume_handle,
            _ => false,
        }
    }
}
