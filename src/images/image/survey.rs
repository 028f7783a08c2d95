//! A look at one of very many images. Nothing that changes an image may rest on it.

use super::inspect::describe;
use crate::ceph::{Errno, Image};
use crate::images::context::JobContext;
use crate::images::errors::JobResult;
use crate::images::job::{Job, JobKind, Operation};
use crate::images::marks::JournalUser;
use crate::images::marks::condition::has_conditions;
use crate::model::{Details, Features, ImageCondition, ImageRef, Pool};

pub struct Survey {
    pub image: ImageRef,
    pub depth: Depth,
    /// The UUID of a volume, to read its record in ceph-csi's journal too.
    pub csi_uuid: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Size,
    /// Also its watchers and the names of its snapshots.
    Details,
}

#[derive(Clone)]
pub struct Surveyed {
    pub id: String,
    pub size: u64,
    pub data_pool: Option<String>,
    /// Present if they were asked for, or the image had to be opened.
    pub details: Option<Box<Details>>,
    pub journal: Option<Box<JournalUser>>,
}

impl Surveyed {
    pub fn conditions(&self) -> &[ImageCondition] {
        self.details.as_ref().map_or(&[], |details| &details.conditions)
    }
}

impl Job for Survey {
    type Output = Surveyed;
    const OPERATION: Operation = Operation::Info;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(self.image.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<Surveyed> {
        let mut surveyed = match self.read_header(context) {
            Ok(Some(surveyed)) => surveyed,
            // librbd would only wait as long again.
            Err(Errno::TIMED_OUT) => return Err(Errno::TIMED_OUT.into()),
            Ok(None) | Err(_) => self.open(context)?,
        };
        if let Some(uuid) = &self.csi_uuid {
            surveyed.journal = JournalUser::read(context, uuid, false)?.map(Box::new);
        }
        Ok(surveyed)
    }
}

impl Survey {
    pub fn new(image: &ImageRef, depth: Depth) -> Self {
        Self { image: image.clone(), depth, csi_uuid: None }
    }

    /// A clone or a migrating image depends on another, so only opening it shows that it is whole.
    fn read_header(&self, JobContext { io, rados, .. }: &JobContext) -> Result<Option<Surveyed>, Errno> {
        let Some(id) = io.id_behind(self.image.name.as_str())? else { return Ok(None) };
        let header = io.header(&id)?;
        if !Features::ORDINARY.contains(header.features)
            || header.has_parent()
            || has_conditions(&header.attributes)
        {
            return Ok(None);
        }
        let mut details = None;
        if self.depth == Depth::Details {
            let mut snapshots = Vec::new();
            for &snapshot_id in header.snapshot_ids.iter().rev() {
                snapshots.extend(io.snapshot(&id, snapshot_id)?.map(|(_, name, _)| name));
            }
            details =
                Some(Box::new(Details { snapshots, watchers: io.watchers(&id)?, ..Details::default() }));
        }
        let data_pool = header.data_pool_id.map(|id| rados.pool_name(id)).transpose()?;
        Ok(Some(Surveyed { id, size: header.size, data_pool, details, journal: None }))
    }

    fn open(&self, context: &JobContext) -> JobResult<Surveyed> {
        let info = describe(context, &Image::open_read_only(context.io, self.image.name.as_str())?)?;
        let details = Some(Box::new(info.details));
        Ok(Surveyed {
            id: info.id,
            size: info.layout.size,
            data_pool: info.layout.data_pool,
            details,
            journal: None,
        })
    }
}
