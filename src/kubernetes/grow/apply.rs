//! Carries out a growth: the claims first, and then the StatefulSet.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::amount::Amount;
use super::plan::{Observed, Slot, Step, next_step};
use super::{GrowError, Grower};
use crate::fault::hold_at;
use crate::kubernetes::api::{
    ApiError, NamespacedName, Precondition, Selection, Stored, Whole, as_manifest, record_of,
};
use crate::kubernetes::volumes::saved_growths::{
    ClaimGrowth, Growth, RETENTION, Stage, TemplateGrowth, deletes_claims,
};
use crate::kubernetes::volumes::{Claim, WorkloadOf, split_ordinal};
use crate::model::size::as_written;

const POLL: Duration = Duration::from_millis(100);

struct Look {
    observed: Observed,
    set: Option<Arc<Stored<Whole<StatefulSet>>>>,
    owned_claims: Vec<Arc<Stored<Whole<PersistentVolumeClaim>>>>,
}

pub fn request_patch(bytes: u64) -> Value {
    json!({"spec": {"resources": {"requests": {"storage": as_written(bytes)}}}})
}

impl Grower<'_> {
    pub(super) async fn apply(&self, growth: &mut Growth) -> Result<(), GrowError> {
        if growth.stage == Stage::Claims {
            for claim in growth.claims.iter().filter(|claim| !claim.is_unchanged) {
                let patience = ExponentialBuilder::new()
                    .with_min_delay(POLL)
                    .without_max_times()
                    .with_total_delay(Some(self.options.timeout));
                (|| self.grow_claim(claim)).retry(patience).when(ApiError::is_passing).await?;
                hold_at("claim-edited");
            }
        }
        if let Some(mut template) = growth.template.clone().filter(|_| growth.stage != Stage::Applied) {
            let replaced = self.replace_set(growth, &mut template).await;
            if replaced.as_ref().is_err_and(|error| !matches!(error, GrowError::Concurrent)) {
                self.put_policy_back(growth, &template).await;
            }
            replaced?;
            growth.notes.extend(self.late_claims(&template).await?);
        }
        growth.stage = Stage::Applied;
        self.save(growth).await
    }

    async fn grow_claim(&self, ClaimGrowth { claim, uid, to, .. }: &ClaimGrowth) -> Result<(), ApiError> {
        match self.reader.get::<Claim>(claim).await? {
            Some(now) if now.uid == *uid && now.request < *to => {
                self.writer.patch(&now, Precondition::Unchanged, request_patch(*to)).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    async fn replace_set(&self, growth: &mut Growth, template: &mut TemplateGrowth) -> Result<(), GrowError> {
        let (mut last_step, mut since) = (None, Instant::now());
        loop {
            let is_late = since.elapsed() > self.options.timeout;
            let attempt = async {
                let look = self.look(growth.stage, template).await?;
                let step = next_step(&look.observed);
                self.take(step, &look, growth, template).await.map(|()| step)
            };
            match attempt.await {
                // Each step has the whole time, so that a long wait before the delete does not cut off the create.
                Ok(step) if last_step.replace(step) != Some(step) => {
                    hold_at(step.into());
                    since = Instant::now();
                }
                Ok(Step::Wait(what)) if is_late => {
                    return Err(GrowError::TimedOut(format!("StatefulSet {}: {what}", template.set)));
                }
                Ok(_) if is_late => {
                    return Err(GrowError::TimedOut(format!(
                        "StatefulSet {} to stop changing",
                        template.set
                    )));
                }
                Ok(_) => {}
                // A quota frees the old set's place only once its controller has seen the set go.
                Err(GrowError::Api(error)) if (error.is_passing() || error.exceeds_quota()) && !is_late => {
                    sleep(POLL).await
                }
                Err(error) => return Err(error),
            }
            if last_step == Some(Step::Finish) {
                return Ok(());
            }
        }
    }

    async fn look(&self, stage: Stage, template: &TemplateGrowth) -> Result<Look, ApiError> {
        let (key, uid) =
            (NamespacedName(template.set.as_str().into()), &template.replaced["metadata"]["uid"]);
        let set = self.reader.get::<Whole<StatefulSet>>(&key.0).await?;
        let slot = match &set {
            Some(set) => slot_of(&set.json, stage, template)?,
            None => Slot::Vacant,
        };
        let mut owned_claims = self
            .reader
            .collect::<Whole<PersistentVolumeClaim>>(&Selection::within(Some(key.namespace())))
            .await?;
        owned_claims.retain(|claim| {
            claim.json["metadata"]["ownerReferences"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|owner| owner["uid"] == *uid)
        });
        let has_surplus_pods = self.has_surplus_pods(&key, &template.replaced).await?;
        Ok(Look {
            observed: Observed { stage, set: slot, owns_claims: !owned_claims.is_empty(), has_surplus_pods },
            set,
            owned_claims,
        })
    }

    pub(super) async fn has_surplus_pods(&self, key: &NamespacedName, set: &Value) -> Result<bool, ApiError> {
        let first = set["spec"]["ordinals"]["start"].as_u64().unwrap_or(0);
        let wanted = first..first + set["spec"]["replicas"].as_u64().unwrap_or(1);
        let pods = self.reader.collect::<WorkloadOf<Pod>>(&Selection::within(Some(key.namespace()))).await?;
        let mut names = pods.iter().map(|pod| split_ordinal(&pod.identity.key));
        Ok(names.any(|(stem, ordinal)| {
            *stem == *key.0 && ordinal.is_some_and(|ordinal| !wanted.contains(&ordinal.into()))
        }))
    }

    async fn take(
        &self,
        step: Step,
        look: &Look,
        growth: &mut Growth,
        template: &mut TemplateGrowth,
    ) -> Result<(), GrowError> {
        let writer = self.writer;
        match (step, &look.set) {
            (Step::Save | Step::Announce, Some(set)) => {
                let is_first = growth.stage == Stage::Claims;
                let deletes_claims = deletes_claims(&set.json) || template.deletes_claims && !is_first;
                let saved = TemplateGrowth { replaced: set.json.clone(), deletes_claims, ..template.clone() };
                // The set may have been changed, and must still be fit to create.
                if step == Step::Announce {
                    self.rehearse_set(&saved).await?;
                }
                let stage = match step {
                    Step::Announce => Stage::Replacing,
                    _ if is_first => Stage::Template,
                    _ => growth.stage,
                };
                let updated = Growth { stage, template: Some(saved.clone()), ..growth.clone() };
                self.save(&updated).await?;
                (*growth, *template) = (updated, saved);
            }
            (Step::KeepClaims, Some(set)) => {
                drop(writer.patch(set, Precondition::Unchanged, when_deleted("Retain")).await?)
            }
            (Step::Disown, _) => {
                let owner = json!({"$patch": "delete", "uid": template.replaced["metadata"]["uid"]});
                for claim in &look.owned_claims {
                    writer
                        .patch(
                            claim,
                            Precondition::SameObject,
                            json!({"metadata": {"ownerReferences": [owner]}}),
                        )
                        .await?;
                }
            }
            (Step::Delete, Some(set)) => writer.delete_alone(set).await?,
            (Step::Create, _) => writer.create::<StatefulSet>(&template.set, &template.manifest()).await?,
            (Step::Wait(_), _) => sleep(POLL).await,
            (Step::Abandon(how), _) => {
                // The record stays, so that the same command does not add its share to the claims again.
                let note = format!(
                    "Someone else has {how} the StatefulSet; its template needs --size {}.",
                    Amount::To(template.to)
                );
                self.save(&Growth {
                    stage: Stage::Applied,
                    template: None,
                    notes: vec![note],
                    ..growth.clone()
                })
                .await?;
                return Err(GrowError::Overtaken {
                    set: template.set.clone(),
                    how,
                    size: Amount::To(template.to),
                });
            }
            (Step::Stop, _) => {
                return Err(GrowError::StaleReplicas {
                    set: template.set.clone(),
                    namespace: self.options.state_namespace.clone(),
                });
            }
            (Step::Finish, _) | (Step::Save | Step::Announce | Step::KeepClaims | Step::Delete, None) => {}
        }
        Ok(())
    }

    /// After a failure with the old set still in place. If this fails too, the next run has the record.
    async fn put_policy_back(&self, growth: &mut Growth, template: &TemplateGrowth) {
        let Ok(Look {
            observed: Observed { set: Slot::Original { .. }, stage: Stage::Template | Stage::Replacing, .. },
            set: Some(set),
            ..
        }) = self.look(growth.stage, template).await
        else {
            return;
        };
        if !template.deletes_claims
            || self.writer.patch(&set, Precondition::Unchanged, when_deleted("Delete")).await.is_ok()
        {
            growth.stage = Stage::Claims;
            let _ = self.save(growth).await;
        }
    }

    async fn late_claims(&self, template: &TemplateGrowth) -> Result<Vec<String>, ApiError> {
        let key = NamespacedName(template.set.as_str().into());
        let stem = format!("{}-{}", template.template, key.name());
        let mut claims = self.claims(&Selection::within(Some(key.namespace()))).await?;
        claims.retain(|claim| {
            matches!(split_ordinal(claim.name.name()), (of, Some(_)) if of == stem)
                && claim.request.max(claim.progress.capacity) < template.to
        });
        let note = |claim: &Arc<Stored<Claim>>| {
            format!(
                "Claim {} is smaller than the template; grow it with --size {}.",
                claim.name,
                Amount::To(template.to)
            )
        };
        Ok(claims.iter().map(note).collect())
    }
}

/// A finalizer would keep the old set from going, and an owner would make its own new one.
fn is_unattached(set: &Value) -> bool {
    ["finalizers", "ownerReferences"].iter().all(|list| set["metadata"][list].get(0).is_none())
}

fn when_deleted(policy: &str) -> Value {
    json!({"spec": {RETENTION: {"whenDeleted": policy}}})
}

fn slot_of(set: &Value, stage: Stage, template: &TemplateGrowth) -> Result<Slot, ApiError> {
    let (metadata, workload) = (
        &set["metadata"],
        record_of::<WorkloadOf<StatefulSet>>(set)?.map(|found| found.0.clone()).unwrap_or_default(),
    );
    if metadata["uid"] != template.replaced["metadata"]["uid"] {
        let has_new_size = workload
            .claim_templates
            .iter()
            .any(|its| its.name == template.template && its.request >= template.to);
        return Ok(Slot::Successor {
            has_new_size,
            is_noticed: !set["status"]["observedGeneration"].is_null(),
        });
    }
    let is_saved = stage != Stage::Claims && as_manifest(set) == as_manifest(&template.replaced);
    Ok(if workload.is_deleting {
        Slot::Leaving {
            is_saved,
            keeps_pods: metadata["finalizers"].as_array().into_iter().flatten().any(|name| name == "orphan"),
        }
    } else {
        Slot::Original {
            is_saved,
            deletes_claims: deletes_claims(set),
            is_settled: !workload.is_rolling_out && is_unattached(set),
        }
    })
}
