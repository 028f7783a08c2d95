//! Who uses an image, as far as Ceph shows: ceph-csi's journal and unfinished moves. Every job that destroys
//! data passes through [`check`], which also asks the guard for what only Kubernetes knows.

use super::librbd_gaps::check_removable;
use crate::ceph::{Image, Trashed};
use crate::images::context::JobContext;
use crate::images::errors::{JobError, JobResult};
use crate::images::guard::Harm;
use crate::images::job::{Job, JobKind, Operation};
use crate::images::marks::{JournalUser, WantedBy, condition, journal_user};
use crate::model::{Error, ImageRef, Pool, Reason};

/// Call under the lease on the image's name, which keeps a move from beginning or ending meanwhile.
/// `checked_volume` is a PV whose pods and nodes the caller has looked at.
pub fn check(
    context: &JobContext,
    name: &str,
    id: &str,
    harm: Harm,
    checked_volume: Option<&str>,
) -> JobResult<()> {
    let checked_volumes = context.ask_guard(name, id, harm)?;
    if context.allow_bound {
        return Ok(());
    }
    check_no_move(context, id)?;
    // A rollback leaves a volume its image, so it is enough that somebody has seen to the volume's pods.
    let is_checked = |user: &JournalUser| {
        harm == Harm::Rollback { shrinks: false }
            && (checked_volume == Some(&user.volume) || checked_volumes.contains(&user.volume))
    };
    match journal_user(context, name, id)? {
        Some(user) if !is_checked(&user) => Err(in_journal(&user, harm).into()),
        _ => Ok(()),
    }
}

/// For a purge. Whoever knows the entry only by its name means the image that has the name now, if one has.
pub fn check_trashed(context: &JobContext, entry: &Trashed) -> JobResult<()> {
    if context.allow_bound {
        return Ok(());
    }
    if context.io.id_behind(&entry.name)?.is_some() {
        let user = journal_user(context, &entry.name, &entry.id)?.filter(|user| user.has_id(&entry.id));
        return user.map_or(Ok(()), |user| Err(in_journal(&user, Harm::Purge).into()));
    }
    check_no_volume_wants(context, entry)?;
    check_no_move(context, &entry.id)?;
    journal_user(context, &entry.name, &entry.id)?
        .map_or(Ok(()), |user| Err(in_journal(&user, Harm::Purge).into()))
}

/// Asks our Kubernetes for a PV with the entry's image, and the entry for the mark of any other.
pub fn check_no_volume_wants(context: &JobContext, entry: &Trashed) -> JobResult<()> {
    check_not_wanted(context, entry, context.ask_guard(&entry.name, &entry.id, Harm::Purge))
}

/// For the delete of an orphan, whose own entry in the journal does not count as a user.
pub fn check_orphan(context: &JobContext, name: &str, id: &str) -> JobResult<()> {
    context.ask_guard_about_orphan(name, id, Harm::Delete)?;
    check_no_move(context, id)
}

/// Likewise, for its purge.
pub fn check_trashed_orphan(context: &JobContext, entry: &Trashed) -> JobResult<()> {
    if context.allow_bound {
        return Ok(());
    }
    check_not_wanted(context, entry, context.ask_guard_about_orphan(&entry.name, &entry.id, Harm::Purge))?;
    check_no_move(context, &entry.id)
}

/// `answer` is the guard's.
fn check_not_wanted(context: &JobContext, entry: &Trashed, answer: JobResult<Vec<String>>) -> JobResult<()> {
    if let Err(JobError::Error(refusal)) = &answer
        && let Some((_, volume)) = refusal.metadata.iter().find(|(name, _)| *name == "volume")
    {
        WantedBy::renew(context, &entry.id, volume)?;
    }
    answer?;
    let Some(WantedBy { volume, .. }) = WantedBy::in_force(&context.io.image_attributes(&entry.id)?) else {
        return Ok(());
    };
    let message = format!(
        "a server that watches Kubernetes has seen volume {volume} refer to it; restore it, or if that PV is gone, \
         purge it with --id and --allow-bound"
    );
    Err(Error::new(Reason::ImageBound, message).with("volume", volume).into())
}

fn check_no_move(context: &JobContext, id: &str) -> JobResult<()> {
    let Some(condition) = condition::of_move(&context.io.image_attributes(id)?) else { return Ok(()) };
    let message =
        format!("{condition}; finish the move with `rbd-sidecar migrate`, or allow this with --allow-bound");
    Err(Error::new(Reason::ImageBound, message).into())
}

fn in_journal(user: &JournalUser, harm: Harm) -> Error {
    let remedy = match harm {
        Harm::Rollback { .. } => "roll it back with --claim in that cluster, which checks its pods",
        Harm::Purge => "restore it for that",
        Harm::Delete | Harm::Shrink => "leave it to ceph-csi",
    };
    let message = format!(
        "{user}, in this or another Kubernetes cluster; {remedy}, or if that is gone, allow this with --allow-bound"
    );
    Error::new(Reason::ImageBound, message).with("volume", &user.volume)
}

/// Why Ceph's side would refuse a delete of the image now, if it would. It changes nothing.
pub struct RehearseDelete(pub ImageRef);

impl Job for RehearseDelete {
    type Output = Option<Error>;
    const OPERATION: Operation = Operation::Info;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0.pool, Some(self.0.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<Option<Error>> {
        let name = self.0.name.as_str();
        let image = Image::open_read_only(context.io, name)?;
        let id = image.id()?;
        match check_removable(context, &image).and_then(|()| check(context, name, &id, Harm::Delete, None)) {
            Err(JobError::Error(refusal)) => Ok(Some(refusal)),
            checked => checked.map(|()| None),
        }
    }
}
