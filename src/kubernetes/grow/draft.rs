//! Reads what a run is about, checks all of it, and drafts the record. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, ResourceQuota};
use serde_json::Value;
use uuid::Uuid;

use super::apply::request_patch;
use super::checks::{ClassLookup, claim_refusal, growth_of, quota_refusals, statefulset_room, template_size};
use super::{GrowError, Grower};
use crate::kubernetes::api::{
    ApiError, ApiErrorKind, NamespacedName, Rehearsal, Selection, Stored, Whole, manager_of, record_of,
};
use crate::kubernetes::volumes::saved_growths::{Growth, Stage, TemplateGrowth, deletes_claims};
use crate::kubernetes::volumes::{Claim, Class, NamedObject, Workload, WorkloadOf, split_ordinal};
use crate::model::size::{as_written, human};

type Claims = Vec<Arc<Stored<Claim>>>;
/// Claims, each with the size that it is to ask for.
type Edits = [(Arc<Stored<Claim>>, u64)];

impl Grower<'_> {
    pub(super) async fn draft(&self) -> Result<Growth, GrowError> {
        let (name, flags) = (self.record_name(), self.flags());
        let mut growth = Growth {
            name,
            flags,
            stage: Stage::Claims,
            claims: Vec::new(),
            template: None,
            notes: Vec::new(),
        };
        let mut refusals = Vec::new();
        let claims = match &self.options.target {
            Some(NamedObject::StatefulSet(name)) => {
                self.draft_set(&self.key_of(name), &mut growth, &mut refusals).await?
            }
            Some(NamedObject::Claim(name)) => self.draft_claim(&self.key_of(name), &mut growth).await?,
            Some(NamedObject::Volume(_)) => {
                return Err(GrowError::Usage("name the volume's claim, as pvc/NAME".into()));
            }
            None => Some(self.claims(&self.options.selection).await?)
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
        if let (Some(template), true) = (&growth.template, refusals.is_empty()) {
            growth.notes.extend(self.rehearse_set(template).await?);
        }
        if refusals.is_empty() { Ok(growth) } else { Err(GrowError::Refused(refusals)) }
    }

    pub(super) async fn claims(&self, selection: &Selection) -> Result<Claims, ApiError> {
        let mut claims = self.reader.collect::<Claim>(selection).await?;
        claims.retain(|claim| !claim.is_deleting);
        claims.sort_by(|a, b| split_ordinal(&a.name.0).cmp(&split_ordinal(&b.name.0)));
        Ok(claims)
    }

    async fn draft_claim(&self, key: &NamespacedName, growth: &mut Growth) -> Result<Claims, GrowError> {
        let missing = || GrowError::NotFound(format!("claim {key}"));
        let whole = self.reader.get::<Whole<PersistentVolumeClaim>>(&key.0).await?.ok_or_else(missing)?;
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
        refusals: &mut Vec<String>,
    ) -> Result<Claims, GrowError> {
        let missing = || GrowError::NotFound(format!("StatefulSet {key}"));
        let whole = self.reader.get::<Whole<StatefulSet>>(&key.0).await?.ok_or_else(missing)?;
        let (object, set) =
            (&whole.json, record_of::<WorkloadOf<StatefulSet>>(&whole.json)?.ok_or_else(missing)?);
        let (name, from) = self.choose_template(&set.0)?;
        let mut claims = self.claims(&Selection::within(Some(key.namespace()))).await?;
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
        } else if set.0.is_rolling_out || self.has_surplus_pods(key, object).await? {
            Some(
                "it is in the middle of a rollout or of scaling down, and re-creating it could restart pods"
                    .into(),
            )
        } else {
            None
        };
        refusals
            .extend(why_not.map(|why| format!("StatefulSet {key}: {why}; --claims-only leaves it alone")));
        let (set, replaced, deletes_claims) = (key.to_string(), object.clone(), deletes_claims(object));
        growth.template = Some(TemplateGrowth { set, template: name, from, to, replaced, deletes_claims });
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

    async fn check_claims(&self, edits: &Edits) -> Result<Vec<String>, ApiError> {
        let mut classes = BTreeMap::new();
        for name in BTreeSet::from_iter(edits.iter().map(|(claim, _)| claim.class.to_string())) {
            let class = self.look_up_class(&name).await?;
            classes.insert(name, class);
        }
        let (mut refusals, mut more) = (Vec::new(), BTreeMap::<_, BTreeMap<_, u64>>::new());
        for &(ref claim, to) in edits {
            let class = claim.class.to_string();
            refusals.extend(
                classes.get(&class).and_then(|class| claim_refusal(claim, class, to, self.options.max_size)),
            );
            let sum = more.entry(claim.name.namespace()).or_default().entry(class).or_default();
            *sum = sum.saturating_add(to.saturating_sub(claim.request));
        }
        for (namespace, more) in more {
            let quotas =
                self.reader.collect::<Whole<ResourceQuota>>(&Selection::within(Some(namespace))).await?;
            refusals.extend(quotas.iter().flat_map(|quota| quota_refusals(&quota.json, &more)));
        }
        Ok(refusals)
    }

    async fn look_up_class(&self, name: &str) -> Result<ClassLookup, ApiError> {
        if !NamespacedName::new("a", name).is_valid() {
            return Ok(ClassLookup::Missing);
        }
        match self.reader.get::<Class>(name).await {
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
    ) -> Result<Vec<String>, ApiError> {
        let mut answers = Vec::new();
        for (claim, to) in edits {
            answers.push(self.writer.rehearse_patch(claim, request_patch(*to)).await.map(drop));
        }
        if let Some(template) = template
            && let Some(set) = record_of::<Whole<StatefulSet>>(&template.replaced)?
        {
            answers.push(self.writer.rehearse_delete(&set).await);
        }
        let refusals = answers.into_iter().filter_map(Result::err);
        refusals.map(|error| if error.is_passing() { Err(error) } else { Ok(error.to_string()) }).collect()
    }

    /// Under a free name, since only then does the API server show what its webhooks make of the set. Returns a
    /// note if that could not be tried.
    pub(super) async fn rehearse_set(&self, template: &TemplateGrowth) -> Result<Option<String>, GrowError> {
        let mut manifest = template.manifest();
        manifest["metadata"]["name"] = format!("grow-{}", Uuid::new_v4().simple()).into();
        let mut note = None;
        let mut admitted =
            self.writer.create_record::<Whole<StatefulSet>>(&template.set, &manifest, Rehearsal::Yes).await;
        // The copy is one set too many, but the real one takes the place of the old.
        if admitted.as_ref().is_err_and(ApiError::exceeds_quota)
            && self.is_at_quota_of_sets(&template.set).await?
            && let Some(old) = record_of::<Whole<StatefulSet>>(&template.replaced)?
        {
            admitted = self.writer.rehearse_patch(&old, serde_json::json!({})).await;
            note = Some("The namespace is at its quota of StatefulSets, so webhooks were asked about an update of the set, not about creating it.".into());
        }
        let why = match admitted {
            Ok(Some(admitted)) if admitted.json["spec"]["template"] == manifest["spec"]["template"] => {
                return Ok(note);
            }
            Ok(_) => "an admission webhook would change its pods' template, which restarts them".into(),
            Err(error) if error.is_passing() => return Err(error.into()),
            Err(error) => error.to_string(),
        };
        Err(GrowError::Refused(vec![format!(
            "StatefulSet {}: {why}; --claims-only leaves it alone",
            template.set
        )]))
    }

    /// Beyond a quota, not even the old set's place would be free.
    async fn is_at_quota_of_sets(&self, set: &str) -> Result<bool, ApiError> {
        let selection = Selection::within(Some(NamespacedName(set.into()).namespace()));
        let quotas = self.reader.collect::<Whole<ResourceQuota>>(&selection).await?;
        Ok(quotas.iter().filter_map(|quota| statefulset_room(&quota.json)).min()
            == Some(std::cmp::Ordering::Equal))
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
