use std::ffi::CStr;

use crate::ceph::{Errno, Image};
use crate::images::checks::{check_lock_owner, identify, not_changeable};
use crate::images::context::JobContext;
use crate::images::errors::{JobResult, refuse};
use crate::images::job::{Job, JobKind, LongWork, Operation, Summary};
use crate::images::marks::{Flattening, Mark};
use crate::images::scheduling::{IfPoolIsFull, with_lease};
use crate::model::{Features, ImageId, ImageInfo, ImageRef, Pool, Progress, Reason};

/// How librbd begins a clone that `rbd encryption format` has given a key of its own.
const ENCRYPTED_CLONE: [u8; 6] = *b"RBDL\xba\xbe";

/// Makes a whole clone independent of its parent.
pub struct Flatten {
    pub image: ImageRef,
    pub id: ImageId,
}

impl Job for Flatten {
    /// Whether it still had a parent.
    type Output = bool;
    const OPERATION: Operation = Operation::Flatten;
    const KIND: JobKind = JobKind::Long(LongWork::Flatten);
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(self.image.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<bool> {
        with_lease(context, self.image.name.as_str(), IfPoolIsFull::Fail, |lease| {
            let mut image = Image::open(context.io, self.image.name.as_str())?;
            let info = identify(context, &image, Some(&self.id))?;
            let Some(parent) = image.parent()? else { return Ok(false) };
            check_can_be_freed(&image, &info)?;
            check_lock_owner(context, &image, &info)?;
            lease.confirm()?;
            let mark = Flattening { origin: parent.into(), at: Some(jiff::Timestamp::now().as_second()) };
            Flattening::store(Some(&mark), context, &info.id)?;
            match context.revealing_timeouts(|| flatten_in_little_memory(&mut image, context.progress)) {
                Err(Errno(libc::EROFS)) => not_changeable(),
                flattened => Ok(flattened.map(|()| true)?),
            }
        })
    }

    fn summary(flattened: &bool) -> Summary {
        Summary { outcome: if *flattened { "flattened" } else { "unchanged" }, ..Summary::default() }
    }
}

/// librbd holds about three copies of each object in flight, so its default of ten would outgrow the pod's memory.
/// The option can be set for one image only through that image's metadata.
fn flatten_in_little_memory(image: &mut Image, progress: &Progress) -> Result<(), Errno> {
    const OPTION: &CStr = c"conf_rbd_concurrent_management_ops";
    const OBJECTS_IN_FLIGHT: &str = "2";
    // An interrupted flatten has left our own value.
    let own_setting = image.metadata(OPTION)?.filter(|value| value != OBJECTS_IN_FLIGHT);
    image.set_metadata(OPTION, Some(OBJECTS_IN_FLIGHT))?;
    crate::fault::hold_at("flattening");
    let flattened = image.flatten(progress);
    flattened.and(image.set_metadata(OPTION, own_setting.as_deref()))
}

fn check_can_be_freed(image: &Image, info: &ImageInfo) -> JobResult<()> {
    if !info.layout.features.contains(Features::DEEP_FLATTEN) && !image.all_snapshot_names()?.is_empty() {
        let message = "it has snapshots and lacks `deep-flatten`, so they would still need the parent; delete them first";
        return refuse(Reason::ImageHasSnapshots, message);
    }
    if info.layout.size > 0 && image.bytes_at(0)? == ENCRYPTED_CLONE {
        let message = "it is encrypted with a key of its own, without which a flatten would make its data unreadable; \
                       use `rbd flatten` with the passphrases";
        return refuse(Reason::Unsupported, message);
    }
    Ok(())
}
