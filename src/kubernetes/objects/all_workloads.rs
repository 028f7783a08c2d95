//! Reads the workloads of every built-in kind.

use std::borrow::Cow;
use std::fmt::Debug;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{Pod, ReplicationController};
use kube::Resource;
use kube::core::{NamespaceResourceScope, ObjectMeta};

use super::workload::{Workload, WorkloadOf};
use crate::kubernetes::api::{Content, NamespacedName, Object, Reader, Selection, Update};

const FIRST_WITH_STABLE_CRON_JOBS: u32 = 21;

pub struct NamedWorkload {
    /// In lower case, as `kubectl` writes it.
    pub kind: String,
    pub name: NamespacedName,
    pub workload: Workload,
}

#[derive(Default)]
pub struct AllWorkloads {
    /// Only those that have storage of some kind.
    pub found: Vec<NamedWorkload>,
    /// An object or a whole kind, and why it could not be read.
    pub missed: Vec<(String, String)>,
}

impl NamedWorkload {
    /// `KIND/NAMESPACE/NAME`.
    pub fn object(&self) -> String {
        format!("{}/{}", self.kind, self.name)
    }
}

impl AllWorkloads {
    pub async fn read(reader: &Reader, minor_version: u32, namespace: Option<&str>) -> Self {
        let mut all = Self::default();
        let selection = &Selection::within(namespace);
        all.add::<Pod>(reader, selection).await;
        all.add::<Deployment>(reader, selection).await;
        all.add::<StatefulSet>(reader, selection).await;
        all.add::<DaemonSet>(reader, selection).await;
        all.add::<ReplicaSet>(reader, selection).await;
        all.add::<ReplicationController>(reader, selection).await;
        all.add::<Job>(reader, selection).await;
        if minor_version >= FIRST_WITH_STABLE_CRON_JOBS {
            all.add::<CronJob>(reader, selection).await;
        } else {
            all.add::<BetaCronJob>(reader, selection).await;
        }
        all
    }

    async fn add<K>(&mut self, reader: &Reader, selection: &Selection)
    where
        K: Resource<DynamicType = ()> + Clone + Debug + Send + Sync + 'static,
    {
        let kind = K::kind(&()).to_lowercase();
        let receive = |update| {
            let Update::Listed(Object::<WorkloadOf<K>> { key, content, .. }) = update else { return };
            match content {
                Content::Read(stored) if stored.0.has_storage() => {
                    let kind = kind.clone();
                    let name = NamespacedName(key);
                    let workload = stored.0.clone();
                    self.found.push(NamedWorkload { kind, name, workload });
                }
                Content::Unreadable(why) => self.missed.push((format!("{kind}/{key}"), why.to_string())),
                Content::Read(_) | Content::OfNoInterest => {}
            }
        };
        if let Err(error) = reader.list(selection, receive).await {
            self.missed.push((K::plural(&()).into(), error.to_string()));
        }
    }
}

/// Only its path is used.
#[derive(Debug, Clone)]
struct BetaCronJob(ObjectMeta);

impl Resource for BetaCronJob {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(unit: &()) -> Cow<'_, str> {
        CronJob::kind(unit)
    }

    fn group(unit: &()) -> Cow<'_, str> {
        CronJob::group(unit)
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1beta1".into()
    }

    fn plural(unit: &()) -> Cow<'_, str> {
        CronJob::plural(unit)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0
    }
}
