//! The `migrate` command.

use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::cluster::{ClusterFlags, SelectionFlags};
use super::flags::{OutputFormat, at_least_a_second};
use super::output::{self, or_dash, table};
use super::signals::Interruptions;
use super::{CommandError, Exit};
use crate::kubernetes::migrate::{
    self, MigrateError, MigrateOptions, MigrationReport, Permissions, Scope, State, Verdict, VolumeEntry,
};
use crate::kubernetes::volumes::{Driver, NamedObject};
use crate::telemetry::logs;
use crate::telemetry::text::printable;

/// What changes something has no variable, so that it is always on the command line.
#[derive(Args)]
pub struct MigrateFlags {
    /// What to move [default: every in-tree volume of the namespace]
    #[arg(value_name = "pvc/NAME | pv/NAME | statefulset/NAME", conflicts_with = "all_namespaces")]
    targets: Vec<NamedObject>,
    #[command(flatten)]
    selection: SelectionFlags,
    /// Only volumes of this class
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    storage_class: Option<String>,
    /// A class of ceph-csi's, which gives the driver, the clusterID and the Secrets
    #[arg(long, value_name = "NAME", required_unless_present = "undo")]
    csi_class: Option<String>,
    /// ceph-csi's --instanceid
    #[arg(long, value_name = "ID", default_value = "default", value_parser = NonEmptyStringValueParser::new())]
    csi_instance: String,
    /// Make the changes; without it, only print the plan
    #[arg(long)]
    apply: bool,
    /// Move volumes and classes back to the in-tree driver
    #[arg(long)]
    undo: bool,
    /// Evict the pods that use a volume, one at a time
    #[arg(long)]
    restart_pods: bool,
    /// Also where several pods use one claim; they go together
    #[arg(long, requires = "restart_pods")]
    restart_all_pods: bool,
    /// Also pods with emptyDir or ephemeral volumes, whose data is lost
    #[arg(long, requires = "restart_pods")]
    delete_local_data: bool,
    /// Also PVs and classes that Helm, Argo CD, Flux or an owner manages
    #[arg(long)]
    allow_managed: bool,
    /// Rename images whose names do not end in a UUID, so that they need not become static volumes
    #[arg(long)]
    rename: bool,
    /// Re-create each in-tree class for ceph-csi, once its last volume has moved
    #[arg(long)]
    replace_classes: bool,
    /// How long to wait at any one step
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = at_least_a_second)]
    timeout: Duration,
    #[arg(long, short, env = "RBD_SIDECAR_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    /// With info, each step is logged
    #[arg(long, env = "RBD_SIDECAR_LOG_LEVEL", value_name = "LEVEL", default_value = "warn")]
    log_level: tracing::Level,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(flags: MigrateFlags) -> Result<Exit, CommandError> {
    logs::init(flags.log_level, logs::Format::Text);
    if !flags.cluster.has_csi_config_map() {
        return Err(Exit::BadInput.because("name ceph-csi's ConfigMap with --csi-config-map NAMESPACE/NAME"));
    }
    let context = flags.cluster.connect(flags.apply, None).await?;
    let selection = flags.selection.selection(&context.reader);
    let MigrateFlags { restart_pods, restart_all_pods, delete_local_data, allow_managed, .. } = flags;
    let options = MigrateOptions {
        scope: Scope {
            targets: flags.targets,
            namespace: selection.namespace,
            labels: selection.labels,
            class: flags.storage_class,
        },
        to: if flags.undo { Driver::InTree } else { Driver::Csi },
        csi_class: flags.csi_class,
        csi_instance: flags.csi_instance,
        apply: flags.apply,
        rename: flags.rename,
        replace_classes: flags.replace_classes,
        permissions: Permissions { restart_pods, restart_all_pods, delete_local_data, allow_managed },
        timeout: flags.timeout,
    };

    let interrupted = CancellationToken::new();
    let signals = Interruptions::listen()?;
    let progress = output::progress_bar(if flags.apply { "Moving volumes" } else { "Checking volumes" });
    let report = tokio::select! {
        biased;
        failure = second_signal(signals, &interrupted) => return Err(failure),
        report = migrate::run(&context, options, interrupted.clone(), &progress) => report.map_err(explain)?,
    };
    drop(progress);
    output::Printout { text: text(&report), json: json(&report) }.print(flags.output)?;
    let has = |state| verdicts(&report).any(|verdict| verdict.state == state);
    Ok(match (has(State::Unfinished), has(State::Left)) {
        (true, _) => Exit::Unavailable,
        (false, true) => Exit::Refused,
        (false, false) => Exit::Success,
    })
}

/// The first signal only cancels `interrupted`.
async fn second_signal(mut signals: Interruptions, interrupted: &CancellationToken) -> CommandError {
    signals.next().await;
    tracing::warn!("interrupted; putting back the volumes whose new PV does not exist yet");
    interrupted.cancel();
    signals.next().await;
    Exit::Unavailable.because("stopped at once; run the same command again to finish")
}

fn explain(error: MigrateError) -> CommandError {
    let exit = match &error {
        MigrateError::NotFound(..) | MigrateError::NothingToMove(_) => Exit::NotFound,
        MigrateError::CsiClassMissing(_) | MigrateError::CsiClass(_) => Exit::BadInput,
        MigrateError::Api(error) => Exit::of_api(error),
        MigrateError::AnotherRun(_) | MigrateError::NoLease(_) => Exit::Unavailable,
    };
    exit.because(error)
}

fn verdicts(report: &MigrationReport) -> impl Iterator<Item = &Verdict> {
    report.volumes.iter().map(|entry| &entry.verdict).chain(report.classes.iter().map(|entry| &entry.verdict))
}

fn label(entry: &VolumeEntry) -> String {
    entry.claim.as_ref().map_or_else(|| format!("pv/{}", entry.volume), ToString::to_string)
}

fn text(report: &MigrationReport) -> String {
    let row = |entry: &VolumeEntry| {
        let becomes =
            entry.result.as_ref().map(|result| format!("{}, {}", result.kind, result.reclaim_policy));
        let reasons =
            Vec::from_iter(entry.verdict.obstacles.iter().map(|obstacle| obstacle.reason.to_string()));
        let state = format!("{} {}", entry.verdict.state, reasons.join(","));
        [label(entry), or_dash(entry.workloads.join(",")), or_dash(becomes.unwrap_or_default()), state]
    };
    let mut sections = Vec::new();
    if !report.volumes.is_empty() {
        let heading = ["CLAIM", "WORKLOAD", "BECOMES", "STATE"].map(String::from);
        sections.push(table([heading].into_iter().chain(report.volumes.iter().map(row))));
    }
    if !report.classes.is_empty() {
        let rows = report.classes.iter().map(|entry| [entry.class.clone(), entry.verdict.state.to_string()]);
        sections.push(table([["CLASS", "STATE"].map(String::from)].into_iter().chain(rows)));
    }
    let volumes = report.volumes.iter().map(|entry| (label(entry), &entry.verdict));
    let classes =
        report.classes.iter().map(|entry| (format!("storageclass/{}", entry.class), &entry.verdict));
    let labelled: Vec<_> = volumes.chain(classes).collect();
    sections.extend(labelled.iter().filter_map(|(label, verdict)| details(label, verdict)));
    sections.extend(notes(&labelled));

    let count = |state| report.volumes.iter().filter(|entry| entry.verdict.state == state).count();
    let [ready, moved, left, unfinished] =
        [State::Ready, State::Moved, State::Left, State::Unfinished].map(count);
    let mut summary =
        format!("Volumes ready: {ready}. Moved: {moved}. Left: {left}. Unfinished: {unfinished}.\n");
    if verdicts(report).any(|verdict| verdict.state == State::Ready) {
        summary += "Nothing was changed. Add --apply to move what is ready.\n";
    }
    if verdicts(report).any(|verdict| verdict.state == State::Unfinished) {
        summary += "To finish, run the same command with --apply.\n";
    }
    if report.unselected > 0 {
        summary +=
            &format!("In-tree volumes outside this selection: {}. -A selects all.\n", report.unselected);
    }
    sections.push(summary);
    sections.join("\n")
}

fn details(label: &str, verdict: &Verdict) -> Option<String> {
    let mut lines = Vec::new();
    for obstacle in &verdict.obstacles {
        lines.extend([
            format!("{} [{}]", obstacle.detail, obstacle.reason),
            format!("  Remedy: {}", obstacle.reason.remedy()),
        ]);
    }
    if let Some(yaml) = verdict.manifest.as_ref().and_then(|manifest| serde_saphyr::to_string(manifest).ok())
    {
        lines.push("The tool that manages it must have this manifest from now on:".into());
        lines.extend(yaml.lines().map(|line| format!("  {line}")));
    }
    let body: String = lines.iter().map(|line| format!("  {}\n", printable(line))).collect();
    (!lines.is_empty()).then(|| format!("{label}\n{body}"))
}

/// Each note once, since most hold for many volumes.
fn notes(labelled: &[(String, &Verdict)]) -> Vec<String> {
    let mut by_note = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (label, verdict) in labelled {
        verdict.notes.iter().for_each(|note| by_note.entry(note).or_default().push(label.as_str()));
    }
    by_note
        .into_iter()
        .map(|(note, labels)| format!("Note: {}\n  {}\n", printable(note), labels.join(", ")))
        .collect()
}

fn json(report: &MigrationReport) -> Value {
    let with_verdict = |mut entry: Value, verdict: &Verdict| {
        let obstacles = verdict.obstacles.iter().map(|obstacle| {
            json!({"reason": obstacle.reason.to_string(), "detail": obstacle.detail, "remedy": obstacle.reason.remedy()})
        });
        entry["state"] = verdict.state.to_string().into();
        entry["obstacles"] = obstacles.collect();
        entry["notes"] = json!(verdict.notes);
        entry["manifest"] = json!(verdict.manifest);
        entry
    };
    let volumes = report.volumes.iter().map(|entry| {
        let becomes = entry.result.as_ref().map(|result| json!({"kind": result.kind, "image": result.image, "reclaim_policy": result.reclaim_policy}));
        let claim = entry.claim.as_ref().map(ToString::to_string);
        let fields = json!({"volume": entry.volume, "claim": claim, "workloads": entry.workloads, "image": entry.image, "becomes": becomes});
        with_verdict(fields, &entry.verdict)
    });
    let classes =
        report.classes.iter().map(|entry| with_verdict(json!({"class": entry.class}), &entry.verdict));
    json!({"volumes": Value::from_iter(volumes), "classes": Value::from_iter(classes), "unselected": report.unselected})
}
