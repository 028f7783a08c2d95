//! Where `volumes --usage` and `status` learn how full the file systems are.

use clap::Args;

use crate::cli::error::CommandError;
use crate::cli::flags::{PrometheusFlags, web_address};
use crate::kubernetes::Context;
use crate::kubernetes::fullness::from_kubelets;
use crate::kubernetes::summary::VolumeSummary;

#[derive(Args)]
#[command(next_help_heading = "How full the file systems are")]
pub struct FullnessFlags {
    /// Read kubelet's figures from this Prometheus [default: ask the kubelets through the API server]
    #[arg(long, env = "RBD_SIDECAR_PROMETHEUS", value_name = "URL", value_parser = web_address)]
    prometheus: Option<http::Uri>,
    #[command(flatten)]
    access: PrometheusFlags,
}

impl FullnessFlags {
    /// Gives each mounted volume its figures. Returns why some may be missing.
    pub async fn fill_in(
        self,
        context: &Context,
        namespace: Option<&str>,
        volumes: &mut [VolumeSummary],
    ) -> Result<Option<String>, CommandError> {
        let (found, failure) = match self.prometheus {
            Some(url) => match self.access.connect(url)?.read(&context.reader).await {
                Ok(found) => (found, None),
                Err(why) => (Default::default(), Some(why)),
            },
            None => {
                let (found, failure) = from_kubelets(&context.reader, &context.store, namespace).await;
                (found, failure.map(|error| format!("{error}; --prometheus URL is another way")))
            }
        };
        for summary in volumes {
            // ceph-csi reports what a block volume has allocated, which says nothing of how full it is.
            let volume = summary
                .volume
                .as_ref()
                .and_then(|name| context.store.volumes.get(name))
                .filter(|volume| !volume.is_block);
            summary.fullness = volume.and_then(|volume| found.get(volume.holder()?).copied());
        }
        Ok(failure.map(|why| format!("How full some file systems are is not known: {why}")))
    }
}
