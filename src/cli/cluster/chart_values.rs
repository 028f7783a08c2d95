//! The `chart-values` command.

use clap::Args;
use serde::Serialize;

use crate::cli::connect::{Access, ContextFlag, connect_without_ceph};
use crate::cli::error::{CommandError, Exit};
use crate::cli::flags::KubernetesFlags;
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::line;
use crate::commands::chart_values::{self, ConfigMapError};
use crate::kubernetes::locate::VolumeError;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    kubernetes: KubernetesFlags,
    #[command(flatten)]
    context: ContextFlag,
}

impl Command for Flags {
    type Report = Values;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let options = |context, dry_run| self.kubernetes.options(context, dry_run);
        let context = connect_without_ceph(options, self.context, Access::Read).await?;
        context.refresh().await?;
        let values = chart_values::run(&context).await;
        let failure = |error: &ConfigMapError| match error {
            ConfigMapError::Volume(VolumeError::Api(api)) => (Exit::of_api(api), error.to_string()),
            _ => (Exit::BadInput, error.to_string()),
        };
        Ok(Values {
            failure: values.csi_config_map.as_ref().err().map(failure),
            secrets: values.secrets.iter().map(ToString::to_string).collect(),
            csi_config_map: values
                .csi_config_map
                .ok()
                .flatten()
                .map(|name| name.to_string())
                .unwrap_or_default(),
        })
    }
}

/// Under the chart's names, so that Helm takes the JSON too.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Values {
    secrets: Vec<String>,
    csi_config_map: String,
    /// Why the ConfigMap is left empty.
    #[serde(skip)]
    failure: Option<(Exit, String)>,
}

impl Report for Values {
    fn text(&self) -> String {
        let mut lines = vec![format!("secrets:{}", if self.secrets.is_empty() { " []" } else { "" })];
        lines.extend(self.secrets.iter().map(|secret| format!("  - {secret}")));
        lines.push(format!("csiConfigMap: {:?}", self.csi_config_map));
        lines.into_iter().map(line).collect()
    }

    fn exit(&self) -> Exit {
        self.failure.as_ref().map_or(Exit::Success, |(exit, _)| *exit)
    }

    fn complaint(&self) -> Option<&str> {
        self.failure.as_ref().map(|(_, message)| &**message)
    }
}
