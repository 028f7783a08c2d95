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

use parking_lot::Mutex;

pub use self::amount::Amount;
use self::record::Stage;
pub use self::record::{ClaimGrowth, Growth};
pub use self::wait::GrowthState;
use super::api::{ApiError, ApiErrorKind, NamespacedName, Reader, Selection, Writer};
use super::volumes::{NamedObject, Saveable, Saved, SavedRecord, stable_hash};
use crate::fault::hold_at;
use crate::model::Size;

pub struct GrowOptions {
    /// `None` for the claims that the selection's labels give.
    pub target: Option<NamedObject>,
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
    #[error("refused: {}", .0.join(". "))]
    Refused(Vec<String>),
    #[error("an earlier run is unfinished; first run it again, with {0}")]
    OtherRun(String),
    #[error("another run is at work on the same object; let it finish")]
    Concurrent,
    #[error(
        "the record of an earlier run is about other objects, so it is not followed; look at ConfigMap {0}"
    )]
    ForeignRecord(String),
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
    pub states: Vec<GrowthState>,
}

/// One run.
struct Grower<'a> {
    reader: &'a Reader,
    writer: &'a Writer,
    options: GrowOptions,
    /// As this run last read or wrote it. Each write names that version, which keeps two runs apart.
    saved: Mutex<Option<SavedRecord<Growth>>>,
}

pub async fn run(
    reader: &Reader,
    writer: &Writer,
    options: GrowOptions,
    on_change: impl Fn(&ClaimGrowth, &GrowthState),
) -> Result<Outcome, GrowError> {
    let grower = Grower { reader, writer, options, saved: Mutex::default() };
    let is_relative = grower.options.amount.is_relative();
    let (mut growth, is_resumed) = match grower.read_record().await? {
        Some(saved) if saved.flags == grower.flags() && (is_relative || !saved.is_finished()) => {
            (saved, true)
        }
        // Some claims may have grown, and a share of their new sizes is not what was meant.
        Some(saved) if !saved.is_finished() || is_relative && saved.stage == Stage::Claims => {
            return Err(GrowError::OtherRun(saved.flags));
        }
        _ => (grower.draft().await?, false),
    };
    let mut states = vec![GrowthState::Planned; growth.claims.len()];
    if !writer.is_dry_run() {
        if !is_resumed {
            grower.save(&growth).await?;
            hold_at("drafted");
        }
        grower.apply(&mut growth).await?;
        hold_at("applied");
        states.fill(GrowthState::Requested);
        if grower.options.wait {
            states = grower.wait(&growth.claims, on_change).await?;
        }
        // Whoever repeats a command that did not succeed means the same growth, and not another on top of it.
        if (!grower.options.wait || states.iter().all(GrowthState::is_settled))
            && let Err(error) = grower.forget().await
        {
            growth.notes.push(format!(
                "Its record stays, so the same command will only repeat this result: {error}."
            ));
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

    async fn read_record(&self) -> Result<Option<Growth>, GrowError> {
        let saved =
            match Saved::<Growth>::get(self.reader, &self.options.state_namespace, &self.record_name()).await
            {
                // A run that needs a record fails when it saves it, before any change.
                Err(error) if error.kind == ApiErrorKind::Forbidden => None,
                saved => saved?,
            };
        if let Some(foreign) = saved.as_ref().filter(|saved| !self.is_about_the_target(&saved.0)) {
            return Err(GrowError::ForeignRecord(foreign.identity.key.to_string()));
        }
        self.saved.lock().clone_from(&saved);
        Ok(saved.map(|saved| saved.0.clone()))
    }

    /// A sidecar may write in the state namespace, and must not gain the rights of whoever runs this.
    fn is_about_the_target(&self, growth: &Growth) -> bool {
        let is_in_scope = |key: &str| {
            self.options
                .selection
                .namespace
                .as_ref()
                .is_none_or(|namespace| key.starts_with(&format!("{namespace}/")))
        };
        let is_the_set = growth.template.as_ref().is_none_or(|template| {
            matches!(&self.options.target, Some(NamedObject::StatefulSet(name))
                if *self.key_of(name).0 == *template.set && template.replaced["metadata"]["name"] == **name)
        });
        growth.name == self.record_name()
            && is_the_set
            && growth.claims.iter().all(|claim| is_in_scope(&claim.claim))
    }

    /// Setting claims to a given size can simply be repeated, so it needs no rights to the state namespace.
    async fn save(&self, growth: &Growth) -> Result<(), GrowError> {
        let known = self.saved.lock().clone();
        if known.is_none() && growth.template.is_none() && !self.options.amount.is_relative() {
            return Ok(());
        }
        match Saved::put(self.writer, &self.options.state_namespace, known.as_ref(), growth).await {
            Ok(saved) => *self.saved.lock() = saved,
            Err(error) if error.is_conflict() || known.is_some() && error.kind == ApiErrorKind::NotFound => {
                return Err(GrowError::Concurrent);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    async fn forget(&self) -> Result<(), ApiError> {
        let known = self.saved.lock().take();
        match known {
            Some(saved) => self.writer.delete(&saved).await,
            None => Ok(()),
        }
    }
}
