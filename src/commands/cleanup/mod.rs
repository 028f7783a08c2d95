//! Reports what takes space and serves nobody, and removes it.
//!
//! Another cluster may share the pool, and after a loss of etcd every image looks like an orphan. So an image goes only
//! when it is named, and then to the trash.

mod find;
mod remove;
mod waste;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use jiff::SignedDuration;

use self::find::Finder;
use self::remove::Remover;
pub use self::waste::{Waste, WasteKind, WasteState};
use crate::kubernetes::Context;
use crate::kubernetes::api::ApiError;
use crate::kubernetes::objects::NamedObject;
use crate::kubernetes::steps::Patience;
use crate::kubernetes::survey::ClusterSurvey;
use crate::model::{Error, ImageRef};

const CALLER: &str = "cleanup";

#[derive(Debug, Clone)]
pub enum WasteName {
    Image(ImageRef),
    Volume(String),
}

impl FromStr for WasteName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.parse() {
            Ok(NamedObject::Volume(name)) => Ok(Self::Volume(name)),
            _ => text.trim().parse().map(Self::Image),
        }
    }
}

impl fmt::Display for WasteName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Image(image) => image.fmt(f),
            Self::Volume(name) => write!(f, "pv/{name}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CleanupError {
    #[error(
        "{0} is in use, or is in no pool that this cluster names; `cleanup` lists what can go, and nothing was changed"
    )]
    NoWaste(WasteName),
    #[error("{0} could not be checked, and nothing was changed: {1}")]
    Unchecked(WasteName, String),
    #[error(
        "several Ceph clusters have a stray image {0}; delete the one that you mean with `rbd-sidecar delete`"
    )]
    Ambiguous(WasteName),
}

pub struct CleanupReport {
    pub waste: Vec<Waste>,
    /// An object, and why it could not be read.
    pub unchecked: Vec<(String, String)>,
    min_age: SignedDuration,
}

pub async fn report(
    context: &Context,
    survey: &ClusterSurvey,
    min_age: SignedDuration,
) -> Result<CleanupReport, ApiError> {
    let finder = Finder { context, min_age, now: context.reader.server_time().await? };
    let (waste, unchecked) = finder.find_all(survey).await;
    Ok(CleanupReport { waste, unchecked, min_age })
}

impl CleanupReport {
    /// Keeps only what is named. Every name has to be in the report.
    pub fn select(&mut self, names: &[WasteName]) -> Result<(), CleanupError> {
        for name in names {
            let text = name.to_string();
            let mut named = self.waste.iter().filter(|waste| waste.name == text);
            if named.clone().filter(|waste| waste.state == WasteState::Removable).count() > 1 {
                return Err(CleanupError::Ambiguous(name.clone()));
            }
            if named.next().is_none() {
                let failure = self.unchecked.iter().find(|(object, _)| object.ends_with(&text));
                return Err(failure.map_or(CleanupError::NoWaste(name.clone()), |(_, why)| {
                    CleanupError::Unchecked(name.clone(), why.clone())
                }));
            }
        }
        self.waste.retain(|waste| names.iter().any(|name| name.to_string() == waste.name));
        self.unchecked.clear();
        Ok(())
    }

    /// Removes what is due, and if it was named, what is removable.
    pub async fn apply(
        &mut self,
        context: &Arc<Context>,
        patience: &Patience,
        csi_instance: &str,
        is_named: bool,
    ) {
        let mut remover = Remover::new(context, patience, csi_instance, self.min_age);
        for waste in self.waste.iter_mut().filter(|waste| is_named || waste.state == WasteState::Due) {
            if patience.interrupted.is_cancelled() {
                return;
            }
            match Box::pin(remover.remove(waste, is_named)).await {
                Ok(Some((state, note))) => (waste.state, waste.note) = (state, note),
                Ok(None) => {}
                Err(error) => (waste.state, waste.note) = (WasteState::Failed, Some(error.to_string())),
            }
        }
    }
}
