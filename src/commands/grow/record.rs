//! The saved record of a growth. Each write names the version that was last seen, which keeps two runs apart.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Namespace;

use super::claims::find_claim;
use super::error::GrowError;
use super::options::GrowOptions;
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, ApiErrorKind, Whole};
use crate::kubernetes::objects::NamedObject;
use crate::kubernetes::records::{Growth, GrowthStage, RecordHandle};

pub struct GrowthRecord<'a> {
    handle: RecordHandle<'a, Growth>,
    is_relative: bool,
}

impl<'a> GrowthRecord<'a> {
    /// Drops a record of objects that no longer exist.
    pub async fn open(context: &'a Context, options: &GrowOptions) -> Result<Self, GrowError> {
        let mut handle = context.records().handle::<Growth>(&options.record_name());
        match handle.reload().await {
            // A run that needs a record fails when it saves it, before any change.
            Err(error) if error.kind == ApiErrorKind::Forbidden => {}
            read => read?,
        }
        if let Some(growth) = handle.get() {
            if !is_about_the_target(growth, options) {
                return Err(GrowError::ForeignRecord(handle.key.to_string()));
            }
            if is_outdated(context, growth).await? {
                handle.delete().await?;
            }
        }
        Ok(Self { handle, is_relative: options.amount.is_relative() })
    }

    pub fn saved(&self) -> Option<&Growth> {
        self.handle.get()
    }

    /// Setting claims to a given size can simply be repeated, so it needs no rights to the state namespace.
    pub async fn save(&mut self, growth: &Growth) -> Result<(), GrowError> {
        let exists = self.saved().is_some();
        if !exists && growth.template.is_none() && !self.is_relative {
            return Ok(());
        }
        self.handle.save(growth).await.map_err(|error| {
            let is_taken_over = error.is_conflict() || exists && error.kind == ApiErrorKind::NotFound;
            if is_taken_over { GrowError::Concurrent } else { error.into() }
        })
    }

    pub async fn delete(&mut self) -> Result<(), ApiError> {
        self.handle.delete().await
    }
}

/// A sidecar may write in the state namespace, and must not gain the rights of whoever runs this.
fn is_about_the_target(growth: &Growth, options: &GrowOptions) -> bool {
    let namespace = options.selection.namespace.as_ref();
    let is_in_scope = |key: &str| namespace.is_none_or(|namespace| key.starts_with(&format!("{namespace}/")));
    let is_the_set = growth.template.as_ref().is_none_or(|template| {
        matches!(&options.target, Some(NamedObject::StatefulSet(name))
            if *options.key_of(name).0 == *template.set && template.replaced["metadata"]["name"] == **name)
    });
    growth.name == options.record_name()
        && is_the_set
        && growth.claims.iter().all(|claim| is_in_scope(&claim.claim))
}

/// Whether all that the record is about has gone, whatever has the same names now.
async fn is_outdated(context: &Context, growth: &Growth) -> Result<bool, ApiError> {
    for claim in &growth.claims {
        if find_claim(context, claim).await?.is_some() {
            return Ok(false);
        }
    }
    let Some(template) = &growth.template else { return Ok(true) };
    let old = &template.replaced["metadata"];
    let set = context.reader.get::<Whole<StatefulSet>>(&template.set).await?;
    if set.is_some_and(|set| set.json["metadata"]["uid"] == old["uid"]) {
        return Ok(false);
    }
    if growth.stage != GrowthStage::Replacing {
        return Ok(true);
    }
    // We may have deleted the set ourselves. It comes back only into the namespace that it was in, which is
    // one that is no younger. These times sort as text.
    let namespace = context.reader.get::<Whole<Namespace>>(template.key().namespace()).await?;
    Ok(namespace.is_none_or(|namespace| {
        namespace.json["metadata"]["creationTimestamp"].as_str() > old["creationTimestamp"].as_str()
    }))
}
