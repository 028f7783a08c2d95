//! What a run of `grow` sets out to do. Saved, it lets the next run finish. A stored format.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::handle::Saveable;
use crate::kubernetes::api::{NamespacedName, as_manifest};
use crate::model::size::as_written;

pub const RETENTION: &str = "persistentVolumeClaimRetentionPolicy";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Growth {
    /// The same for every run on the same object.
    pub name: String,
    /// The flags that were given. Only a run with the same ones resumes it.
    pub flags: String,
    pub stage: GrowthStage,
    pub claims: Vec<ClaimGrowth>,
    pub template: Option<TemplateGrowth>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GrowthStage {
    Claims,
    /// The StatefulSet may have been told to keep its claims.
    Template,
    /// The StatefulSet may have been deleted by us.
    Replacing,
    Applied,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClaimGrowth {
    /// `NAMESPACE/NAME`.
    pub claim: String,
    pub uid: Uuid,
    /// The larger of its request and its capacity.
    pub from: u64,
    pub to: u64,
    /// Whether it had the size already.
    #[serde(default)]
    pub is_unchanged: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TemplateGrowth {
    /// `NAMESPACE/NAME`.
    pub set: String,
    pub template: String,
    pub from: u64,
    pub to: u64,
    /// The whole StatefulSet.
    pub replaced: Value,
    /// Whether it had `whenDeleted: Delete`, which is off while it is replaced.
    pub deletes_claims: bool,
}

impl TemplateGrowth {
    pub fn key(&self) -> NamespacedName {
        NamespacedName(self.set.as_str().into())
    }
    pub fn manifest(&self) -> Value {
        let mut manifest = as_manifest(&self.replaced);
        for template in manifest["spec"]["volumeClaimTemplates"].as_array_mut().into_iter().flatten() {
            if template["metadata"]["name"] == *self.template {
                template["spec"]["resources"]["requests"]["storage"] = as_written(self.to).into();
            }
        }
        if self.deletes_claims {
            manifest["spec"][RETENTION]["whenDeleted"] = "Delete".into();
        }
        manifest
    }
}

pub fn deletes_claims(set: &Value) -> bool {
    set["spec"][RETENTION]["whenDeleted"] == "Delete"
}

impl Saveable for Growth {
    const KIND: &str = "growth";

    fn is_finished(&self) -> bool {
        matches!(self.stage, GrowthStage::Claims | GrowthStage::Applied)
    }
}
