//! Reads all that the checks need to know of one volume.

use std::error::Error;

use jiff::{SignedDuration, Timestamp};

use super::CALLER;
use super::checks::{self, Observations};
use super::report::{AuditReport, Kind};
use crate::images::{Depth, FindInTrash, RehearseDelete, Survey};
use crate::kubernetes::Context;
use crate::kubernetes::api::last_warning;
use crate::kubernetes::expansion::EVENT_WORDS;
use crate::kubernetes::locate::{Location, Login, VolumeError, kubelet_objection};
use crate::kubernetes::objects::{Source, Volume};
use crate::kubernetes::summary::Describer;
use crate::kubernetes::users::{self, Users};
use crate::model::Reason;

const TIME_TO_DELETE: SignedDuration = SignedDuration::from_mins(5);

pub async fn check(
    context: &Context,
    describer: &Describer<'_>,
    volume: &Volume,
    depth: Depth,
) -> AuditReport {
    let Context { store, locator, .. } = context;
    let mut report = AuditReport::default();
    let login = Login::choose(volume, store.class(&volume.class).as_ref());

    let location = locator.reach(volume, login.clone()).await;
    let job = |image: &_| Survey {
        csi_uuid: volume.csi_uuid.map(|uuid| uuid.to_string()),
        ..Survey::new(image, depth)
    };
    let image = locator.survey_with(volume, location.as_ref(), CALLER, job).await;
    let location = location.ok();
    // Nodes mount with the volume's own Secret, which may be another.
    if let Some(mounter) = Login::of_volume(volume).filter(|mounter| Some(mounter) != login.as_ref())
        && location.is_some()
        && let Err(error) = locator.reach(volume, Some(mounter)).await
    {
        report.note(format!("pv/{}", volume.name), &error);
    }
    if report.findings.is_empty() && !image.as_ref().is_err_and(VolumeError::is_bad_secret) {
        check_as_kubelet(context, volume, &mut report).await;
    }

    let about = describer.volume(volume, location.as_ref(), image.as_ref());
    let mut observed = Observations {
        image: about.image.clone().unwrap_or_default(),
        journal_fault: image.as_ref().ok().and_then(|image| checks::journal_fault(volume, image)),
        size: image.map(|image| image.size),
        conditions: about.conditions.clone().unwrap_or_default(),
        others: Users::default(),
        trash_id: None,
        delete_refusal: None,

        csi_delay: csi_delay(context, volume).await.unwrap_or_else(|error| {
            report.unchecked_for(Kind::DeletionBlocked, format!("pv/{}", volume.name), error);
            None
        }),
        max_size: context.images.policy().max_image_size,
        warning: expansion_warning(context, volume).await,
    };
    if let Some(location) = &location
        && let Err(error) = look_closer(context, volume, location, &mut observed).await
    {
        report.unchecked(format!("pv/{}", volume.name), error.to_string());
    }
    checks::volume(store, volume, &observed, &mut report);
    report.findings.iter_mut().for_each(|finding| finding.about = about.clone());
    if volume.has_rbd_source() {
        let detail = format!("spec.rbd, image {}", volume.image_path());
        report.add_about(Kind::BlocksUpgrade, &format!("pv/{}", volume.name), detail, about.clone());
    }
    report.volumes.push(about);
    report
}

async fn look_closer(
    context: &Context,
    volume: &Volume,
    location: &Location,
    observed: &mut Observations,
) -> Result<(), VolumeError> {
    let Location { image, route } = location;
    observed.others = users::others_than(context, &volume.name, location).await;
    match &observed.size {
        Err(error) if error.ceph_reason() == Some(Reason::ImageNotFound) => {
            observed.trash_id =
                context.locator.ask(route, CALLER, FindInTrash(image.clone())).await?.map(|entry| entry.id);
        }
        Ok(_) if volume.is_in_tree() && volume.awaits_deletion() => {
            let refusal = context.locator.ask(route, CALLER, RehearseDelete(image.clone())).await?;
            observed.delete_refusal = refusal.map(|refusal| refusal.message);
        }

        _ => {}
    }
    Ok(())
}

async fn csi_delay(
    Context { reader, .. }: &Context,
    volume: &Volume,
) -> Result<Option<String>, Box<dyn Error>> {
    if !volume.awaits_csi() {
        return Ok(None);
    }
    let released = volume.released();
    if released.is_some_and(|time| Timestamp::now().duration_since(time) < TIME_TO_DELETE) {
        return Ok(None);
    }
    let warning = last_warning(reader, &volume.subject(), &["VolumeFailedDelete"]).await?;
    // The provisioner also warns while it only waits for a detach.
    if let Some(warning) =
        warning.filter(|warning| released.is_some() || !warning.message.contains("still attached"))
    {
        return Ok(Some(warning.message));
    }
    // It may have been deleted since it was listed.
    if reader.get::<Volume>(&volume.name).await?.is_none() {
        return Ok(None);
    }
    if released.is_none() {
        return Err("it waits for ceph-csi to delete it, and this Kubernetes does not say since when".into());
    }
    Ok(Some(match &*volume.provisioned_by {
        "" => "the PV names no provisioner".into(),
        provisioner => format!("nothing has reported a failure; see that the provisioner {provisioner} runs"),
    }))
}

async fn expansion_warning(Context { reader, store, .. }: &Context, volume: &Volume) -> Option<String> {
    let claim =
        store.claim_of(volume).filter(|claim| volume.is_ours() && claim.request > claim.resize.capacity)?;
    match last_warning(reader, &claim.subject(), &EVENT_WORDS).await {
        Ok(warning) => warning.map(|warning| warning.message),
        Err(error) => Some(format!("its events may say why, but we {error}")),
    }
}

async fn check_as_kubelet(context: &Context, volume: &Volume, report: &mut AuditReport) {
    let Source::InTree { user, secret, .. } = &*volume.source else { return };
    let entries = match secret {
        Some(secret) => context.locator.secret(secret).await.ok(),
        None => None,
    };
    if let Some(objection) = kubelet_objection(user, secret.as_ref().zip(entries.as_deref())) {
        report.add(Kind::Unmountable, &format!("pv/{}", volume.name), objection);
    }
}
