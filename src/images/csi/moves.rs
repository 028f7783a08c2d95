//! Jobs on an image that is known by its id, because its name is about to change.

use crate::ceph::{Errno, Image};
use crate::images::checks::check_data_pool_of;
use crate::images::context::JobContext;
use crate::images::errors::{JobResult, refuse};
use crate::images::job::{Job, JobKind, Operation, Summary};
use crate::images::marks::condition::conditions;
use crate::images::marks::{ClaimNames, JournalEntry, JournalState, Mark, UnfinishedMove};
use crate::images::scheduling::{IfPoolIsFull, with_lease};
use crate::model::{ImageCondition, Pool, Reason, Watcher};

#[derive(Clone)]
pub struct KnownImage {
    pub pool: Pool,
    /// `None` until it has been learnt.
    pub pool_id: Option<i64>,
    pub id: String,
    /// The names that it may have. They may be the same.
    pub names: [String; 2],
}

impl KnownImage {
    /// Worth asking once the job has made a request.
    pub(super) fn check_pool(&self, context: &JobContext) -> JobResult<()> {
        context.check_pool_name()?;
        if self.pool_id.is_some_and(|id| id != context.io.pool_id()) {
            return refuse(
                Reason::ImageIdMismatch,
                "another pool has this name now; give the name back to the old one",
            );
        }
        Ok(())
    }

    /// Which of its names the directory has for it.
    fn listed_name(&self, context: &JobContext) -> JobResult<Option<&String>> {
        let listed = context.io.listed_name(&self.id)?;
        Ok(self.names.iter().find(|name| listed.as_deref() == Some(name.as_bytes())))
    }
}

pub struct Examine {
    pub image: KnownImage,
    pub entry: Option<JournalEntry>,
}

#[derive(Debug, Clone)]
pub struct Examined {
    pub pool_id: i64,
    /// `None` in the middle of a rename, or if it has neither name.
    pub name: Option<String>,
    /// False in the trash.
    pub is_in_pool: bool,
    pub watchers: Vec<Watcher>,
    /// The `POOL/IMAGE` of its clones.
    pub children: Vec<String>,
    pub journal: JournalState,
    pub conditions: Vec<ImageCondition>,
}

impl Job for Examine {
    type Output = Examined;
    const OPERATION: Operation = Operation::Info;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(&self.image.names[0]))
    }

    fn run(&self, context: &JobContext) -> JobResult<Examined> {
        let known = &self.image;
        let mut name = known.listed_name(context)?.cloned();
        known.check_pool(context)?;
        for candidate in &known.names {
            let opens = context.io.id_behind(candidate)?.as_ref() == Some(&known.id);
            name.take_if(|name| opens != (name == candidate));
        }
        let image = Image::open_read_only_by_id(context.io, &known.id)?;
        let journal = self.entry.as_ref().map(|entry| entry.state(context, &known.id)).transpose()?;
        Ok(Examined {
            pool_id: context.io.pool_id(),
            is_in_pool: name.is_some() || context.io.listed_name(&known.id)?.is_some(),
            name,
            watchers: image.watchers()?,
            children: image.children()?.into_iter().map(|child| child.path).collect(),
            journal: journal.unwrap_or(JournalState::Absent),
            conditions: conditions(&image)?,
        })
    }
}

/// Notes on the image that its volume is being moved, or takes the note away.
pub struct MarkMove {
    pub image: KnownImage,
    pub volume: String,
    pub state_namespace: String,
    /// Written with the note, and left when that goes.
    pub names: Option<ClaimNames>,
    pub is_wanted: bool,
}

impl Job for MarkMove {
    type Output = bool;
    const OPERATION: Operation = Operation::Mark;
    const KIND: JobKind = JobKind::Change;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(&self.image.names[0]))
    }

    /// The leases keep the mark as it is while another job asks who uses the image.
    fn run(&self, context: &JobContext) -> JobResult<bool> {
        let KnownImage { id, names: [first, second], .. } = &self.image;
        with_lease(context, first, IfPoolIsFull::GoAhead, |lease| {
            if !lease.is_waived() {
                lease.extend_to(second)?;
            }
            // A mark can be taken from an image in the trash too.
            if self.image.listed_name(context)?.is_none() && self.is_wanted {
                return Err(Errno::NOT_FOUND.into());
            }
            self.image.check_pool(context)?;
            if let Some(names) = self.names.as_ref().filter(|_| self.is_wanted && !id.is_empty()) {
                names.write(context, id)?;
            }
            let mark = UnfinishedMove {
                volume: self.volume.clone(),
                state_namespace: self.state_namespace.clone(),
                at: Some(jiff::Timestamp::now().as_second()),
            };
            UnfinishedMove::store(self.is_wanted.then_some(&mark), context, id).map(|()| self.is_wanted)
        })
    }

    fn summary(is_written: &bool) -> Summary {
        Summary { outcome: if *is_written { "written" } else { "removed" }, ..Summary::default() }
    }
}

/// Gives the image the second of its names. Also finishes, or takes back, a rename that was interrupted.
pub struct Rename(pub KnownImage);

impl Job for Rename {
    type Output = ();
    const OPERATION: Operation = Operation::Rename;
    const KIND: JobKind = JobKind::Change;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0.pool, Some(&self.0.names[0]))
    }

    fn run(&self, context: &JobContext) -> JobResult<()> {
        let KnownImage { id, names: [old, new], .. } = &self.0;
        with_lease(context, old, IfPoolIsFull::Fail, |lease| {
            lease.extend_to(new)?;
            self.0.check_pool(context)?;
            let listed = self.0.listed_name(context)?.ok_or(Errno::NOT_FOUND)?;
            check_data_pool_of(context, id)?;
            lease.confirm()?;
            // librbd writes the new id object, then the directory, and then removes the old id object.
            for stray in [old, new].into_iter().filter(|name| *name != listed) {
                context.io.release_name(stray, id)?;
            }
            match if listed == new { Ok(()) } else { context.io.rename_image(old, new) } {
                Err(Errno::EXISTS) => refuse(Reason::ImageExists, format!("another image is called {new:?}")),
                renamed => Ok(renamed?),
            }
        })
    }

    fn summary((): &()) -> Summary {
        Summary { outcome: "renamed", ..Summary::default() }
    }
}

/// Writes or removes an entry, and never touches another's.
pub struct SetJournal {
    pub image: KnownImage,
    pub entry: JournalEntry,
    pub is_wanted: bool,
}

impl Job for SetJournal {
    type Output = bool;
    const OPERATION: Operation = Operation::Journal;
    const KIND: JobKind = JobKind::Change;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(&self.entry.image_name))
    }

    fn run(&self, context: &JobContext) -> JobResult<bool> {
        let Self { image, entry, .. } = self;
        entry.check_is_for(context, &image.id)?;
        image.check_pool(context)?;
        if self.is_wanted {
            entry.write(context, &image.id)?;
        } else {
            entry.remove(context)?;
        }
        Ok(self.is_wanted)
    }

    fn summary(is_written: &bool) -> Summary {
        Summary { outcome: if *is_written { "written" } else { "removed" }, ..Summary::default() }
    }
}
