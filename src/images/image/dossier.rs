//! All that Ceph knows of an image to which nothing may refer any more.

use super::inspect::describe;
use crate::ceph::{Errno, Image};
use crate::images::checks::foreign_snapshots;
use crate::images::context::JobContext;
use crate::images::errors::JobResult;
use crate::images::job::{Job, JobKind, Operation, Summary};
use crate::images::marks::{ClaimNames, JournalUser, WantedBy, journal_user};
use crate::model::superblock::{SUPERBLOCKS_END, file_system};
use crate::model::{ImageInfo, ImageRef, Pool};

pub struct Investigate {
    pub image: ImageRef,
    /// With it, the image may be in the trash.
    pub id: Option<String>,
    pub reads_superblock: bool,
}

#[derive(Debug, Clone)]
pub struct Dossier {
    pub info: ImageInfo,
    /// The `POOL/IMAGE` of each.
    pub clones: Vec<String>,
    /// Those that are neither hidden, nor ceph-csi's, nor safety snapshots.
    pub own_snapshots: Vec<String>,
    pub journal: Option<JournalUser>,
    pub names: ClaimNames,
    /// By ceph-csi.
    pub is_encrypted: bool,
    /// The PV for which some server keeps it in the trash.
    pub wanted_by: Option<String>,
    pub file_system: Option<&'static str>,
}

impl Job for Investigate {
    type Output = Dossier;
    const OPERATION: Operation = Operation::Info;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(self.image.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<Dossier> {
        let name = self.image.name.as_str();
        let image = match &self.id {
            Some(id) => Image::open_read_only_by_id(context.io, id)?,
            None => Image::open_read_only(context.io, name)?,
        };
        let info = describe(context, &image)?;
        let journal = journal_user(context, name, &info.id)?;
        let is_format_2 = info.layout.format == 2;
        let has_superblock = self.reads_superblock && info.layout.size > 0;
        let start = has_superblock.then(|| image.bytes_at::<SUPERBLOCKS_END>(0)).transpose()?;
        Ok(Dossier {
            clones: image.children()?.into_iter().map(|clone| clone.path).collect(),
            own_snapshots: foreign_snapshots(&image, name)?,
            names: if is_format_2 { ClaimNames::read(context, &info.id)? } else { ClaimNames::default() },
            is_encrypted: is_format_2 && is_encrypted_by_csi(&image)?
                || journal.as_ref().is_some_and(|it| it.is_encrypted),
            wanted_by: WantedBy::in_force(&image.attributes).map(|mark| mark.volume),
            file_system: start.and_then(|start| file_system(&start, info.layout.size)),
            journal,
            info,
        })
    }
}

pub fn is_encrypted_by_csi(image: &Image) -> Result<bool, Errno> {
    Ok(image.metadata(c"rbd.csi.ceph.com/encrypted")?.is_some()
        || image.metadata(c".rbd.csi.ceph.com/encrypted")?.is_some())
}

/// Notes on an image whose volume it is, for `recover`.
pub struct NameClaim(pub ImageRef, pub ClaimNames);

impl Job for NameClaim {
    type Output = ();
    const OPERATION: Operation = Operation::Mark;
    const KIND: JobKind = JobKind::Change;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0.pool, Some(self.0.name.as_str()))
    }

    /// A format 1 image has no id, and no metadata.
    fn run(&self, context: &JobContext) -> JobResult<()> {
        context.io.id_behind(self.0.name.as_str())?.map_or(Ok(()), |id| self.1.write(context, &id))
    }

    fn summary((): &()) -> Summary {
        Summary { outcome: "written", ..Summary::default() }
    }
}
