//! The `grow` command.

use std::time::Duration;

use clap::Args;
use serde::Serialize;

use super::views::section;
use crate::cli::connect::{Access, ContextFlag, SelectionFlags, connect_without_ceph};
use crate::cli::error::{CommandError, Exit};
use crate::cli::flags::{ApiFlags, DEFAULT_MAX_IMAGE_SIZE, at_least_a_second, object_name};
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::{as_text, confirm, headed_table, is_interactive, line, tell};
use crate::cli::signals::interruptibly;
use crate::commands::by_cause::Affected;
use crate::commands::grow::{self, Amount, GrowError, GrowOptions, GrowthState, Outcome, STEEP_FACTOR};
use crate::kubernetes::objects::NamedObject;
use crate::kubernetes::records::{ClaimGrowth, TemplateGrowth};
use crate::model::Size;
use crate::model::size::human;

#[derive(Args)]
pub struct Flags {
    /// What to enlarge, unless -l selects claims
    #[arg(value_name = "pvc/NAME | statefulset/NAME", required_unless_present = "selector", conflicts_with_all = ["all_namespaces", "selector"])]
    target: Option<NamedObject>,
    /// Such as 20Gi, +5Gi or +20%
    #[arg(long, short, allow_hyphen_values = true)]
    size: Amount,
    #[command(flatten)]
    selection: SelectionFlags,
    /// Which of the StatefulSet's templates for claims, if it has several
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    template: Option<String>,
    /// Leave the StatefulSet and its template as they are
    #[arg(long)]
    claims_only: bool,
    /// Check everything and show the result, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before a claim grows to more than four times its size
    #[arg(long, short)]
    yes: bool,
    /// Follow each claim until it has grown, waits for a mount or fails
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = at_least_a_second)]
    timeout: Duration,
    /// Refuse larger sizes as mistyped
    #[arg(long, env = "RBD_SIDECAR_MAX_IMAGE_SIZE", value_name = "SIZE", default_value = DEFAULT_MAX_IMAGE_SIZE)]
    max_image_size: Size,
    #[command(flatten)]
    api: ApiFlags,
    #[command(flatten)]
    context: ContextFlag,
}

impl Command for Flags {
    type Report = GrowOutput;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        if (self.template.is_some() || self.claims_only)
            && !matches!(self.target, Some(NamedObject::StatefulSet(_)))
        {
            return Err(Exit::BadInput.because("--template and --claims-only need statefulset/NAME"));
        }
        let access = Access::unless(self.dry_run);
        let context =
            connect_without_ceph(|context, dry_run| self.api.options(context, dry_run), self.context, access)
                .await?;
        let options = GrowOptions {
            target: self.target,
            selection: self.selection.selection(&context.reader),
            amount: self.size,
            template: self.template,
            claims_only: self.claims_only,
            max_size: self.max_image_size,
            wait: self.wait,
        };
        let prepared = grow::prepare(&context, &options).await?;
        let may_ask = !self.yes && !self.dry_run && is_interactive();
        warn_of(&prepared.steep_growths(), may_ask)?;
        let show = |growth: &ClaimGrowth, state: &GrowthState| {
            tell(&format!("{}: {}", growth.claim, describe(state)))
        };
        let outcome =
            interruptibly(self.timeout, async |patience| prepared.carry_out(patience, show).await).await??;
        Ok(GrowOutput::new(outcome, &options, self.dry_run))
    }
}

fn warn_of(steep: &[String], may_ask: bool) -> Result<(), CommandError> {
    if steep.is_empty() {
        return Ok(());
    }
    tell(&format!("warning: growth cannot be undone, and this is more than {STEEP_FACTOR} times the size:"));
    steep.iter().for_each(|line| tell(&format!("  {line}")));
    if may_ask { confirm() } else { Ok(()) }
}

impl From<GrowError> for CommandError {
    fn from(error: GrowError) -> Self {
        let exit = match &error {
            GrowError::Api(error) => Exit::of_api(error),
            GrowError::TimedOut(_) | GrowError::Concurrent | GrowError::Interrupted => Exit::Unavailable,
            GrowError::NotFound(_) => Exit::NotFound,
            GrowError::Usage(_) => Exit::BadInput,
            GrowError::Refused(_)
            | GrowError::OtherRun(_)
            | GrowError::ForeignRecord(_)
            | GrowError::Overtaken { .. }
            | GrowError::StaleReplicas { .. } => Exit::Refused,
        };
        exit.because(error)
    }
}

#[derive(Serialize)]
pub struct GrowOutput {
    claims: Vec<GrownClaim>,
    template: Option<GrownTemplate>,
    notes: Vec<String>,
    dry_run: bool,
    #[serde(skip)]
    has_waited: bool,
}

#[derive(Serialize)]
struct GrownClaim {
    claim: String,
    from_bytes: u64,
    to_bytes: u64,
    #[serde(serialize_with = "as_text")]
    state: GrowthState,
    why: Option<String>,
}

#[derive(Serialize)]
struct GrownTemplate {
    statefulset: String,
    name: String,
    from_bytes: u64,
    to_bytes: u64,
}

impl GrowOutput {
    fn new(Outcome { growth, states }: Outcome, options: &GrowOptions, dry_run: bool) -> Self {
        let claim = |(claim, state): (ClaimGrowth, GrowthState)| {
            let why = if let GrowthState::Failed(why) = &state { Some(why.clone()) } else { None };
            GrownClaim { claim: claim.claim, from_bytes: claim.from, to_bytes: claim.to, state, why }
        };
        let template = |TemplateGrowth { set, template, from, to, .. }| GrownTemplate {
            statefulset: set,
            name: template,
            from_bytes: from,
            to_bytes: to,
        };
        Self {
            claims: growth.claims.into_iter().zip(states).map(claim).collect(),
            template: growth.template.map(template),
            notes: growth.notes,
            dry_run,
            has_waited: options.wait,
        }
    }
}

impl Report for GrowOutput {
    fn text(&self) -> String {
        let claims = self.claims.iter().map(|claim| {
            let state = if claim.why.is_some() { claim.state.to_string() } else { describe(&claim.state) };
            [claim.claim.clone(), human(claim.from_bytes), human(claim.to_bytes), state]
        });
        let template =
            self.template.iter().map(|GrownTemplate { statefulset, name, from_bytes, to_bytes }| {
                let state = if self.dry_run { "planned" } else { "updated" };
                [
                    format!("template {name} of {statefulset}"),
                    human(*from_bytes),
                    human(*to_bytes),
                    state.into(),
                ]
            });
        let mut sections = vec![headed_table(["CLAIM", "FROM", "TO", "STATE"], claims.chain(template))];
        sections.extend(section(
            "failed",
            self.claims.iter().filter_map(|claim| Some(Affected::new(&claim.claim, claim.why.as_ref()?))),
        ));
        sections.extend(self.notes.iter().map(line));
        sections.extend(self.dry_run.then(|| line("This was a dry run; nothing was changed.")));
        sections.join("\n")
    }

    fn exit(&self) -> Exit {
        let mut states = self.claims.iter().map(|claim| &claim.state);
        if states.clone().any(|state| matches!(state, GrowthState::Failed(_) | GrowthState::Deleted)) {
            Exit::Refused
        } else if self.has_waited && states.any(GrowthState::is_under_way) {
            Exit::Unavailable
        } else {
            Exit::Success
        }
    }

    fn complaint(&self) -> Option<&str> {
        let message =
            "not every claim has grown yet; see that something expands them, such as `serve --watch-claims`";
        (self.exit() == Exit::Unavailable).then_some(message)
    }
}

fn describe(state: &GrowthState) -> String {
    match state {
        GrowthState::Failed(why) => format!("failed: {why}"),
        GrowthState::WaitsForMount => "waits for a mount".into(),
        GrowthState::GrowingOnNode => "the node grows its file system".into(),
        other => other.to_string(),
    }
}
