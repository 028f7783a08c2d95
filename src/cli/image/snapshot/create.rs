use clap::Args;
use serde::Serialize;

use super::set::{MemberView, OneOrSet, SetReport, refuse_flags_of_one};
use crate::cli::error::{CommandError, Exit};
use crate::cli::frame::{Command, Either, Format, Report};
use crate::cli::image::subject::{ClaimSet, SnapshotOrClaim};
use crate::cli::image::views::{SnapshotView, human};
use crate::cli::output::{line, time_cell};
use crate::client::Client;
use crate::commands::claim_snapshots;
use crate::images::spread;
use crate::model::{ImageId, SnapshotName};
use crate::v1;

/// A younger snapshot of the name is taken for an earlier attempt of the same command.
const REPEAT_SECONDS: u64 = 600;

#[derive(Args)]
pub struct Flags {
    /// Succeed if a snapshot has the name, however old it is
    #[arg(long)]
    exist_ok: bool,
    /// Refuse an image with another id
    #[arg(long, value_name = "ID")]
    expected_id: Option<ImageId>,
    #[command(flatten)]
    subject: SnapshotOrClaim,
}

impl Command for Flags {
    type Report = OneOrSet<SnapshotReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        if self.subject.is_set(true) {
            refuse_flags_of_one(&[self.expected_id.is_some()])?;
            let (set, name) = self.subject.open_set_at_snapshot().await?;
            return take_set(&set, &name, self.exist_ok).await.map(Either::Right);
        }
        let (session, name) = self.subject.open().await?;
        let request = v1::CreateSnapshotRequest {
            snapshot: Some((&name).into()),
            cluster: session.cluster.clone(),
            expected_id: session.expected_id(self.expected_id),
        };
        let v1::CreateSnapshotResponse { snapshot, created, image_id } =
            session.call(Client::create_snapshot, request).await?;
        let snapshot = snapshot.unwrap_or_default();
        let is_recent = is_recent(snapshot.create_time.map(|taken| taken.seconds));
        let report =
            SnapshotReport { label: session.label(name), snapshot: snapshot.into(), created, image_id };
        if !created && !is_recent && !self.exist_ok {
            return Err(too_old(&report.label, report.taken()));
        }
        Ok(Either::Left(session.reply(report)))
    }
}

fn is_recent(taken: Option<i64>) -> bool {
    taken.is_some_and(|seconds| seconds.abs_diff(jiff::Timestamp::now().as_second()) <= REPEAT_SECONDS)
}

fn too_old(label: &str, taken: &str) -> CommandError {
    let message = format!(
        "no snapshot was taken: {label} is from {taken}, and a rollback to it would go back to then; choose another \
         name, delete that one, or add --exist-ok"
    );
    Exit::Exists.because(message).with_reason("SNAPSHOT_EXISTS")
}

async fn take_set(set: &ClaimSet, name: &SnapshotName, exist_ok: bool) -> Result<SetReport, CommandError> {
    let taken = claim_snapshots::take(&set.context, &set.members, name, set.timeout).await?;
    let first = taken.iter().filter_map(|one| one.snapshot.created).min();
    let is_new = taken.iter().any(|one| one.is_new);
    if !is_new && !exist_ok && !is_recent(first.map(|time| time.as_second())) {
        return Err(too_old(&format!("the set {name}"), &time_cell(first)));
    }
    let spread = spread(taken.iter().map(|one| &one.snapshot)).as_secs_f64();
    let moment = match claim_snapshots::pods_of(&set.context, &set.members).await {
        _ if !is_new => "No new snapshot was taken: the set is already there.".into(),
        Some(pods) if pods.is_empty() => "No pod has the claims, so the snapshots are of one moment.".into(),
        Some(pods) => format!(
            "They are of one moment only if the pods are stopped, and these are not: {}.",
            pods.join(", ")
        ),
        None => "They are of one moment only if the pods are stopped.".into(),
    };
    let outcome = if is_new { "created" } else { "already-there" };
    Ok(SetReport {
        claims: set
            .members
            .iter()
            .zip(&taken)
            .map(|(member, one)| MemberView::new(member, Some(&one.snapshot), outcome))
            .collect(),
        spread_seconds: Some(spread),
        notes: vec![format!("The snapshots were taken within {spread:.3} s."), moment],
        ..SetReport::default()
    })
}

#[derive(Serialize)]
pub struct SnapshotReport {
    #[serde(skip)]
    label: String,
    snapshot: SnapshotView,
    created: bool,
    image_id: String,
}

impl SnapshotReport {
    fn taken(&self) -> &str {
        self.snapshot.create_time.as_deref().unwrap_or("an unknown time")
    }
}

impl Report for SnapshotReport {
    fn text(&self) -> String {
        let label = &self.label;
        line(if self.created {
            format!("Created snapshot {label}, {}", human(self.snapshot.size_bytes))
        } else {
            format!("No new snapshot was taken: {label} is already there, from {}", self.taken())
        })
    }
}
