use clap::Args;
use serde_json::json;

use super::session::Session;
use super::subject::SnapshotOrClaim;
use super::views::{human, image_json, snapshot_json, time};
use crate::cli::output::{Printout, line, tell};
use crate::cli::signals::Interruptions;
use crate::cli::{CommandError, Exit};
use crate::client::Client;
use crate::model::{ImageId, ImageRef};
use crate::v1;

#[derive(Args)]
pub struct Flags {
    /// Give the image the snapshot's size too [default: it never gets smaller]
    #[arg(long)]
    restore_size: bool,
    /// Go ahead even if ceph-csi's journal or an unfinished move has it, and let --restore-size shrink a bound volume
    #[arg(long)]
    allow_bound: bool,
    /// Take no snapshot of what is overwritten, which is then lost
    #[arg(long)]
    no_safety_snapshot: bool,
    /// Refuse an image with another id
    #[arg(long, value_name = "ID")]
    expected_id: Option<ImageId>,
    /// Refuse a snapshot with another id
    #[arg(long, value_name = "ID")]
    expected_snapshot_id: Option<i64>,
    #[command(flatten)]
    subject: SnapshotOrClaim,
}

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    if flags.restore_size && flags.subject.is_claim() && !flags.allow_bound {
        let message = "--restore-size can leave the claim's PV larger than its image; leave it out, or add --allow-bound";
        return Err(Exit::BadInput.because(message));
    }
    let (mut session, name) = flags.subject.open().await?;
    if !flags.no_safety_snapshot {
        check_takes_safety_snapshots(&session).await?;
    }
    let checked_volume = match &session.claim {
        Some(claim) => claim.check_rollback(flags.allow_bound).await?.unwrap_or_default(),
        None => String::new(),
    };
    session.allow_hours();
    let request = v1::RollbackImageRequest {
        snapshot: Some((&name).into()),
        cluster: session.cluster.clone(),
        expected_id: session.expected_id(flags.expected_id),
        expected_snapshot_id: flags.expected_snapshot_id,
        restore_size: flags.restore_size,
        allow_bound: flags.allow_bound,
        no_safety_snapshot: flags.no_safety_snapshot,
        checked_volume,
    };
    let mut signals = Interruptions::listen()?;
    let reply = tokio::select! {
        reply = session.call_with_bar("Rolling back", Client::rollback_image, request) => Some(reply?),
        () = signals.next() => None,
    };
    let Some(reply) = reply else {
        return Err(Exit::Unavailable
            .because(after_interruption(&session, &name.image, signals).await)
            .with_reason("INTERRUPTED"));
    };
    let image = reply.image.unwrap_or_default();
    let (before, after) = (human(reply.previous_size_bytes), human(image.size_bytes));
    let size = if before == after {
        format!("it is still {after}")
    } else {
        format!("it is now {after}, and was {before}")
    };
    let mut text = line(format!("Rolled back to {}; {size}", session.label(&name)));
    text.extend(
        image.conditions.iter().map(|condition| line(format!("It is not whole: {}", condition.message))),
    );
    if let Some(safety) = &reply.safety_snapshot {
        text += &way_back(&session, &name.image, "What it overwrote", safety);
    }
    if let Some(safety) = &reply.first_safety_snapshot {
        text += &way_back(
            &session,
            &name.image,
            "An earlier rollback was unfinished. The data from before that one",
            safety,
        );
    }
    let json = json!({
        "image": image_json(&image),
        "previous_size_bytes": reply.previous_size_bytes,
        "safety_snapshot": reply.safety_snapshot.as_ref().map(snapshot_json),
        "first_safety_snapshot": reply.first_safety_snapshot.as_ref().map(snapshot_json),
    });
    session.print(Printout { text, json })
}

/// An older sidecar would ignore the request's field, and overwrite the data all the same.
async fn check_takes_safety_snapshots(session: &Session) -> Result<(), CommandError> {
    let too_old =
        || session.too_old("to take a safety snapshot, and only --no-safety-snapshot goes on without");
    match session.call(Client::get_capabilities, v1::GetCapabilitiesRequest {}).await {
        Ok(capabilities) if capabilities.safety_snapshots => Ok(()),
        Err(error) if error.reason != too_old().reason => Err(error),
        _ => Err(too_old()),
    }
}

fn way_back(session: &Session, image: &ImageRef, content: &str, safety: &v1::Snapshot) -> String {
    let target = match &session.claim {
        Some(claim) => format!("--claim {} {}", claim.name, safety.name),
        None => format!("{image}@{}", safety.name),
    };
    let life = match time(safety.expire_time) {
        Some(end) => format!("A server that reaches the image removes it after {end}"),
        None => "It never expires, since on an encrypted volume it may be the only state that opens".into(),
    };
    String::from_iter(
        [
            format!("{content} is in the snapshot {}. {life}.", safety.name),
            format!("  To go back:   rbd-sidecar snapshot rollback {target}"),
            format!("  To remove it: rbd-sidecar snapshot delete {target}"),
        ]
        .map(line),
    )
}

/// Leaving the call stops a rollback that has not begun. One that has is better finished than left half way.
async fn after_interruption(session: &Session, image: &ImageRef, mut signals: Interruptions) -> String {
    let name = session.label(image);
    let Some(claim) = session.claim.as_ref().filter(|_| session.options.endpoint.is_none()) else {
        return format!(
            "interrupted; if the rollback of {name} had begun, the sidecar goes on with it. Keep its pods stopped \
             until `rbd-sidecar info` shows nothing unfinished"
        );
    };
    tell("Interrupted. A rollback that has begun runs to its end; interrupt again to leave it half done.");
    let outcome = async {
        claim.context.images.drained().await;
        session.describe(image).await.ok()
    };
    let found = tokio::select! {
        found = outcome => found,
        () = signals.next_from_a_person() => None,
    };
    match found.as_ref().map(|image| image.conditions.first()) {
        Some(None) => format!(
            "interrupted; {name} is whole, since the rollback had not begun or has run to its end. Repeat it to be \
             sure that it is made"
        ),
        Some(Some(condition)) => format!("interrupted; {name}: {}", condition.message),
        None => format!(
            "stopped at once, so {name} may be part old and part new; keep its pods stopped, and repeat the \
             rollback now"
        ),
    }
}
