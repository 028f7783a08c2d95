//! What a run of `grow` is asked to do.

use serde_json::json;

use super::amount::Amount;
use crate::kubernetes::api::{NamespacedName, Selection};
use crate::kubernetes::objects::NamedObject;
use crate::kubernetes::records::stable_hash;
use crate::model::size::Size;

pub struct GrowOptions {
    /// `None` for the claims that the selection's labels give.
    pub target: Option<NamedObject>,
    pub selection: Selection,
    pub amount: Amount,
    pub template: Option<String>,
    pub claims_only: bool,
    pub max_size: Size,
    pub wait: bool,
}

impl GrowOptions {
    pub(super) fn key_of(&self, name: &str) -> NamespacedName {
        NamespacedName::new(self.selection.namespace.as_deref().unwrap_or("default"), name)
    }

    /// The same for every run on the same objects. A stored format.
    pub(super) fn record_name(&self) -> String {
        match &self.target {
            Some(target) => self.key_of(&target.to_string()).0.replace('/', "."),
            None => stable_hash(&json!([self.selection.namespace, self.selection.labels]).to_string()),
        }
    }

    /// Only a run with the same ones resumes a record. A stored format.
    pub(super) fn flags(&self) -> String {
        let template = self.template.as_ref().map(|name| format!(" --template {name}")).unwrap_or_default();
        let claims_only = if self.claims_only { " --claims-only" } else { "" };
        format!("--size {}{template}{claims_only}", self.amount)
    }
}
