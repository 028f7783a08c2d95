//! Takes the steps that replace a StatefulSet by one with a larger template.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::amount::Amount;
use super::claims::list_claims;
use super::error::GrowError;
use super::plan::{Facts, FoundSet, Step, next_step};
use super::record::GrowthRecord;
use super::statefulset::{has_surplus_pods, rehearse_set};
use crate::kubernetes::Context;
use crate::kubernetes::api::{
    ApiError, ApiErrorKind, Precondition, Selection, Stored, Whole, as_manifest, record_of,
};
use crate::kubernetes::objects::{WorkloadOf, split_ordinal};
use crate::kubernetes::records::{Growth, GrowthStage, RETENTION, TemplateGrowth, deletes_claims};
use crate::kubernetes::steps::{Flow, Halt, Patience, Steps};

/// The controller repeats a refused write of a set's status for a moment, and by name. A successor that came too soon
/// would get the old set's `observedGeneration`, which is never lowered.
const STATUS_RETRY_TIME: Duration = Duration::from_millis(200);
const ATTEMPTS_TO_PUT_BACK: usize = 10;

pub struct SetReplacement<'a, 'r> {
    pub context: &'a Context,
    pub record: &'a mut GrowthRecord<'r>,
    pub growth: &'a mut Growth,
    pub template: TemplateGrowth,
    /// Whether the set's successor has been seen.
    pub is_created: bool,
}

pub struct Observation {
    facts: Facts,
    set: Option<Arc<Stored<Whole<StatefulSet>>>>,
    owned_claims: Vec<Arc<Stored<Whole<PersistentVolumeClaim>>>>,
}

impl Steps for SetReplacement<'_, '_> {
    type Observation = Observation;
    type Step = Step;
    type Error = GrowError;

    fn subject(&self) -> String {
        format!("StatefulSet {}", self.template.set)
    }

    async fn observe(&mut self) -> Result<Observation, GrowError> {
        let Self { context, template, .. } = &*self;
        let key = template.key();
        let stage = self.growth.stage;
        let set = context.reader.get::<Whole<StatefulSet>>(&key.0).await?;
        let found = match &set {
            Some(set) => classify(&set.json, stage, template)?,
            None => FoundSet::Vacant,
        };
        let is_owned = |claim: &Stored<Whole<PersistentVolumeClaim>>| {
            let mut owners = claim.json["metadata"]["ownerReferences"].as_array().into_iter().flatten();
            owners.any(|owner| owner["uid"] == template.replaced["metadata"]["uid"])
        };
        let owned_claims =
            context.reader.collect_if(&Selection::within(Some(key.namespace())), is_owned).await?;
        let has_surplus_pods = has_surplus_pods(context, &key, &template.replaced).await?;
        self.is_created = matches!(found, FoundSet::Successor { .. });
        let facts = Facts { stage, set: found, owns_claims: !owned_claims.is_empty(), has_surplus_pods };
        Ok(Observation { facts, set, owned_claims })
    }

    fn decide(&self, observation: &Observation) -> Step {
        next_step(&observation.facts)
    }

    async fn take(
        &mut self,
        step: Step,
        Observation { set, owned_claims, .. }: Observation,
    ) -> Result<Flow, GrowError> {
        let writer = &self.context.writer;
        match (step, &set) {
            (Step::Save | Step::Announce, Some(set)) => self.save(&set.json, step).await?,
            (Step::KeepClaims, Some(set)) => {
                drop(writer.patch(set, Precondition::Unchanged, when_deleted("Retain")).await?)
            }
            (Step::Disown, _) => {
                let owner = json!({"$patch": "delete", "uid": self.template.replaced["metadata"]["uid"]});
                let patch = json!({"metadata": {"ownerReferences": [owner]}});
                for claim in &owned_claims {
                    writer.patch(claim, Precondition::SameObject, patch.clone()).await?;
                }
            }
            (Step::Delete, Some(set)) => writer.delete_alone(set).await?,
            (Step::Create, _) => {
                sleep(STATUS_RETRY_TIME).await;
                writer.create::<StatefulSet>(&self.template.set, &self.template.manifest()).await?
            }
            (Step::Abandon(how), _) => {
                let size = Amount::To(self.template.to);
                // The record stays, so that the same command does not add its share to the claims again.
                let notes = vec![format!(
                    "Someone else has {how} the StatefulSet; its template needs --size {size}."
                )];
                self.record
                    .save(&Growth {
                        stage: GrowthStage::Applied,
                        template: None,
                        notes,
                        ..self.growth.clone()
                    })
                    .await?;
                return Err(GrowError::Overtaken { set: self.template.set.clone(), how, size });
            }
            (Step::Stop, _) => {
                let namespace = self.context.state_namespace.clone();
                return Err(GrowError::StaleReplicas { set: self.template.set.clone(), namespace });
            }
            (Step::Finish, _) => return Ok(Flow::Done),
            (Step::Wait(_), _) | (Step::Save | Step::Announce | Step::KeepClaims | Step::Delete, None) => {}
        }
        Ok(Flow::Continue)
    }

    /// A quota frees the old set's place only once its controller has seen the set go.
    fn is_passing(&self, error: &GrowError) -> bool {
        matches!(error, GrowError::Api(error) if error.is_passing() || error.exceeds_quota())
    }

    fn may_stop(&self) -> bool {
        self.growth.stage != GrowthStage::Replacing || self.is_created
    }
}

impl SetReplacement<'_, '_> {
    pub async fn run(mut self, patience: &Patience) -> Result<(), GrowError> {
        let Err(halt) = patience.run(&mut self).await else { return Ok(self.note_late_claims().await?) };
        let error = match halt {
            Halt::Failed(error) | Halt::TimedOut { cause: Some(error), .. } => error,
            Halt::TimedOut { step: Some(Step::Wait(what)), .. } => {
                GrowError::TimedOut(format!("{}: {what}", self.subject()))
            }
            Halt::TimedOut { .. } => GrowError::TimedOut(format!("{} to stop changing", self.subject())),
            Halt::Interrupted => GrowError::Interrupted,
        };
        if !matches!(error, GrowError::Concurrent) {
            self.put_policy_back().await;
        }
        Err(error)
    }

    async fn save(&mut self, set: &Value, step: Step) -> Result<(), GrowError> {
        let is_first = self.growth.stage == GrowthStage::Claims;
        let deletes_claims = deletes_claims(set) || self.template.deletes_claims && !is_first;
        let template = TemplateGrowth { replaced: set.clone(), deletes_claims, ..self.template.clone() };
        let stage = match step {
            Step::Announce => {
                // The set may have been changed, and must still be fit to create.
                rehearse_set(self.context, &template).await?;
                GrowthStage::Replacing
            }
            _ if is_first => GrowthStage::Template,
            _ => self.growth.stage,
        };
        let growth = Growth { stage, template: Some(template.clone()), ..self.growth.clone() };
        self.record.save(&growth).await?;
        *self.growth = growth;
        self.template = template;
        Ok(())
    }

    /// After a failure with the old set still in place. If this fails too, the next run has the record.
    async fn put_policy_back(&mut self) {
        // Its controller answers the change of policy with writes of its own, which conflict with ours.
        for _ in 0..ATTEMPTS_TO_PUT_BACK {
            match self.try_to_put_policy_back().await {
                Err(GrowError::Api(error)) if error.kind == ApiErrorKind::Conflict => {}
                _ => return,
            }
        }
    }

    async fn try_to_put_policy_back(&mut self) -> Result<(), GrowError> {
        let Observation { facts, set: Some(set), .. } = self.observe().await? else { return Ok(()) };
        if !matches!(facts.set, FoundSet::Original { .. }) || facts.stage == GrowthStage::Claims {
            return Ok(());
        }
        if self.template.deletes_claims {
            self.context.writer.patch(&set, Precondition::Unchanged, when_deleted("Delete")).await?;
        }
        self.growth.stage = GrowthStage::Claims;
        self.record.save(self.growth).await
    }

    async fn note_late_claims(&mut self) -> Result<(), ApiError> {
        let TemplateGrowth { template, to, .. } = &self.template;
        let key = self.template.key();
        let stem = format!("{template}-{}", key.name());
        for claim in list_claims(self.context, &Selection::within(Some(key.namespace()))).await? {
            let is_of_the_template = matches!(split_ordinal(claim.name.name()), (of, Some(_)) if of == stem);
            if is_of_the_template && claim.request.max(claim.resize.capacity) < *to {
                let note = format!(
                    "Claim {} is smaller than the template; grow it with --size {}.",
                    claim.name,
                    Amount::To(*to)
                );
                self.growth.notes.push(note);
            }
        }
        Ok(())
    }
}

/// A finalizer would keep the old set from going, and an owner would make its own new one.
fn is_unattached(set: &Value) -> bool {
    ["finalizers", "ownerReferences"].iter().all(|list| set["metadata"][list].get(0).is_none())
}

fn when_deleted(policy: &str) -> Value {
    json!({"spec": {RETENTION: {"whenDeleted": policy}}})
}

fn classify(set: &Value, stage: GrowthStage, template: &TemplateGrowth) -> Result<FoundSet, ApiError> {
    let metadata = &set["metadata"];
    let workload =
        record_of::<WorkloadOf<StatefulSet>>(set)?.map(|found| found.0.clone()).unwrap_or_default();
    if metadata["uid"] != template.replaced["metadata"]["uid"] {
        let has_new_size = workload
            .claim_templates
            .iter()
            .any(|its| its.name == template.template && its.request >= template.to);
        return Ok(FoundSet::Successor {
            has_new_size,
            is_noticed: !set["status"]["observedGeneration"].is_null(),
        });
    }
    let is_saved = stage != GrowthStage::Claims && as_manifest(set) == as_manifest(&template.replaced);
    Ok(if workload.is_deleting {
        FoundSet::Leaving {
            is_saved,
            keeps_pods: metadata["finalizers"].as_array().into_iter().flatten().any(|name| name == "orphan"),
        }
    } else {
        FoundSet::Original {
            is_saved,
            deletes_claims: deletes_claims(set),
            is_settled: !workload.is_rolling_out && is_unattached(set),
        }
    })
}
