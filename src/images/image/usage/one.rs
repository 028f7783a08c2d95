//! Measures one image: whole objects, and for each snapshot what was written since the one before.

use std::ops::Range;

use super::listed::{ListedObjects, Striping};
use crate::ceph::{Errno, Image};
use crate::images::context::JobContext;
use crate::images::errors::{JobError, JobResult, refuse};
use crate::images::job::{Job, JobKind, LongWork, Operation};
use crate::model::{ImageRef, Pool, Progress, Reason};

/// Without `fast-diff`, this many objects are read between two looks at whether the caller still waits.
pub const OBJECTS_PER_STEP: u64 = 1024;

/// A snapshot may be deleted while the image is measured.
const ATTEMPTS: usize = 3;

pub struct ImageUsage(pub ImageRef);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Usage {
    pub size: u64,
    /// By the image and its snapshots together.
    pub allocated: u64,
    pub allocated_without_snapshots: u64,
    pub has_fast_diff: bool,
}

impl Job for ImageUsage {
    type Output = Usage;
    const OPERATION: Operation = Operation::ImageUsage;
    const KIND: JobKind = JobKind::Long(LongWork::Usage);
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0.pool, Some(self.0.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<Usage> {
        measure(context, || Image::open_read_only(context.io, self.0.name.as_str()), None, context.progress)
    }
}

pub fn striping_of(image: &Image) -> Result<Striping, Errno> {
    Ok(Striping { object_size: image.layout()?.object_size, objects_per_set: image.stripe_count()? })
}

/// Asks only for the `listed` objects, if those are known. ENOENT: the image is not there.
pub fn measure<'a>(
    context: &JobContext,
    open: impl Fn() -> Result<Image<'a>, Errno>,
    listed: Option<&ListedObjects>,
    progress: &Progress,
) -> JobResult<Usage> {
    let mut id = String::new();
    for _ in 0..ATTEMPTS {
        let image = open()?;
        id = image.id()?;
        match sum_up(context, image, listed, progress) {
            Err(JobError::Ceph(Errno::NOT_FOUND)) => {}
            measured => return measured,
        }
    }
    let message = format!(
        "image id {id} has snapshots that keep being deleted, or whose names are not UTF-8; try again"
    );
    refuse(Reason::Unsupported, message)
}

fn sum_up(
    context: &JobContext,
    mut image: Image,
    listed: Option<&ListedObjects>,
    progress: &Progress,
) -> JobResult<Usage> {
    let size = image.layout()?.size;
    let has_fast_diff = image.has_fast_diff()?;
    let snapshots = image.snapshots()?;
    let sizes = snapshots.iter().map(|snapshot| snapshot.size).chain(snapshots.last().map(|_| size));
    let mut scan = Scan { context, listed, progress, done: 0, total: sizes.fold(size, u64::saturating_add) };

    let allocated_without_snapshots = scan.written(&image, None)?;
    let mut allocated = match snapshots.last() {
        Some(latest) => scan.written(&image, Some(&latest.name))?,
        None => allocated_without_snapshots,
    };
    let mut earlier = None;
    for snapshot in &snapshots {
        image.go_to_snapshot(snapshot.id)?;
        allocated = allocated.saturating_add(scan.written(&image, earlier.replace(&*snapshot.name))?);
    }
    Ok(Usage { size, allocated, allocated_without_snapshots, has_fast_diff })
}

struct Scan<'a> {
    context: &'a JobContext<'a>,
    listed: Option<&'a ListedObjects>,
    progress: &'a Progress,
    done: u64,
    total: u64,
}

impl Scan<'_> {
    fn written(&mut self, image: &Image, since: Option<&str>) -> JobResult<u64> {
        let size = image.layout()?.size;
        if let Some(listed) = self.listed {
            return self.written_in(image, since, listed.ranges(size, OBJECTS_PER_STEP));
        }
        // With `fast-diff`, every step would read the whole map again.
        let step = if image.has_fast_diff()? {
            size.max(1)
        } else {
            striping_of(image)?.set_size().saturating_mul(OBJECTS_PER_STEP)
        };
        let steps =
            (0..size.div_ceil(step)).map(|index| index * step..(index + 1).saturating_mul(step).min(size));
        self.written_in(image, since, steps)
    }

    fn written_in(
        &mut self,
        image: &Image,
        since: Option<&str>,
        ranges: impl Iterator<Item = Range<u64>>,
    ) -> JobResult<u64> {
        let mut sum = 0_u64;
        for range in ranges {
            self.context.check_still_wanted()?;
            self.done = self.done.saturating_add(range.end - range.start);
            sum = sum.saturating_add(image.allocated(since, range)?);
            self.progress.set(self.done, self.total);
        }
        Ok(sum)
    }
}
