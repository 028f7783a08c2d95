//! Enlarges claims, and the template of their StatefulSet. It works with any driver, and needs no Ceph.
//!
//! `draft` reads and checks, and `apply` loops over the pure `plan`. The expansion itself is the work of
//! our expander or of a CSI driver, which `wait` follows.

mod amount;
mod apply;
mod checks;
mod draft;
mod plan;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Namespace;
use parking_lot::Mutex;

pub use self::amount::Amount;
pub use self::wait::GrowthState;
use super::api::{ApiError, ApiErrorKind, NamespacedName, Reader, Selection, Stored, Whole, Writer};
use super::volumes::saved_growths::{ClaimGrowth, Growth, Stage};
use super::volumes::{Claim, NamedObject, Saveable, Saved, SavedRecord, stable_hash};
use crate::fault::hold_at;
use crate::model::Size;
use crate::model::size::human;

/// Growth cannot be undone, and more than this is often a mistyped size.
pub const STEEP_FACTOR: u64 = 4;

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
    #[error("not confirmed, so nothing was changed")]
    Declined,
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

/// `confirm` is asked before the first write, with a line for each thing that would grow steeply.
pub async fn run(
    reader: &Reader,
    writer: &Writer,
    options: GrowOptions,
    confirm: impl FnOnce(&[String]) -> bool,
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
    let steep = steep_growths(&growth);
    if !is_resumed && !steep.is_empty() && !confirm(&steep) {
        return Err(GrowError::Declined);
    }
    let states;
    if writer.is_dry_run() {
        states = grower.states_without_waiting(&growth.claims, GrowthState::Planned).await?;
    } else {
        if !is_resumed {
            grower.save(&growth).await?;
            hold_at("drafted");
        }
        grower.apply(&mut growth).await?;
        hold_at("applied");
        if grower.options.wait {
            states = grower.wait(&growth.claims, on_change).await?;
            growth.notes.extend(grower.pool_warnings(&growth.claims).await?);
        } else {
            states = grower.states_without_waiting(&growth.claims, GrowthState::Requested).await?;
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

fn steep_growths(growth: &Growth) -> Vec<String> {
    let claims = growth.claims.iter().map(|claim| (format!("claim {}", claim.claim), claim.from, claim.to));
    // A template may only be catching up with its claims.
    let template = growth.template.iter().filter(|_| growth.claims.is_empty());
    let template =
        template.map(|template| (format!("the template of {}", template.set), template.from, template.to));
    let steep = claims.chain(template).filter(|&(_, from, to)| to > from.saturating_mul(STEEP_FACTOR));
    steep.map(|(what, from, to)| format!("{what} from {} to {}", human(from), human(to))).collect()
}

impl Grower<'_> {
    /// `None` if it is gone, even if another claim has its name.
    async fn find(&self, growth: &ClaimGrowth) -> Result<Option<Arc<Stored<Claim>>>, ApiError> {
        Ok(self.reader.get::<Claim>(&growth.claim).await?.filter(|claim| claim.uid == growth.uid))
    }

    async fn states_without_waiting(
        &self,
        claims: &[ClaimGrowth],
        if_edited: GrowthState,
    ) -> Result<Vec<GrowthState>, ApiError> {
        let mut states = Vec::new();
        for growth in claims {
            states.push(match self.find(growth).await? {
                None => GrowthState::Deleted,
                Some(_) if growth.is_unchanged => GrowthState::Unchanged,
                Some(_) => if_edited.clone(),
            });
        }
        Ok(states)
    }

    /// Whether all that the record is about has gone, whatever has the same names now.
    async fn is_outdated(&self, growth: &Growth) -> Result<bool, ApiError> {
        for claim in &growth.claims {
            if self.find(claim).await?.is_some() {
                return Ok(false);
            }
        }
        let Some(template) = &growth.template else { return Ok(true) };
        let old = &template.replaced["metadata"];
        let set = self.reader.get::<Whole<StatefulSet>>(&template.set).await?;
        if set.is_some_and(|set| set.json["metadata"]["uid"] == old["uid"]) {
            return Ok(false);
        }
        if growth.stage != Stage::Replacing {
            return Ok(true);
        }
        // We may have deleted the set ourselves. It comes back only into the namespace that it was in, which is
        // one that is no younger. These times sort as text.
        let namespace = self
            .reader
            .get::<Whole<Namespace>>(NamespacedName(template.set.as_str().into()).namespace())
            .await?;
        Ok(namespace.is_none_or(|namespace| {
            namespace.json["metadata"]["creationTimestamp"].as_str() > old["creationTimestamp"].as_str()
        }))
    }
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
        if let Some(outdated) = &saved
            && self.is_outdated(&outdated.0).await?
        {
            self.writer.delete(outdated).await?;
            return Ok(None);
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
