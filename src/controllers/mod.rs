//! What `serve` runs beside the gRPC API. Each folder is one controller, with a pure part that decides and a thin
//! part that reads and writes. Controllers import neither each other nor the commands.

mod autogrow;
mod causes;
mod claim_metrics;
mod expander;
mod hold;
mod image_health;
mod provisioner;
mod purge;
mod recorder;
mod stuck_work;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;

pub use self::autogrow::AutogrowSource;
pub use self::causes::Causes;
pub use self::recorder::Recorder;
use crate::kubernetes::Context;
use crate::kubernetes::objects::ClassFilter;
use crate::kubernetes::runtime::Burst;
use crate::telemetry::Metrics;

#[derive(Clone)]
pub struct ControllerSettings {
    pub expand: bool,
    pub provisioner: Option<String>,
    pub classes: ClassFilter,
    pub size_check_interval: Duration,
    pub purge_interval: Duration,
    pub holds_deletes: bool,
    pub autogrow: Option<AutogrowSource>,
    /// With `--claim-metrics`: the requests a second that measuring may send to the OSDs.
    pub measuring_budget: Option<u32>,
}

impl ControllerSettings {
    /// Whether the annotations of namespaces are needed.
    pub fn reads_namespaces(&self) -> bool {
        self.holds_deletes || self.autogrow.is_some()
    }
}

/// What every controller of the leader gets.
pub struct Shared {
    pub context: Arc<Context>,
    pub settings: ControllerSettings,
    pub metrics: Arc<Metrics>,
    pub causes: Causes,
    pub burst: Burst,
}

/// The controllers that only the leader runs. One that the settings turn off ends at once.
pub async fn lead(shared: &Arc<Shared>) {
    let _leading = shared.metrics.count_as_leader();
    tracing::info!(dry_run = shared.context.writer.is_dry_run(), "controllers started");
    join_all([
        autogrow::run(shared).boxed(),
        claim_metrics::run(shared).boxed(),
        expander::run(shared).boxed(),
        hold::run(shared).boxed(),
        image_health::run(shared).boxed(),
        provisioner::run(shared).boxed(),
        purge::run(shared).boxed(),
        stuck_work::run(shared).boxed(),
    ])
    .await;
}
