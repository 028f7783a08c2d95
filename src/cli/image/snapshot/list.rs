use std::sync::Arc;

use clap::Args;
use jiff::Timestamp;
use serde::Serialize;

use super::set::{OneOrSet, refuse_flags_of_one};
use crate::cli::error::CommandError;
use crate::cli::frame::{Command, Either, Format, Report};
use crate::cli::image::subject::SnapshotOrClaim;
use crate::cli::image::views::{SnapshotView, human};
use crate::cli::output::{cell, headed_table, line, or_dash, tell, time_cell};
use crate::commands::claim_snapshots::Member;
use crate::kubernetes::Context;
use crate::kubernetes::api::{NamespacedName, Stored};
use crate::kubernetes::objects::{VolumeSnapshot, read_if_installed};
use crate::model::{ImageId, size};
use crate::v1;

#[derive(Args)]
pub struct Flags {
    /// The image is the one in the trash that has this id
    #[arg(long, value_name = "ID")]
    trash_id: Option<ImageId>,
    #[command(flatten)]
    subject: SnapshotOrClaim,
}

impl Command for Flags {
    type Report = OneOrSet<SnapshotListReport, SetListReport>;

    async fn run(mut self, _: Format) -> Result<Self::Report, CommandError> {
        if self.subject.is_set(false) {
            refuse_flags_of_one(&[self.trash_id.is_some()])?;
            let set = self.subject.open_set().await?;
            let all = volume_snapshots(&set.context, set.members.first().map(|first| &first.claim)).await;
            let view = |member: &Member| MemberList {
                claim: member.claim.to_string(),
                list: SnapshotListReport {
                    label: String::new(),
                    snapshots: member.snapshots.iter().map(Into::into).collect(),
                    image_id: member.image_id.clone(),
                    volume_snapshots: of_claim(all.as_deref(), &member.claim),
                },
            };
            return Ok(Either::Right(SetListReport { claims: set.members.iter().map(view).collect() }));
        }
        self.subject.way.kubernetes.may_be_deleted = true;
        let (session, name) = self.subject.open_image().await?;
        let v1::ListSnapshotsResponse { snapshots, image_id } =
            session.list_snapshots(&name, self.trash_id).await?;
        let volume_snapshots = match &session.claim {
            Some(claim) => {
                of_claim(volume_snapshots(&claim.context, Some(&claim.name)).await.as_deref(), &claim.name)
            }
            None => None,
        };
        let snapshots = snapshots.into_iter().map(Into::into).collect();
        Ok(Either::Left(session.reply(SnapshotListReport {
            label: session.label(name),
            snapshots,
            image_id,
            volume_snapshots,
        })))
    }
}

/// Those of the claim's namespace, if they can be read.
async fn volume_snapshots(
    context: &Context,
    claim: Option<&NamespacedName>,
) -> Option<Vec<Arc<Stored<VolumeSnapshot>>>> {
    let read = read_if_installed(&context.reader, Some(claim?.namespace())).await;
    read.inspect_err(|error| tell(&format!("warning: VolumeSnapshots are left out: we {error}"))).ok()
}

fn of_claim(
    all: Option<&[Arc<Stored<VolumeSnapshot>>]>,
    claim: &NamespacedName,
) -> Option<Vec<VolumeSnapshotView>> {
    let view = |one: &Arc<Stored<VolumeSnapshot>>| VolumeSnapshotView {
        name: one.name.name().into(),
        size_bytes: one.size,
        create_time: one.created,
        ready: one.is_ready,
    };
    Some(all?.iter().filter(|one| one.claim == claim.name()).map(view).collect())
}

#[derive(Serialize)]
pub struct SnapshotListReport {
    #[serde(skip)]
    label: String,
    snapshots: Vec<SnapshotView>,
    image_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    volume_snapshots: Option<Vec<VolumeSnapshotView>>,
}

#[derive(Serialize)]
struct VolumeSnapshotView {
    name: String,
    size_bytes: Option<u64>,
    create_time: Option<Timestamp>,
    ready: bool,
}

#[derive(Serialize)]
pub struct SetListReport {
    claims: Vec<MemberList>,
}

#[derive(Serialize)]
struct MemberList {
    claim: String,
    #[serde(flatten)]
    list: SnapshotListReport,
}

impl SnapshotListReport {
    fn rows(&self) -> Vec<[String; 5]> {
        let of_kubernetes = self.volume_snapshots.iter().flatten().map(|one| {
            let state = if one.ready { "ready" } else { "not ready" };
            [
                format!("volumesnapshot/{}", one.name),
                "-".into(),
                cell(one.size_bytes.map(size::human)),
                time_cell(one.create_time),
                state.into(),
            ]
        });
        self.snapshots.iter().map(row).chain(of_kubernetes).collect()
    }
}

impl Report for SnapshotListReport {
    fn text(&self) -> String {
        match self.rows() {
            rows if rows.is_empty() => line(format!("{} has no snapshots", self.label)),
            rows => headed_table(["NAME", "ID", "SIZE", "CREATED", "STATE"], rows.into_iter()),
        }
    }
}

impl Report for SetListReport {
    fn text(&self) -> String {
        let rows = self.claims.iter().flat_map(|MemberList { claim, list }| {
            let rows = Some(list.rows())
                .filter(|rows| !rows.is_empty())
                .unwrap_or_else(|| vec![["-"; 5].map(String::from)]);
            rows.into_iter()
                .map(|[name, id, size, created, state]| [claim.clone(), name, id, size, created, state])
        });
        headed_table(["CLAIM", "NAME", "ID", "SIZE", "CREATED", "STATE"], rows)
    }
}

fn row(snapshot: &SnapshotView) -> [String; 5] {
    let states = [
        snapshot.protected.then(|| "protected".into()),
        snapshot.rollback_unfinished.then(|| "rollback-unfinished".into()),
        snapshot.safety.then(|| {
            snapshot.expire_time.as_ref().map_or("safety".into(), |end| format!("safety until {end}"))
        }),
    ];
    [
        snapshot.name.clone(),
        snapshot.id.to_string(),
        human(snapshot.size_bytes),
        cell(snapshot.create_time.as_ref()),
        or_dash(Vec::from_iter(states.into_iter().flatten()).join(",")),
    ]
}
