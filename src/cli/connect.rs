//! The way from a command's own process to Ceph and to Kubernetes.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::error::{CommandError, Exit};
use super::flags::{CephFlags, CsiInstanceFlag, DEFAULT_MAX_IMAGE_SIZE, KubernetesFlags, object_name};
use crate::images::{ImageSettings, Images, OwnCluster, Policy};
use crate::kubernetes::api::{Reader, Selection};
use crate::kubernetes::objects::ClassFilter;
use crate::kubernetes::pools::Pools;
use crate::kubernetes::survey::{ClusterSurvey, SurveyOptions, Surveying};
use crate::kubernetes::{Context, ContextOptions};
use crate::model::{ImageRef, Size};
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
    /// With the store filled.
    pub async fn connect(
        self,
        access: Access,
        max_image_size: Option<Size>,
    ) -> Result<Context, CommandError> {
        let engine =
            Engine::new(self.ceph.own_cluster(), self.ceph.ceph_timeout, policy(access, max_image_size)?)?;
        let context = engine
            .check()?
            .context(self.kubernetes.options(self.context.context, access == Access::Read))
            .await?;
        context.refresh().await?;
        Ok(context)
    }
}

/// For a command that needs only Kubernetes. The store stays empty, and nothing is read of Ceph's files.
pub async fn connect_without_ceph(
    options: impl FnOnce(Option<String>, bool) -> ContextOptions,
    context: ContextFlag,
    access: Access,
) -> Result<Context, CommandError> {
    let user = "admin".parse()?;
    let nothing = OwnCluster { conf: None, monitors: None, user, key_file: None, key: None };
    let engine = Engine::new(nothing, Duration::ZERO, policy(Access::Read, None)?)?;
    engine.context(options(context.context, access == Access::Read)).await
}

/// With `Read`, neither Ceph nor Kubernetes can be changed through the context.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

impl Access {
    pub fn unless(changes_nothing: bool) -> Self {
        if changes_nothing { Self::Read } else { Self::Write }
    }
}

/// The survey of every pool that a class or a volume leads to.
pub async fn survey(context: &Context, instance: &CsiInstanceFlag, named: Vec<ImageRef>) -> ClusterSurvey {
    let pools = Pools::find(&context.store, &context.locator, &ClassFilter(Vec::new())).await;
    let options =
        SurveyOptions { csi_instance: instance.csi_instance.clone(), images: Surveying::Provisioned(named) };
    ClusterSurvey::take(context, pools, &options).await
}

fn policy(access: Access, max_image_size: Option<Size>) -> Result<Policy, CommandError> {
    Ok(Policy {
        read_only: access == Access::Read,
        allowed_pools: Vec::new(),
        max_image_size: max_image_size.map_or_else(|| DEFAULT_MAX_IMAGE_SIZE.parse(), Ok)?,
        allow_lock_break: false,
        trash_period: Duration::ZERO,
    })
}

/// The image operations, in this process.
pub struct Engine {
    own_cluster: OwnCluster,
    pub images: Arc<Images>,
    pub metrics: Arc<Metrics>,
}

impl Engine {
    pub fn new(
        own_cluster: OwnCluster,
        ceph_timeout: Duration,
        policy: Policy,
    ) -> Result<Self, CommandError> {
        let settings = ImageSettings {
            own_cluster: own_cluster.clone(),
            policy,
            default_timeout: ceph_timeout * 6,
            ceph_timeout,
            lease_time: Duration::from_secs(15),
            idle_time: Duration::MAX,
            max_connections: 64,
            is_server: false,
        };
        let metrics =
            Arc::new(Metrics::new("", std::iter::empty()).map_err(|error| Exit::Failed.because(error))?);
        Ok(Self { own_cluster, images: Images::new(settings, metrics.clone()), metrics })
    }

    /// Finds mistakes in Ceph's files before anything else is done.
    pub fn check(self) -> Result<Self, CommandError> {
        self.own_cluster.check().map_err(|error| Exit::BadInput.because(error))?;
        Ok(self)
    }

    /// Every command that reaches Kubernetes does so here.
    pub async fn context(&self, options: ContextOptions) -> Result<Context, CommandError> {
        Ok(Context::for_command(options, self.images.clone()).await?)
    }
}
