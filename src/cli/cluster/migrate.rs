//! The `migrate` command.

use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::migrate_report::{MigrateOutput, exit_of};
use crate::cli::connect::{Access, ClusterFlags, SelectionFlags};
use crate::cli::error::CommandError;
use crate::cli::flags::CsiInstanceFlag;
use crate::cli::flags::at_least_a_second;
use crate::cli::frame::{Command, Format};
use crate::cli::output::progress_bar;
use crate::cli::signals::Interruptions;
use crate::commands::migrate::{self, MigrateOptions, Permissions, Scope};
use crate::kubernetes::api::Selection;
use crate::kubernetes::objects::{Driver, NamedObject};

/// What changes something has no variable, so that it is always on the command line.
#[derive(Args)]
pub struct Flags {
    /// What to move [default: every in-tree volume of the namespace]
    #[arg(value_name = "pvc/NAME | pv/NAME | statefulset/NAME", conflicts_with = "all_namespaces")]
    targets: Vec<NamedObject>,
    #[command(flatten)]
    selection: SelectionFlags,
    /// Only volumes of this class
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    storage_class: Option<String>,
    /// A class of ceph-csi's, which gives the driver, the clusterID and the Secrets [default: the only one that fits]
    #[arg(long, value_name = "NAME")]
    csi_class: Option<String>,
    #[command(flatten)]
    instance: CsiInstanceFlag,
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
    /// With info, each step is logged
    #[arg(long, env = "RBD_SIDECAR_LOG_LEVEL", value_name = "LEVEL", default_value = "warn")]
    log_level: tracing::Level,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Command for Flags {
    type Report = MigrateOutput;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let context =
            self.cluster.connect(if self.apply { Access::Write } else { Access::Read }, None).await?;
        let Selection { namespace, labels, .. } = self.selection.selection(&context.reader);
        let Self {
            restart_pods, restart_all_pods, delete_local_data, allow_managed, allow_shared_block, ..
        } = self;
        let options = MigrateOptions {
            scope: Scope { targets: self.targets, namespace, labels, class: self.storage_class },
            to: if self.undo { Driver::InTree } else { Driver::Csi },
            csi_class: self.csi_class,
            csi_instance: self.instance.csi_instance,
            apply: self.apply,
            rename: self.rename,
            replace_classes: self.replace_classes,
            permissions: Permissions {
                restart_pods,
                restart_all_pods,
                delete_local_data,
                allow_managed,
                allow_shared_block,
            },
            keep_delete_policy: self.keep_delete_policy,
        };
        let notice = "putting back the volumes whose new PV does not exist yet";
        let (patience, stopped) = Interruptions::listen()?.into_patience(self.timeout, notice);
        let progress = progress_bar(if self.apply { "Moving volumes" } else { "Checking volumes" });
        let report = migrate::run(&context, options, patience, stopped, &progress).await;
        Ok(report.map_err(|error| exit_of(&error).because(error))?.into())
    }

    fn log_level(&self) -> tracing::Level {
        self.log_level
    }
}
