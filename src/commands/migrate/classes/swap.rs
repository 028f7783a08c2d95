//! Takes the steps that replace a class. Its record comes first, since for a moment that is the only copy.

use std::sync::Arc;

use k8s_openapi::api::storage::v1::StorageClass;

use crate::commands::migrate::obstacle::{Obstacle, ObstacleReason};
use crate::commands::migrate::report::{State, Verdict};
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, Selection, Stored, Whole};
use crate::kubernetes::objects::{Claim, Driver};
use crate::kubernetes::records::{RecordHandle, SavedClass};
use crate::kubernetes::steps::{Flow, Halt, Patience, Steps};

const DEFAULT_MARKS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

/// What has the class's name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FoundClass {
    /// The old one, as the gates saw it.
    Old,
    Vacant,
    /// One of the driver that it is to have.
    New,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr)]
pub enum Step {
    #[strum(to_string = "class-saved")]
    Save,
    #[strum(to_string = "class-deleted")]
    Delete,
    #[strum(to_string = "class-created")]
    Create,
    Finish,
    /// Someone else has changed, deleted or replaced it.
    Stop,
}

fn next_step(found: FoundClass, is_saved: bool) -> Step {
    match found {
        FoundClass::Old if is_saved => Step::Delete,
        FoundClass::Old => Step::Save,
        FoundClass::Vacant if is_saved => Step::Create,
        FoundClass::New if is_saved => Step::Finish,
        FoundClass::Vacant | FoundClass::New | FoundClass::Other => Step::Stop,
    }
}

pub struct ClassSwap<'a> {
    context: &'a Context,
    record: SavedClass,
    /// `None` if an earlier run has deleted it.
    old: Option<Arc<Stored<Whole<StorageClass>>>>,
    verdict: &'a mut Verdict,
    saved: RecordHandle<'a, SavedClass>,
    is_saved: bool,
}

impl<'a> ClassSwap<'a> {
    pub fn new(
        context: &'a Context,
        record: SavedClass,
        old: Option<Arc<Stored<Whole<StorageClass>>>>,
        verdict: &'a mut Verdict,
    ) -> Self {
        Self {
            context,
            saved: context.records().handle(&record.class),
            is_saved: old.is_none(),
            record,
            old,
            verdict,
        }
    }

    pub async fn run(mut self, patience: &Patience) -> Result<(), Obstacle> {
        self.verdict.state = if self.is_saved { State::Unfinished } else { State::Left };
        patience.run(&mut self).await.map_err(|halt| match halt {
            Halt::Failed(error) | Halt::TimedOut { cause: Some(error), .. } => error.into(),
            Halt::TimedOut { .. } => ObstacleReason::TimedOut.because("the old class does not go"),
            Halt::Interrupted => ObstacleReason::Stopped.because("the run was interrupted"),
        })
    }

    async fn finish(&mut self) -> Result<(), ApiError> {
        let notes = self.classless_claims().await?;
        match self.record.to {
            Driver::InTree => {
                self.saved.reload().await?;
                self.saved.delete().await?;
            }
            Driver::Csi => {
                self.saved.overwrite(&SavedClass { is_finished: true, ..self.record.clone() }).await?
            }
        }
        self.verdict.notes.extend(notes);
        self.verdict.state = State::Moved;
        Ok(())
    }

    /// A claim that was created while the default class was away got none.
    async fn classless_claims(&self) -> Result<Vec<String>, ApiError> {
        let annotations = &self.record.manifest(self.record.to)["metadata"]["annotations"];
        if !DEFAULT_MARKS.iter().any(|mark| annotations[mark] == "true") {
            return Ok(Vec::new());
        }
        let is_classless = |claim: &Stored<Claim>| claim.class.is_empty() && claim.volume.is_empty();
        let claims = self.context.reader.collect_if(&Selection::default(), is_classless).await?;
        let note = |claim: &Arc<Stored<Claim>>| {
            format!(
                "claim {} has no class, perhaps because it was created meanwhile; before 1.26, create it again",
                claim.name
            )
        };
        Ok(claims.iter().map(note).collect())
    }
}

impl Steps for ClassSwap<'_> {
    type Observation = FoundClass;
    type Step = Step;
    type Error = ApiError;

    fn subject(&self) -> String {
        format!("StorageClass {}", self.record.class)
    }

    async fn observe(&mut self) -> Result<FoundClass, ApiError> {
        let new = self.record.manifest(self.record.to);
        Ok(match self.context.reader.get::<Whole<StorageClass>>(&self.record.class).await? {
            None => FoundClass::Vacant,
            Some(now) if self.old.as_ref().is_some_and(|old| old.version == now.version) => FoundClass::Old,
            Some(now) if now.json["provisioner"] == new["provisioner"] => FoundClass::New,
            Some(_) => FoundClass::Other,
        })
    }

    fn decide(&self, found: &FoundClass) -> Step {
        next_step(*found, self.is_saved)
    }

    async fn take(&mut self, step: Step, _: FoundClass) -> Result<Flow, ApiError> {
        let Self { context, record, .. } = &*self;
        match (step, &self.old) {
            (Step::Save, _) => {
                // A write that fails may still have landed.
                self.verdict.state = State::Unfinished;
                self.saved.overwrite(&self.record).await?;
                self.is_saved = true;
            }
            (Step::Delete, Some(old)) => context.writer.delete(old).await?,
            // Until this works, no claim of the class is served.
            (Step::Create, _) => {
                context.writer.create::<StorageClass>(&record.class, record.manifest(record.to)).await?
            }
            (Step::Finish, _) => return self.finish().await.map(|()| Flow::Done),
            (Step::Stop, _) | (Step::Delete, None) => {
                self.verdict
                    .obstacles
                    .push(ObstacleReason::Failed.because("someone else has changed it meanwhile"));
                return Ok(Flow::Done);
            }
        }
        Ok(Flow::Continue)
    }

    fn is_passing(&self, error: &ApiError) -> bool {
        error.is_passing()
    }

    fn may_stop(&self) -> bool {
        !self.is_saved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_goes_only_once_it_is_saved_and_only_as_the_gates_saw_it() {
        for (found, unsaved, saved) in [
            (FoundClass::Old, Step::Save, Step::Delete),
            (FoundClass::Vacant, Step::Stop, Step::Create),
            (FoundClass::New, Step::Stop, Step::Finish),
            (FoundClass::Other, Step::Stop, Step::Stop),
        ] {
            assert_eq!([next_step(found, false), next_step(found, true)], [unsaved, saved], "{found:?}");
        }
    }
}
