//! The `status` command: the audit, `cleanup` and the room in the pools, on one screen.

use std::collections::HashSet;

use clap::Args;

use super::cleanup::{USUAL_MIN_AGE, min_age};
use super::fullness::FullnessFlags;
use super::status_report::{FileSystemView, PoolView, StatusOutput, Sum};
use crate::cli::connect::{Access, ClusterFlags, survey};
use crate::cli::error::{CommandError, Exit};
use crate::cli::flags::CsiInstanceFlag;
use crate::cli::frame::{Command, Format};
use crate::cli::output::progress_bar;
use crate::commands::{audit, cleanup};
use crate::images::Depth;
use crate::kubernetes::Context;

use crate::kubernetes::pools::{Measured, PoolRoom, measure};
use crate::kubernetes::summary::VolumeSummary;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    instance: CsiInstanceFlag,
    #[command(flatten)]
    fullness: FullnessFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Command for Flags {
    type Report = StatusOutput;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let progress = progress_bar("Checking volumes");
        let context = &self.cluster.connect(Access::Read, None).await?;
        let survey = survey(context, &self.instance, Vec::new()).await;
        let mut audit = audit::run(context, &survey, Depth::Size, progress).await;
        let waste = cleanup::report(
            context,
            &survey,
            min_age(USUAL_MIN_AGE).map_err(|why| Exit::Failed.because(why))?,
        )
        .await?;
        let note = self.fullness.fill_in(context, None, &mut audit.volumes).await?;

        let mut status = StatusOutput { note, ..StatusOutput::default() };
        status.pools = survey.pools.rooms(&context.locator).await.into_iter().map(Into::into).collect();
        for volume in &audit.volumes {
            let states = status.volumes.entry(volume.kind.unwrap_or_default()).or_default();
            *states.entry(volume.state.map(|state| state.to_string()).unwrap_or_default()).or_default() += 1;
        }
        for finding in audit.findings.iter().filter(|finding| finding.kind.is_fault()) {
            status.add_problem(finding);
        }
        let mut unchecked =
            Vec::from_iter(audit.unchecked.into_iter().map(|entry| (entry.object, entry.why)));
        let known = HashSet::<_>::from_iter(unchecked.iter().map(|(object, _)| object.clone()));
        unchecked.extend(waste.unchecked.into_iter().filter(|(object, _)| !known.contains(object)));
        status.unchecked = unchecked.into_iter().map(Into::into).collect();
        for one in waste.waste.into_iter().filter(|one| !one.has_user) {
            let sum: &mut Sum = status.waste.entry(one.kind.to_string()).or_default();
            sum.count += 1;
            sum.allocated_bytes = sum.allocated_bytes.saturating_add(one.allocated.unwrap_or(0));
        }
        status.file_systems = file_systems(context, audit.volumes).await;
        let volumes = context.store.volumes.all();
        status.unheld = volumes
            .iter()
            .filter(|it| {
                it.csi_uuid.is_some() && it.reclaims_by_deleting && it.hold.is_none() && it.holder().is_some()
            })
            .count();
        Ok(status)
    }

    fn log_level(&self) -> tracing::Level {
        // What goes wrong is in the report.
        tracing::Level::ERROR
    }
}

/// The mounted ones, the fullest first.
async fn file_systems(context: &Context, volumes: Vec<VolumeSummary>) -> Vec<FileSystemView> {
    let mut mounted = Vec::new();
    for summary in volumes.into_iter().filter(|summary| summary.fullness.is_some()) {
        if let Some(volume) = summary.volume.as_ref().and_then(|name| context.store.volumes.get(name))
            && let Ok(location) = context.locate(&volume).await
        {
            mounted.push((summary, location));
        }
    }
    let outcomes =
        measure(context, mounted.iter().map(|(_, location)| Measured::new(location, "")).collect()).await;
    let view = |((summary, _), usage): ((VolumeSummary, _), Result<_, _>)| {
        let summary = VolumeSummary { usage: usage.ok(), ..summary };
        Some(FileSystemView {
            claim: summary.claim.as_ref()?.to_string(),
            size_bytes: summary.size_bytes,
            used_bytes: summary.fullness?.used,
            available_bytes: summary.fullness?.available,
            allocated_bytes: summary.usage.map(|usage| usage.allocated_without_snapshots),
            trimmable_bytes: summary.trimmable(),
        })
    };
    let mut views = Vec::from_iter(mounted.into_iter().zip(outcomes).filter_map(view));
    views.sort_by(|a, b| (b.thousandths(), &a.claim).cmp(&(a.thousandths(), &b.claim)));
    views
}

impl From<PoolRoom> for PoolView {
    fn from(PoolRoom { fsid, name, volumes, provisioned, room }: PoolRoom) -> Self {
        Self {
            pool: name.to_string(),
            fsid,
            volumes,
            provisioned_bytes: provisioned,
            stored_bytes: room.map(|room| room.stored),
            available_bytes: room.map(|room| room.available),
            near_full: room.map(|room| room.is_near_full),
        }
    }
}
