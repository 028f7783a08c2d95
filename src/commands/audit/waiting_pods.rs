//! Pods that cannot start because another client still has their image.

use k8s_openapi::api::core::v1;

use super::CALLER;
use super::report::{AuditReport, Kind};
use crate::images::Depth;
use crate::kubernetes::Context;
use crate::kubernetes::api::{NamespacedName, Selection, Subject, events_of};
use crate::kubernetes::locate::VolumeError;
use crate::kubernetes::objects::{Pod, Volume};
use crate::kubernetes::summary::Describer;

/// What either driver and the attach/detach controller say when another client has the volume.
const IN_USE: [&str; 2] = ["still being used", "Multi-Attach"];

pub async fn check_all(context: &Context, describer: &Describer<'_>, report: &mut AuditReport) {
    let Context { reader, store, .. } = context;
    let pending = Selection { fields: Some("status.phase=Pending".into()), ..Selection::default() };
    let pods = match reader.collect::<Pod>(&pending).await {
        Ok(pods) => pods,
        Err(error) => return report.unchecked_for(Kind::MappedElsewhere, "pods".into(), error),
    };
    for pod in pods.iter().filter(|pod| pod.node.is_some() && !pod.is_deleting) {
        let claims = pod.claims.iter().filter_map(|used| {
            store.claims.get(&NamespacedName::new(pod.name.namespace(), &used.claim_name).0)
        });
        for volume in claims
            .filter_map(|claim| store.volumes.get(&claim.volume))
            .filter(|volume| !volume.read_write_many)
        {
            if let Err(error) = check(context, describer, pod, &volume, report).await {
                report.unchecked_for(Kind::MappedElsewhere, format!("pod/{}", pod.name), error);
            }
        }
    }
}

async fn check(
    context: &Context,
    describer: &Describer<'_>,
    pod: &Pod,
    volume: &Volume,
    report: &mut AuditReport,
) -> Result<(), VolumeError> {
    // Its own node may have the image under an address that we do not know, so only such a refusal counts.
    let subject = Subject::new::<v1::Pod>(&pod.name.0, pod.uid, format!("pod {}", pod.name));
    let is_refusal =
        |message: &str| message.contains(&*volume.name) && IN_USE.iter().any(|words| message.contains(words));
    if !events_of(&context.reader, &subject).await?.iter().any(|event| is_refusal(&event.message)) {
        return Ok(());
    }
    let location = context.locate(volume).await;
    // The check of the volume reports why it cannot be read.
    let Ok(image) = context.locator.survey(volume, location.as_ref(), CALLER, Depth::Details).await else {
        return Ok(());
    };
    let about = describer.volume(volume, location.as_ref().ok(), Ok(&image));
    let others = Vec::from_iter(
        about.mapped_on.iter().flatten().filter(|host| Some(*host) != pod.node.as_ref()).cloned(),
    );
    if let (Some(node), Some(image)) = (&pod.node, &about.image)
        && !others.is_empty()
    {
        let detail = format!(
            "it waits on node {node} for {}, but {} still has image {image} open",
            volume.subject(),
            others.join(" and ")
        );
        report.add_about(Kind::MappedElsewhere, &format!("pod/{}", pod.name), detail, about);
    }
    Ok(())
}
