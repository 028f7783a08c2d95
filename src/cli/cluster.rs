//! What the commands that work on a whole cluster share. They run in a process of their own.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::flags::{CephFlags, DEFAULT_MAX_IMAGE_SIZE, KubernetesFlags, object_name};
use super::{CommandError, Exit};
use crate::images::{ImageSettings, Images, Policy};
use crate::kubernetes::Context;
use crate::kubernetes::api::{Reader, Selection};
use crate::model::Size;
use crate::telemetry::Metrics;

#[derive(Args)]
pub struct ClusterFlags {
    #[command(flatten)]
    ceph: CephFlags,
    #[command(flatten)]
    kubernetes: KubernetesFlags,
    #[command(flatten)]
    context: ContextFlag,
}

#[derive(Args)]
pub struct ContextFlag {
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME", help_heading = "Kubernetes", value_parser = NonEmptyStringValueParser::new())]
    pub context: Option<String>,
}

/// Which claims a command is about.
#[derive(Args)]
pub struct SelectionFlags {
    /// [default: the context's]
    #[arg(long, short, value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
    /// All namespaces
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// Only claims with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = NonEmptyStringValueParser::new())]
    selector: Option<String>,
}

impl SelectionFlags {
    pub fn selection(self, reader: &Reader) -> Selection {
        let namespace = self.namespace.unwrap_or_else(|| reader.0.default_namespace().into());
        Selection {
            namespace: (!self.all_namespaces).then_some(namespace),
            labels: self.selector,
            fields: None,
        }
    }
}

impl ClusterFlags {
    pub fn has_csi_config_map(&self) -> bool {
        self.kubernetes.csi_config_map.is_some()
    }

    /// Unless it `may_write`, neither Ceph nor Kubernetes can be changed through the context.
    pub async fn connect(
        self,
        may_write: bool,
        max_image_size: Option<Size>,
    ) -> Result<Context, CommandError> {
        let max_image_size = max_image_size
            .map_or_else(|| DEFAULT_MAX_IMAGE_SIZE.parse(), Ok)
            .map_err(|error| Exit::Failed.because(error))?;
        let policy = Policy {
            read_only: !may_write,
            allowed_pools: Vec::new(),
            max_image_size,
            allow_lock_break: false,
            trash_period: Duration::ZERO,
        };
        let (images, _) = own_images(&self.ceph, policy)?;
        let mut options = self.kubernetes.options(!may_write);
        options.client.context = self.context.context;
        Ok(Context::listed(options, images).await?)
    }
}

/// The image operations, for a command that needs no sidecar.
pub fn own_images(ceph: &CephFlags, policy: Policy) -> Result<(Arc<Images>, Arc<Metrics>), CommandError> {
    let settings = ImageSettings {
        own_cluster: ceph.own_cluster().map_err(|error| Exit::BadInput.because(error))?,
        policy,
        default_timeout: ceph.ceph_timeout * 6,
        ceph_timeout: ceph.ceph_timeout,
        lease_time: Duration::from_secs(15),
        idle_time: Duration::MAX,
        max_connections: 64,
    };
    let metrics = Metrics::new("", std::iter::empty()).map_err(|error| Exit::Failed.because(error))?;
    let metrics = Arc::new(metrics);
    Ok((Images::new(settings, metrics.clone()), metrics))
}
