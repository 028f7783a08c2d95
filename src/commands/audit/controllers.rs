//! What was asked of `--hold-deletes` and `--autogrow`, and will not happen.

use std::collections::BTreeSet;

use super::report::{AuditReport, Kind};
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, Selection, last_warning};
use crate::kubernetes::autogrow::AutogrowValues;
use crate::kubernetes::objects::{AnnotatedNamespace, AnnotatedSet, Preferences};
use crate::kubernetes::records::{Holder, Records};
use crate::kubernetes::summary::Describer;

/// A server hands a volume back within seconds of its deadline.
const SECONDS_TO_END: i64 = 300;

pub async fn check_holds(
    context: &Context,
    describer: &Describer<'_>,
    report: &mut AuditReport,
) -> Result<(), ApiError> {
    let mut held = context.store.volumes.all();
    held.retain(|volume| volume.hold.is_some());
    if held.is_empty() {
        return Ok(());
    }
    let now = context.reader.server_time().await?;
    let named =
        held.iter().filter_map(|volume| Some(&*volume.hold.as_ref()?.by)).filter(|name| !name.is_empty());
    let mut holders = Vec::new();
    for namespace in BTreeSet::from_iter(named.chain([&*context.state_namespace])) {
        holders.extend(Records { namespace, ..context.records() }.list_readable::<Holder>().await?);
    }
    for volume in &held {
        let object = format!("pv/{}", volume.name);
        let until = volume.hold.as_ref().and_then(|hold| Some(hold.stamp.as_ref()?.until));
        let since = until
            .or(volume.released())
            .filter(|time| volume.is_released() && now.duration_since(*time).as_secs() > SECONDS_TO_END);
        if !holders.iter().any(|holder| holder.serves(&volume.class, now)) {
            let detail =
                "its deletes are held, and no sidecar with --hold-deletes has lately served its class".into();
            report.add_about(Kind::HoldUnserved, &object, detail, describer.unread(volume));
        } else if let Some(since) = since {
            let warning = last_warning(&context.reader, &volume.subject(), &["Hold", "Held"]).await?;
            let why = warning.map_or_else(
                || "nothing has reported a failure; see the sidecar's log".into(),
                |it| it.message,
            );
            report.add_about(
                Kind::DeletionBlocked,
                &object,
                format!("its hold has not moved on since {since}: {why}"),
                describer.unread(volume),
            );
        }
    }
    Ok(())
}

pub async fn check_autogrow(
    Context { reader, store, .. }: &Context,
    report: &mut AuditReport,
) -> Result<(), ApiError> {
    let mut check = |kind: &str, name: &str, typed: Option<&Preferences>| {
        if let Some(Err(why)) = typed.map(AutogrowValues::read) {
            report.add(Kind::BadAutogrow, &format!("{kind}/{name}"), why);
        }
    };
    store.claims.all().iter().for_each(|claim| check("pvc", &claim.name.0, claim.preferences.as_deref()));
    store
        .classes
        .all()
        .iter()
        .for_each(|class| check("storageclass", &class.name, class.preferences.as_deref()));
    let all = Selection::default();
    for set in reader.collect::<AnnotatedSet>(&all).await? {
        check("statefulset", &set.name.0, Some(&set.preferences));
    }
    for namespace in reader.collect::<AnnotatedNamespace>(&all).await? {
        check("namespace", &namespace.identity.key, Some(&namespace.0));
    }
    Ok(())
}
