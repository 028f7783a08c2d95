//! What would still ask for an in-tree volume after every PV has moved.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Debug;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{Pod, ReplicationController};
use kube::Resource;
use kube::core::{NamespaceResourceScope, ObjectMeta};

use super::{Kind, Report};
use crate::kubernetes::Context;
use crate::kubernetes::api::{Content, Object, Selection, Update};
use crate::kubernetes::volumes::{Store, Workload, WorkloadOf};

const FIRST_WITH_STABLE_CRON_JOBS: u32 = 21;

/// Returns the `POOL/IMAGE` of each inline volume.
pub async fn check_all(context: &Context, report: &mut Report) -> HashSet<String> {
    let mut search = Search { context, report, images: HashSet::new() };
    search.kind::<Pod>().await;
    search.kind::<Deployment>().await;
    search.kind::<StatefulSet>().await;
    search.kind::<DaemonSet>().await;
    search.kind::<ReplicaSet>().await;
    search.kind::<ReplicationController>().await;
    search.kind::<Job>().await;
    if context.store.minor_version() >= FIRST_WITH_STABLE_CRON_JOBS {
        search.kind::<CronJob>().await;
    } else {
        search.kind::<BetaCronJob>().await;
    }
    search.images
}

struct Search<'a> {
    context: &'a Context,
    report: &'a mut Report,
    images: HashSet<String>,
}

impl Search<'_> {
    async fn kind<K: Resource<DynamicType = ()> + Clone + Debug + Send + Sync + 'static>(&mut self) {
        let (Self { context, report, images }, kind) = (self, K::kind(&()).to_lowercase());
        let receive = |update| {
            let Update::Listed(Object::<WorkloadOf<K>> { key, content, .. }) = update else { return };
            let object = format!("{kind}/{key}");
            match content {
                Content::Read(workload) => {
                    images.extend(inline_images(&workload.0));
                    for detail in blockers(&context.store, &workload.0) {
                        report.add(Kind::BlocksUpgrade, &object, detail);
                    }
                }
                Content::Unreadable(why) => report.unchecked_for(Kind::BlocksUpgrade, object, why),
                Content::OfNoInterest => {}
            }
        };
        if let Err(error) = context.reader.list(&Selection::default(), receive).await {
            report.unchecked_for(Kind::BlocksUpgrade, K::plural(&()).into(), error);
        }
    }
}

fn inline_images(workload: &Workload) -> impl Iterator<Item = String> {
    workload.volumes.iter().filter_map(|volume| Some(volume.rbd.as_ref()?.image_path()))
}

fn blockers(store: &Store, workload: &Workload) -> Vec<String> {
    // Their old ReplicaSets and Jobs are history. The template that counts is the owner's.
    if workload.controller.as_ref().is_some_and(|owner| ["Deployment", "CronJob"].contains(&&*owner.kind)) {
        return Vec::new();
    }
    let ephemeral =
        workload.volumes.iter().filter_map(|volume| Some(&volume.ephemeral.as_ref()?.volume_claim_template));
    let classes = workload.claim_templates.iter().chain(ephemeral).filter_map(|template| {
        let class = store.class(template.class.as_ref()?).filter(|class| class.is_in_tree_rbd())?;
        Some(format!("a template for claims of the in-tree class {}", class.name))
    });
    inline_images(workload)
        .map(|image| format!("an inline rbd volume, image {image}"))
        .chain(classes)
        .collect()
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
