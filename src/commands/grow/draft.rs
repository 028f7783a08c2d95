//! Reads what a run is about, checks all of it, and drafts the record. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, ResourceQuota};
use serde_json::Value;

use super::checks::{ClassLookup, claim_refusal, growth_of, quota_refusals, template_size};
use super::claims::{list_claims, request_patch};
use super::error::GrowError;
use super::options::GrowOptions;
use super::statefulset::{has_surplus_pods, rehearse_set, set_refusal};
use crate::commands::by_cause::Affected;
use crate::kubernetes::Context;
use crate::kubernetes::api::{
    ApiError, ApiErrorKind, NamespacedName, Selection, Stored, Whole, manager_of, record_of,
};
use crate::kubernetes::objects::{Claim, Class, NamedObject, Workload, WorkloadOf};
use crate::kubernetes::records::{Growth, GrowthStage, TemplateGrowth, deletes_claims};
use crate::model::size::{as_written, human};

type Claims = Vec<Arc<Stored<Claim>>>;
/// Claims, each with the size that it is to ask for.
type Edits = [(Arc<Stored<Claim>>, u64)];

pub struct Drafter<'a> {
    pub context: &'a Context,
    pub options: &'a GrowOptions,
}

impl Drafter<'_> {
    pub async fn draft(&self) -> Result<Growth, GrowError> {
        let mut growth = Growth {
            name: self.options.record_name(),
            flags: self.options.flags(),
            stage: GrowthStage::Claims,
            claims: Vec::new(),
            template: None,
            notes: Vec::new(),
        };
        let mut refusals = Vec::new();
        let claims = match &self.options.target {
            Some(NamedObject::StatefulSet(name)) => {
                self.draft_set(&self.options.key_of(name), &mut growth, &mut refusals).await?
            }
            Some(NamedObject::Claim(name)) => {
                self.draft_claim(&self.options.key_of(name), &mut growth).await?
            }
            Some(NamedObject::Volume(_)) => {
                return Err(GrowError::Usage("name the volume's claim, as pvc/NAME".into()));
            }
            None => Some(list_claims(self.context, &self.options.selection).await?)
                .filter(|claims| !claims.is_empty())
                .ok_or_else(|| GrowError::NotFound("a claim with these labels".into()))?,
        };
        growth.claims = Vec::from_iter(claims.iter().map(|claim| growth_of(claim, self.options.amount)));
        let edits = claims.into_iter().zip(&growth.claims).filter(|(_, growth)| !growth.is_unchanged);
        let edits = Vec::from_iter(edits.map(|(claim, growth)| (claim, growth.to)));
        refusals.extend(self.check_claims(&edits).await?);
        if refusals.is_empty() {
            refusals.extend(self.rehearse(&edits, growth.template.as_ref()).await?);
        }
        if let Some(template) = growth.template.as_ref().filter(|_| refusals.is_empty()) {
            growth.notes.extend(rehearse_set(self.context, template).await?);
        }
        if refusals.is_empty() { Ok(growth) } else { Err(GrowError::Refused(refusals)) }
    }

    async fn draft_claim(&self, key: &NamespacedName, growth: &mut Growth) -> Result<Claims, GrowError> {
        let missing = || GrowError::NotFound(format!("claim {key}"));
        let whole =
            self.context.reader.get::<Whole<PersistentVolumeClaim>>(&key.0).await?.ok_or_else(missing)?;
        let claim = record_of::<Claim>(&whole.json)?.ok_or_else(missing)?;
        let planned = growth_of(&claim, self.options.amount);
        if !planned.is_unchanged && manager_of(&whole.json).is_some() {
            growth.notes.push(value_to_follow(&whole.json, "spec", planned.to));
        }
        Ok(vec![claim])
    }

    async fn draft_set(
        &self,
        key: &NamespacedName,
        growth: &mut Growth,
        refusals: &mut Vec<Affected>,
    ) -> Result<Claims, GrowError> {
        let missing = || GrowError::NotFound(format!("StatefulSet {key}"));
        let whole = self.context.reader.get::<Whole<StatefulSet>>(&key.0).await?.ok_or_else(missing)?;
        let object = &whole.json;
        let set = record_of::<WorkloadOf<StatefulSet>>(&whole.json)?.ok_or_else(missing)?;
        let (name, from) = self.choose_template(&set.0)?;
        let mut claims = list_claims(self.context, &Selection::within(Some(key.namespace()))).await?;
        claims.retain(|claim| {
            set.0.template_of(key.name(), claim.name.name()).is_some_and(|of| of.name == name)
        });

        let amount = self.options.amount;
        let to = template_size(amount, from, claims.iter().map(|claim| growth_of(claim, amount).to));
        if to != from {
            growth.notes.push(value_to_follow(
                object,
                &format!("spec.volumeClaimTemplates[{name}].spec"),
                to,
            ));
        }
        if to == from || self.options.claims_only || object["metadata"]["ownerReferences"].get(0).is_some() {
            growth.notes.extend((to != from).then(|| {
                format!("The template stays as it is, so until then a new replica gets {}.", human(from))
            }));
            return Ok(claims);
        }
        let why_not = if to < from {
            Some(format!("its template asks for {} already", human(from)))
        } else if to > self.options.max_size.bytes() {
            Some(format!("{} is above --max-image-size", human(to)))
        } else if set.0.is_deleting || object["metadata"]["finalizers"].get(0).is_some() {
            Some("it is being deleted or has a finalizer, so it cannot be re-created".into())
        } else if set.0.is_rolling_out || has_surplus_pods(self.context, key, object).await? {
            Some(
                "it is in the middle of a rollout or of scaling down, and re-creating it could restart pods"
                    .into(),
            )
        } else {
            None
        };
        refusals.extend(why_not.map(|why| set_refusal(key, &why)));
        growth.template = Some(TemplateGrowth {
            set: key.to_string(),
            template: name,
            from,
            to,
            replaced: object.clone(),
            deletes_claims: deletes_claims(object),
        });
        Ok(claims)
    }

    /// Its name and its size.
    fn choose_template(&self, set: &Workload) -> Result<(String, u64), GrowError> {
        let mut chosen = set.claim_templates.clone();
        chosen.retain(|template| self.options.template.as_ref().is_none_or(|name| *name == template.name));
        let names = Vec::from_iter(set.claim_templates.iter().map(|template| &*template.name));
        match &chosen[..] {
            [template] => Ok((template.name.clone(), template.request)),
            _ if names.is_empty() => Err(GrowError::Usage(
                "the StatefulSet has no template for claims; name its claim, as pvc/NAME".into(),
            )),
            _ => Err(GrowError::Usage(format!(
                "choose one of the StatefulSet's templates with --template: {}",
                names.join(", ")
            ))),
        }
    }

    async fn check_claims(&self, edits: &Edits) -> Result<Vec<Affected>, ApiError> {
        let mut classes = BTreeMap::new();
        for name in BTreeSet::from_iter(edits.iter().map(|(claim, _)| claim.class.to_string())) {
            let class = self.look_up_class(&name).await?;
            classes.insert(name, class);
        }
        let mut refusals = Vec::new();
        let mut more = BTreeMap::<_, BTreeMap<_, u64>>::new();
        for &(ref claim, to) in edits {
            let class = claim.class.to_string();
            let why_not =
                classes.get(&class).and_then(|class| claim_refusal(claim, class, to, self.options.max_size));
            refusals.extend(why_not.map(|why| Affected::new(claim.subject(), why)));
            let sum = more.entry(claim.name.namespace()).or_default().entry(class).or_default();
            *sum = sum.saturating_add(to.saturating_sub(claim.request));
        }
        for (namespace, more) in more {
            let quotas = self
                .context
                .reader
                .collect::<Whole<ResourceQuota>>(&Selection::within(Some(namespace)))
                .await?;
            refusals.extend(quotas.iter().flat_map(|quota| quota_refusals(&quota.json, &more)));
        }
        Ok(refusals)
    }

    async fn look_up_class(&self, name: &str) -> Result<ClassLookup, ApiError> {
        if !NamespacedName::new("a", name).is_valid() {
            return Ok(ClassLookup::Missing);
        }
        match self.context.reader.get::<Class>(name).await {
            Err(error) if error.kind == ApiErrorKind::Forbidden => Ok(ClassLookup::Unknown),
            found => {
                Ok(found?
                    .map_or(ClassLookup::Missing, |class| ClassLookup::Found(class.record.clone().into())))
            }
        }
    }

    /// Has the API server judge every write, which covers rights, LimitRanges and webhooks.
    async fn rehearse(
        &self,
        edits: &Edits,
        template: Option<&TemplateGrowth>,
    ) -> Result<Vec<Affected>, ApiError> {
        let writer = &self.context.writer;
        let mut refusals = Vec::new();
        for (claim, to) in edits {
            match writer.rehearse_patch(claim, request_patch(*to)).await {
                Ok(_) => {}
                Err(error) if error.is_passing() => return Err(error),
                Err(error) => {
                    let names = vec![(claim.name.to_string(), "CLAIM"), (claim.name.name().into(), "NAME")];
                    refusals.push(Affected { names, ..Affected::new(claim.subject(), error) });
                }
            }
        }
        if let Some(template) = template
            && let Some(set) = record_of::<Whole<StatefulSet>>(&template.replaced)?
        {
            match writer.rehearse_delete(&set).await {
                Ok(()) => {}
                Err(error) if error.is_passing() => return Err(error),
                Err(error) => refusals.push(set_refusal(&template.key(), &error.to_string())),
            }
        }
        Ok(refusals)
    }
}

fn value_to_follow(object: &Value, spec: &str, size: u64) -> String {
    let setting = format!("{spec}.resources.requests.storage to {}", as_written(size));
    match (manager_of(object), object["metadata"]["annotations"]["meta.helm.sh/release-name"].as_str()) {
        (Some(manager), Some(release)) => format!(
            "{manager} manages it, as release {release}. Set the value behind {setting}, often persistence.size, or the next upgrade may fail."
        ),
        (Some(manager), None) => format!("{manager} manages it. There, set {setting}."),
        (None, _) => format!("In its manifest, set {setting}."),
    }
}
