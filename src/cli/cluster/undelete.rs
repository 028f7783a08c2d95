//! The `undelete` command.

use std::time::Duration;

use clap::{ArgGroup, Args};
use futures::{StreamExt, stream};

use super::undelete_report::{RestorableView, UndeleteOutput};
use crate::cli::connect::{Access, ClusterFlags, SelectionFlags};
use crate::cli::error::{CommandError, Exit};
use crate::cli::flags::{at_least_a_second, duration, object_name};
use crate::cli::frame::{Command, Format};
use crate::cli::output::{cell, confirm, is_interactive, tell};
use crate::cli::signals::interruptibly;
use crate::commands::undelete::{self, Labels, Planned, UndeleteError, UndeleteOptions, Undeleted, Wanted};
use crate::kubernetes::Context;
use crate::kubernetes::api::Selection;
use crate::kubernetes::objects::NamedObject;
use crate::kubernetes::steps::Patience;
use crate::model::ImageId;

/// Many, since most of their time is spent waiting.
const CLAIMS_AT_ONCE: usize = 256;

#[derive(Args)]
#[command(group = ArgGroup::new("what").args(["targets", "list", "all", "selector"]).required(true).multiple(true))]
pub struct Flags {
    #[arg(value_name = "pvc/NAME | statefulset/NAME", conflicts_with_all = ["all_namespaces", "selector", "all"])]
    targets: Vec<NamedObject>,
    /// Every claim of the namespace that can come back
    #[arg(long)]
    all: bool,
    /// Show what can be brought back, and until when
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    selection: SelectionFlags,
    /// The image in --list, if the name was deleted more than once
    #[arg(long, conflicts_with = "list")]
    id: Option<ImageId>,
    /// Give the claim another name
    #[arg(long = "as", value_name = "NAME", value_parser = object_name, conflicts_with = "list")]
    new_name: Option<String>,
    /// Take the name from a newer claim that no pod has. Its volume stays, with Retain
    #[arg(long, conflicts_with = "list")]
    replace: bool,
    /// Check everything and show the plan, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Let --all and -l bring claims into a namespace that is newer than they are
    #[arg(long, short)]
    yes: bool,
    /// How long to wait for a claim to be Bound
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = at_least_a_second)]
    timeout: Duration,
    /// How long a provisioner's delete may take. It is waited out for a volume with the policy Delete that is not held
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = duration)]
    delete_timeout: Duration,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Command for Flags {
    type Report = UndeleteOutput;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let is_single = matches!(self.targets[..], [NamedObject::Claim(_)]);
        if self.targets.iter().any(|target| matches!(target, NamedObject::Volume(_))) {
            return Err(Exit::BadInput.because("name a claim, as pvc/NAME, or a statefulset/NAME"));
        }
        if !is_single && (self.id.is_some() || self.new_name.is_some()) {
            return Err(Exit::BadInput.because("--id and --as are for one claim, named as pvc/NAME"));
        }
        let context = &self.cluster.connect(Access::unless(self.list || self.dry_run), None).await?;
        let Selection { namespace, labels, .. } = self.selection.selection(&context.reader);
        let labels = labels
            .as_deref()
            .map_or(Ok(Labels::default()), str::parse)
            .map_err(|error| Exit::BadInput.because(error))?;
        let wanted = Wanted { namespace, targets: self.targets, labels };
        if self.list {
            return Ok(UndeleteOutput::Listed {
                claims: undelete::list(context, &wanted).await?.iter().map(Into::into).collect(),
            });
        }

        let id = self.id.map(|id| id.to_string());
        let options = &UndeleteOptions {
            id,
            new_name: self.new_name,
            replaces: self.replace,
            delete_timeout: self.delete_timeout,
        };
        let mut planned = undelete::plan(context, &wanted, options).await?;
        if is_single
            && !self.dry_run
            && let Some(Planned { chosen, .. }) = planned.pop()
        {
            let chosen = chosen?;
            let Undeleted { claim, volume, image, notes } = interruptibly(self.timeout, async |patience| {
                undelete::run(context, &chosen, options, patience).await
            })
            .await??;
            return Ok(UndeleteOutput::Undeleted { claim: claim.to_string(), volume, image, notes });
        }

        if planned.is_empty() && !wanted.targets.is_empty() {
            return Err(
                Exit::NotFound.because("no deleted claim is of that StatefulSet; see `undelete --list`")
            );
        } else if self.dry_run {
            undelete::measure_all(
                context,
                planned.iter_mut().filter_map(|one| one.chosen.as_mut().ok()).collect(),
            )
            .await;
        } else if wanted.targets.is_empty() && !self.yes {
            confirm_namespaces(&planned)?;
        }
        let all = async |patience: &Patience| {
            stream::iter(planned)
                .map(|one| carry_out(context, one, options, patience))
                .buffered(CLAIMS_AT_ONCE)
                .collect()
                .await
        };
        Ok(UndeleteOutput::Several { claims: interruptibly(self.timeout, all).await?, dry_run: self.dry_run })
    }
}

async fn carry_out(
    context: &Context,
    planned: Planned,
    options: &UndeleteOptions,
    patience: &Patience,
) -> RestorableView {
    let Planned { claim, chosen, namespace_made } = planned;
    let view = chosen.as_ref().map_or_else(|_| RestorableView::named(claim.to_string()), Into::into);
    let outcome = async { undelete::run(context, &chosen?, options, patience).await };
    view.with_outcome(
        namespace_made,
        outcome.await.map(|done| done.notes).map_err(Into::into),
        context.writer.is_dry_run(),
    )
}

/// A namespace of the same name may by now be another tenant's.
fn confirm_namespaces(planned: &[Planned]) -> Result<(), CommandError> {
    let is_newer = |one: &&Planned| {
        one.chosen
            .as_ref()
            .is_ok_and(|chosen| one.namespace_made.is_none_or(|made| chosen.is_older_than(made)))
    };
    let Some(Planned { claim, namespace_made, .. }) = planned.iter().find(is_newer) else { return Ok(()) };
    let made = cell(*namespace_made);
    let warning = format!(
        "namespace {} (made {made}) may be newer than claim {claim}, and so another tenant's",
        claim.namespace()
    );
    if !is_interactive() {
        return Err(
            Exit::Refused.because(format!("{warning}; see --dry-run, and add --yes to give it the data"))
        );
    }
    tell(&format!("warning: {warning}"));
    confirm()
}

impl From<UndeleteError> for CommandError {
    fn from(error: UndeleteError) -> Self {
        use UndeleteError::*;
        let exit = match &error {
            Api(error) => Exit::of_api(error),
            NoRecord { .. } | Purged(_) | TooLate(_) => Exit::NotFound,
            Volume(error) if error.is_missing_image() => Exit::NotFound,
            Volume(error) | Unmountable(error) if error.is_bad_secret() => Exit::NotAllowed,
            Volume(error) | Unmountable(error) => Exit::of_volume(error),
            BackUnderAnotherName(..) | ClaimNameTaken(_) | ClaimMadeAgain(_) | VolumeNameTaken(_) => {
                Exit::Exists
            }
            Ambiguous(..) | NotTheLatest(..) | Shared(_) | CreateRefused(_) | NoJournal(_)
            | NoNamespace(_) | ClaimInUse(_) | ReplacedWouldGo(_) | DeletedAgain(_) | LabelsUnknown(_) => {
                Exit::Refused
            }
            NotBound(_) | Unfinished(..) | Interrupted => Exit::Unavailable,
        };
        exit.because(error)
    }
}
