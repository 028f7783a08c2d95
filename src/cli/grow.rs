//! The `grow` command.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use clap::Args;
use serde_json::{Value, json};

use super::cluster::{ContextFlag, SelectionFlags};
use super::flags::{ApiFlags, DEFAULT_MAX_IMAGE_SIZE, OutputFormat, at_least_a_second, object_name};
use super::output::{self, table};
use super::{CommandError, Exit};
use crate::kubernetes::api::{ApiConnection, Reader, Writer};
use crate::kubernetes::grow::{self, Amount, GrowError, GrowOptions, GrowthState, Outcome, STEEP_FACTOR};
use crate::kubernetes::volumes::NamedObject;
use crate::kubernetes::volumes::saved_growths::ClaimGrowth;
use crate::model::Size;
use crate::model::size::human;
use crate::telemetry::logs;
use crate::telemetry::text::printable;

#[derive(Args)]
pub struct GrowFlags {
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
    #[arg(long, short, env = "RBD_SIDECAR_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    #[command(flatten)]
    api: ApiFlags,
    #[command(flatten)]
    context: ContextFlag,
}

pub async fn run(flags: GrowFlags) -> Result<Exit, CommandError> {
    logs::init(tracing::Level::WARN, logs::Format::Text);
    if (flags.template.is_some() || flags.claims_only)
        && !matches!(flags.target, Some(NamedObject::StatefulSet(_)))
    {
        return Err(Exit::BadInput.because("--template and --claims-only need statefulset/NAME"));
    }
    let connection = ApiConnection::open(&flags.api.client(flags.context.context)).await?;
    let reader = Reader(connection.client());
    let writer = Writer::new(reader.0.clone(), flags.dry_run);
    let options = GrowOptions {
        target: flags.target,
        selection: flags.selection.selection(&reader),
        amount: flags.size,
        template: flags.template,
        claims_only: flags.claims_only,
        max_size: flags.max_image_size,
        state_namespace: flags.api.state_namespace,
        wait: flags.wait,
        timeout: flags.timeout,
    };
    let show = |growth: &ClaimGrowth, state: &GrowthState| {
        output::tell(&format!("{}: {}", growth.claim, describe(state)))
    };
    let may_ask =
        !flags.yes && !flags.dry_run && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let outcome =
        grow::run(&reader, &writer, options, |steep| confirm(steep, may_ask), show).await.map_err(explain)?;
    output::Printout { text: text(&outcome, flags.dry_run), json: json(&outcome, flags.dry_run) }
        .print(flags.output)?;
    if outcome.states.iter().any(|state| matches!(state, GrowthState::Failed(_) | GrowthState::Deleted)) {
        Ok(Exit::Refused)
    } else if flags.wait && outcome.states.iter().any(GrowthState::is_under_way) {
        Err(Exit::Unavailable.because(
            "not every claim has grown yet; see that something expands them, such as `serve --watch-claims`",
        ))
    } else {
        Ok(Exit::Success)
    }
}

fn confirm(steep: &[String], may_ask: bool) -> bool {
    output::tell(&format!(
        "warning: growth cannot be undone, and this is more than {STEEP_FACTOR} times the size:"
    ));
    steep.iter().for_each(|line| output::tell(&format!("  {line}")));
    if !may_ask {
        return true;
    }
    let _ = write!(std::io::stderr(), "Go on? [y/N] ");
    let answer = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}

fn explain(error: GrowError) -> CommandError {
    let exit = match &error {
        GrowError::Api(error) => Exit::of_api(error),
        GrowError::TimedOut(_) | GrowError::Concurrent => Exit::Unavailable,
        GrowError::NotFound(_) => Exit::NotFound,
        GrowError::Usage(_) => Exit::BadInput,
        GrowError::Refused(_)
        | GrowError::Declined
        | GrowError::OtherRun(_)
        | GrowError::ForeignRecord(_)
        | GrowError::Overtaken { .. }
        | GrowError::StaleReplicas { .. } => Exit::Refused,
    };
    exit.because(error)
}

fn describe(state: &GrowthState) -> String {
    match state {
        GrowthState::Failed(why) => format!("failed: {why}"),
        GrowthState::WaitsForMount => "waits for a mount".into(),
        GrowthState::GrowingOnNode => "the node grows its file system".into(),
        other => <&str>::from(other).into(),
    }
}

fn text(Outcome { growth, states }: &Outcome, is_dry_run: bool) -> String {
    let claims = growth
        .claims
        .iter()
        .zip(states)
        .map(|(claim, state)| [claim.claim.clone(), human(claim.from), human(claim.to), describe(state)]);
    let template = growth.template.iter().map(|template| {
        let state = if is_dry_run { "planned" } else { "updated" };
        [
            format!("template {} of {}", template.template, template.set),
            human(template.from),
            human(template.to),
            state.into(),
        ]
    });
    let mut text =
        table([["CLAIM", "FROM", "TO", "STATE"].map(String::from)].into_iter().chain(claims).chain(template));
    for note in growth
        .notes
        .iter()
        .map(String::as_str)
        .chain(is_dry_run.then_some("This was a dry run; nothing was changed."))
    {
        text += &format!("\n{}\n", printable(note));
    }
    text
}

fn json(Outcome { growth, states }: &Outcome, is_dry_run: bool) -> Value {
    let claims = growth.claims.iter().zip(states).map(|(claim, state)| {
        let why = if let GrowthState::Failed(why) = state { Some(why) } else { None };
        json!({"claim": claim.claim, "from_bytes": claim.from, "to_bytes": claim.to, "state": <&str>::from(state), "why": why})
    });
    let template = growth.template.as_ref().map(|template| {
        json!({"statefulset": template.set, "name": template.template, "from_bytes": template.from, "to_bytes": template.to})
    });
    json!({"claims": Value::from_iter(claims), "template": template, "notes": growth.notes, "dry_run": is_dry_run})
}
