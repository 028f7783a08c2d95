//! The `migrate` command.

use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use tokio_util::sync::CancellationToken;

use super::cluster::{ClusterFlags, SelectionFlags};
use super::flags::{OutputFormat, at_least_a_second};
use super::migrate_report::{json, text};
use super::output;
use super::signals::Interruptions;
use super::{CommandError, Exit};
use crate::kubernetes::migrate::{self, MigrateError, MigrateOptions, Permissions, Scope, State};
use crate::kubernetes::volumes::{Driver, NamedObject};
use crate::telemetry::logs;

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
    /// Also ReadWriteMany block volumes, which ceph-csi lets several nodes map at once
    #[arg(long)]
    allow_shared_block: bool,
    /// Keep the reclaim policy Delete, with which ceph-csi destroys the image as soon as the claim is deleted
    #[arg(long)]
    keep_delete_policy: bool,
    /// Rename images whose names do not end in a UUID, so that they need not be static volumes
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
    let MigrateFlags {
        restart_pods,
        restart_all_pods,
        delete_local_data,
        allow_managed,
        allow_shared_block,
        ..
    } = flags;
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
        permissions: Permissions {
            restart_pods,
            restart_all_pods,
            delete_local_data,
            allow_managed,
            allow_shared_block,
        },
        keep_delete_policy: flags.keep_delete_policy,
        timeout: flags.timeout,
    };

    let interrupted = CancellationToken::new();
    let signals = Interruptions::listen()?;
    let progress = output::progress_bar(if flags.apply { "Moving volumes" } else { "Checking volumes" });
    let stopped = second_signal(signals, &interrupted);
    let report = migrate::run(&context, options, interrupted.clone(), stopped, &progress).await;
    drop(progress);
    let report = report.map_err(|error| exit_of(&error).because(error))?;
    output::Printout { text: text(&report), json: json(&report) }.print(flags.output)?;
    let unfinished = report.has(State::Unfinished).then_some(Exit::Unavailable);
    match &report.failure {
        Some(failure) => Err(unfinished.unwrap_or(exit_of(failure)).because(failure)),
        None => Ok(unfinished.unwrap_or(if report.has(State::Left) { Exit::Refused } else { Exit::Success })),
    }
}

/// The first signal only cancels `interrupted`.
async fn second_signal(mut signals: Interruptions, interrupted: &CancellationToken) {
    signals.next().await;
    tracing::warn!("interrupted; putting back the volumes whose new PV does not exist yet");
    interrupted.cancel();
    signals.next_from_a_person().await;
}

fn exit_of(error: &MigrateError) -> Exit {
    match error {
        MigrateError::NotFound(..) | MigrateError::NoSuch(..) | MigrateError::NothingToMove(_) => {
            Exit::NotFound
        }
        MigrateError::CsiClassMissing(_) | MigrateError::CsiClass(_) => Exit::BadInput,
        MigrateError::Api(error) => Exit::of_api(error),
        MigrateError::AnotherRun(_) | MigrateError::Stopped => Exit::Unavailable,
    }
}
