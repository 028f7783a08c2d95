//! Enlarges claims, and the template of their StatefulSet. It works with any driver, and needs no Ceph.
//!
//! `draft` reads and checks, and `apply` loops over the pure `plan`. The expansion itself is the work of
//! our expander or of a CSI driver, which `wait` follows.

mod amount;
mod apply;
mod checks;
mod draft;
mod plan;
mod record;
mod wait;

use std::time::Duration;

pub use self::amount::Amount;
pub use self::record::{ClaimGrowth, Growth};
pub use self::wait::ClaimState;
use super::api::{ApiError, ApiErrorKind, NamespacedName, Reader, Selection, Writer};
use super::volumes::{Saveable, Saved, SavedRecord, Target, stable_hash};
use crate::fault::hold_at;
use crate::model::Size;

pub struct GrowOptions {
    /// `None` for the claims that the selection's labels give.
    pub target: Option<Target>,
    pub selection: Selection,
    pub amount: Amount,
    pub template: Option<String>,
    pub claims_only: bool,
    pub max_size: Size,
    pub state_namespace: String,
    pub wait: bool,
    pub timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum GrowError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{0} does not exist")]
    NotFound(String),
    #[error("{0}")]
    Usage(String),
    #[error("nothing was changed. {}", .0.join(". "))]
    Refused(Vec<String>),
    #[error("an earlier run is unfinished; first run it again, with {0}")]
    OtherRun(String),
    #[error("gave up waiting for {0}; run the same command again to finish")]
    TimedOut(String),
    #[error(
        "the claims are enlarged, but someone else has {how} StatefulSet {set}, so it is left alone; its template needs --size {size}"
    )]
    Overtaken { set: String, how: &'static str, size: Amount },
    #[error(
        "StatefulSet {set} has more pods than it had replicas, so it is not re-created; its copy is in a ConfigMap \
         growth-… in namespace {namespace}. Create it with the right replicas, and run this again"
    )]
    StaleReplicas { set: String, namespace: String },
}

pub struct Outcome {
    pub growth: Growth,
    /// One for each claim.
    pub states: Vec<ClaimState>,
}

/// One run.
struct Grower<'a> {
    reader: &'a Reader,
    writer: &'a Writer,
    options: GrowOptions,
}

pub async fn run(
    reader: &Reader,
    writer: &Writer,
    options: GrowOptions,
    on_change: impl Fn(&ClaimGrowth, &ClaimState),
) -> Result<Outcome, GrowError> {
    let grower = Grower { reader, writer, options };
    let saved = grower.saved().await?.map(|saved| saved.0.clone());
    let (mut growth, is_resumed) = match saved {
        Some(saved)
            if saved.flags == grower.flags()
                && (grower.options.amount.is_relative() || !saved.is_finished()) =>
        {
            (saved, true)
        }
        Some(saved) if !saved.is_finished() => return Err(GrowError::OtherRun(saved.flags)),
        _ => (grower.draft().await?, false),
    };
    let mut states = vec![ClaimState::Planned; growth.claims.len()];
    if !writer.is_dry_run() {
        if !is_resumed {
            grower.save(&growth).await?;
            hold_at("drafted");
        }
        grower.apply(&mut growth).await?;
        hold_at("applied");
        states.fill(ClaimState::Requested);
        if grower.options.wait {
            states = grower.wait(&growth.claims, on_change).await?;
        }
        // Whoever repeats a command that did not succeed means the same growth, and not another on top of it.
        if !grower.options.wait
            || states.iter().all(|state| matches!(state, ClaimState::Grown | ClaimState::WaitsForMount))
        {
            grower.forget().await?;
        }
    }
    if is_resumed {
        growth.notes.push("This continues an earlier run, with the sizes that it had worked out.".into());
    }
    Ok(Outcome { growth, states })
}

impl Grower<'_> {
    fn key_of(&self, name: &str) -> NamespacedName {
        NamespacedName::new(self.options.selection.namespace.as_deref().unwrap_or("default"), name)
    }

    fn record_name(&self) -> String {
        match &self.options.target {
            Some(target) => self.key_of(&target.to_string()).0.replace('/', "."),
            None => stable_hash(
                &serde_json::json!([self.options.selection.namespace, self.options.selection.labels])
                    .to_string(),
            ),
        }
    }

    fn flags(&self) -> String {
        let template =
            self.options.template.as_ref().map(|name| format!(" --template {name}")).unwrap_or_default();
        format!(
            "--size {}{template}{}",
            self.options.amount,
            if self.options.claims_only { " --claims-only" } else { "" }
        )
    }

    async fn saved(&self) -> Result<Option<SavedRecord<Growth>>, ApiError> {
        match Saved::get(self.reader, &self.options.state_namespace, &self.record_name()).await {
            // A run that needs a record fails when it saves it, before any change.
            Err(error) if error.kind == ApiErrorKind::Forbidden => Ok(None),
            saved => saved,
        }
    }

    /// Setting claims to a given size can simply be repeated, so it needs no rights to the state namespace.
    async fn save(&self, growth: &Growth) -> Result<(), ApiError> {
        if growth.template.is_none() && !self.options.amount.is_relative() {
            return Ok(());
        }
        Saved::put(self.writer, &self.options.state_namespace, self.saved().await?.as_ref(), growth).await
    }

    async fn forget(&self) -> Result<(), ApiError> {
        match self.saved().await? {
            Some(saved) => self.writer.delete(&saved).await,
            None => Ok(()),
        }
    }
}
