//! Measures one image: whole objects, and for each snapshot what was written since the one before.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use parking_lot::Mutex;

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

/// librbd asks for the objects of one range side by side, but most listed ranges are a single object.
const RANGES_AT_ONCE: usize = 8;
/// About as many as librbd makes.
pub const REQUESTS_PER_OPEN: u64 = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Figures {
    Both,
    /// `allocated_without_snapshots` is not needed, which saves a pass over an image with snapshots.
    Total,
}

pub struct ImageUsage(pub ImageRef);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Usage {
    pub size: u64,
    /// By the image and its snapshots together.
    pub allocated: u64,
    pub allocated_without_snapshots: u64,
    pub has_fast_diff: bool,
    /// About how many the OSDs were sent for it.
    pub requests: u64,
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
        measure(
            context,
            || Image::open_read_only(context.io, self.0.name.as_str()),
            None,
            Figures::Both,
            context.progress,
        )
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
    figures: Figures,
    progress: &Progress,
) -> JobResult<Usage> {
    let mut id = String::new();
    for _ in 0..ATTEMPTS {
        let image = open()?;
        id = image.id()?;
        match sum_up(context, image, listed, figures, progress) {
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
    figures: Figures,
    progress: &Progress,
) -> JobResult<Usage> {
    let size = image.layout()?.size;
    let has_fast_diff = image.has_fast_diff()?;
    let snapshots = image.snapshots()?;
    let sizes = snapshots.iter().map(|snapshot| snapshot.size).chain(snapshots.last().map(|_| size));
    let total = sizes.fold(size, u64::saturating_add);
    let scan = Scan { context, listed, progress, done: 0.into(), total, requests: REQUESTS_PER_OPEN.into() };
    let mut allocated = scan.written(&image, snapshots.last().map(|latest| &*latest.name))?;
    let needs_own_pass = !snapshots.is_empty() && figures == Figures::Both;
    let allocated_without_snapshots = if needs_own_pass { scan.written(&image, None)? } else { allocated };
    let mut earlier = None;
    for snapshot in &snapshots {
        image.go_to_snapshot(snapshot.id)?;
        allocated = allocated.saturating_add(scan.written(&image, earlier.replace(&*snapshot.name))?);
    }
    Ok(Usage {
        size,
        allocated,
        allocated_without_snapshots,
        has_fast_diff,
        requests: scan.requests.into_inner(),
    })
}

struct Scan<'a> {
    context: &'a JobContext<'a>,
    listed: Option<&'a ListedObjects>,
    progress: &'a Progress,
    done: AtomicU64,
    total: u64,
    requests: AtomicU64,
}

impl Scan<'_> {
    fn written(&self, image: &Image, since: Option<&str>) -> JobResult<u64> {
        let size = image.layout()?.size;
        if let Some(listed) = self.listed {
            let ranges = Mutex::new(listed.ranges(size, OBJECTS_PER_STEP));
            let work = || self.written_in(image, since, std::iter::from_fn(|| ranges.lock().next()));
            return thread::scope(|scope| {
                // Where no thread can be had, this one does its share too.
                let spawn = |_| thread::Builder::new().name("usage".into()).spawn_scoped(scope, work).ok();
                let helpers = Vec::from_iter((1..RANGES_AT_ONCE).filter_map(spawn));
                helpers.into_iter().try_fold(work()?, |sum, helper| {
                    Ok(sum.saturating_add(
                        helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
                    ))
                })
            });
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
        &self,
        image: &Image,
        since: Option<&str>,
        ranges: impl Iterator<Item = Range<u64>>,
    ) -> JobResult<u64> {
        let bytes_per_request =
            if image.has_fast_diff()? { u64::MAX } else { image.layout()?.object_size.max(1) };
        let mut sum = 0_u64;
        for range in ranges {
            self.context.check_still_wanted()?;
            let length = range.end - range.start;
            sum = sum.saturating_add(image.allocated(since, range)?);
            self.requests.fetch_add(length.div_ceil(bytes_per_request), Ordering::Relaxed);
            self.progress
                .set(self.done.fetch_add(length, Ordering::Relaxed).saturating_add(length), self.total);
        }
        Ok(sum)
    }
}
