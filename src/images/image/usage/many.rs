//! Measures many images from one listing of their pool, where that is quicker than asking for every object that they
//! could have.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::listed::{ListedObjects, Striping, split_object_name};
use super::one::{Figures, OBJECTS_PER_STEP, REQUESTS_PER_OPEN, Usage, measure, striping_of};
use crate::ceph::{Errno, Image, IoCtx, ObjectPages};
use crate::fault::settable;
use crate::images::context::JobContext;
use crate::images::errors::{JobError, JobResult, explain};
use crate::images::job::{Job, JobKind, LongWork, Operation};
use crate::model::{Error, Features, Pool, Progress, Reason};

/// A listing may take this long for each object that it spares asking for. That is about a quarter of the time for one
/// request on loopback, so a listing that is given up has wasted little.
const LISTING_TIME_PER_OBJECT: Duration = Duration::from_micros(25);
/// Below this many, asking takes no longer than the requests of an empty listing.
const FEWEST_OBJECTS: u64 = 1024;
/// Their bits take 8 MiB. Further images wait for another listing.
const OBJECTS_PER_LISTING: u64 = 64 << 20;

/// After so many, the other images would only wait as long again.
const TIMEOUTS_IN_A_ROW: usize = 3;

#[derive(Clone)]
pub enum ImageKey {
    Name(String),
    /// It may be in the trash.
    Id(String),
}

impl ImageKey {
    fn open<'a>(&self, io: &'a IoCtx<'a>) -> Result<Image<'a>, Errno> {
        match self {
            Self::Name(name) => Image::open_read_only(io, name),
            Self::Id(id) => Image::open_read_only_by_id(io, id),
        }
    }
}

/// Each image has an outcome of its own, in the order of the keys.
pub struct UsageOfImages(pub Pool, pub Vec<ImageKey>);

impl Job for UsageOfImages {
    type Output = Vec<Result<Usage, Error>>;
    const OPERATION: Operation = Operation::ImageUsage;
    const KIND: JobKind = JobKind::Long(LongWork::Usage);
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0, None)
    }

    fn run(&self, context: &JobContext) -> JobResult<Self::Output> {
        let mut outcomes = BTreeMap::new();

        let mut timeouts = 0;
        let ended = measure_many(context, &self.1, Figures::Both, |index, outcome| {
            timeouts =
                if matches!(outcome, Err(JobError::Ceph(Errno::TIMED_OUT))) { timeouts + 1 } else { 0 };
            let outcome = match outcome {
                Ok(usage) => Ok(usage),
                Err(JobError::Ceph(Errno::NOT_FOUND)) => {
                    Err(Error::new(Reason::ImageNotFound, "it has been deleted"))
                }

                Err(JobError::Ceph(errno)) => Err(explain(errno)),
                Err(JobError::Error(error)) => Err(error),
            };
            outcomes.insert(index, outcome);
            if timeouts < TIMEOUTS_IN_A_ROW { Ok(()) } else { Err(Errno::TIMED_OUT.into()) }
        });
        if timeouts < TIMEOUTS_IN_A_ROW {
            ended?;
        }
        let outcome = |index| outcomes.remove(&index).unwrap_or_else(|| Err(explain(Errno::TIMED_OUT)));
        Ok((0..self.1.len()).map(outcome).collect())
    }
}

/// An image that waits for the listing.
struct Waiting {
    index: usize,
    data_pool: String,
    prefix: String,
    striping: Striping,
    size: u64,
    /// The objects that it or one of its snapshots could have.
    objects: u64,
    /// Whether each listed object simply counts in full. A listing also shows objects that only a snapshot holds, and
    /// the empty ones with which a clone hides its parent's data.
    is_plain: bool,
    /// Those made for it so far.
    requests: u64,
}

/// Tells `receive` the outcome for each index of `images`, in any order. ENOENT: that image is not there.
pub fn measure_many(
    context: &JobContext,
    images: &[ImageKey],
    figures: Figures,
    mut receive: impl FnMut(usize, JobResult<Usage>) -> JobResult<()>,
) -> JobResult<()> {
    let count = images.len();
    let mut done = 0;
    let mut finish = |index, outcome| {
        done += 1;
        context.progress.set(done, count as u64);
        receive(index, outcome)
    };
    let ask = |index: usize, listed: Option<&ListedObjects>| {
        measure(context, || images[index].open(context.io), listed, figures, &Progress::default())
    };
    let mut indices = 0..count;
    while !indices.is_empty() {
        let mut by_pool = BTreeMap::<String, Vec<Waiting>>::new();
        let mut objects = 0_u64;
        while objects < OBJECTS_PER_LISTING
            && let Some(index) = indices.next()
        {
            context.check_still_wanted()?;
            match waiting(context, index, &images[index]) {
                Ok(Some(image)) => {
                    objects += image.objects;
                    by_pool.entry(image.data_pool.clone()).or_default().push(image);
                }
                Ok(None) => finish(index, ask(index, None))?,
                Err(errno) => finish(index, Err(errno.into()))?,
            }
        }
        for (data_pool, images) in &by_pool {
            let mut pages = 0;
            let listing = list(context, data_pool, images, &mut pages)?;
            for image in images {
                let outcome = match listing.as_ref().and_then(|listing| listing.get(&*image.prefix)) {
                    Some(listed) if image.is_plain => Ok(count_in_full(image.size, listed)),
                    listed => ask(image.index, listed),
                };
                let more = image.requests + std::mem::take(&mut pages);
                finish(image.index, outcome.map(|usage| Usage { requests: usage.requests + more, ..usage }))?;
            }
        }
    }
    Ok(())
}

/// `None` if a listing would be of no use.
fn waiting(context: &JobContext, index: usize, key: &ImageKey) -> Result<Option<Waiting>, Errno> {
    let id = match key {
        ImageKey::Name(name) => context.io.id_behind(name)?,
        ImageKey::Id(id) => Some(id.clone()),
    };
    let header = id.map(|id| context.io.header(&id)).transpose()?;
    let waiting = match header {
        Some(header) if header.features.contains(Features::FAST_DIFF) => None,
        Some(header) if header.is_simple(Features::PLAIN_OBJECTS) => Some(Waiting {
            index,
            data_pool: context.rados.pool_name(header.data_pool_id.unwrap_or(context.io.pool_id()))?,
            prefix: header.object_prefix,
            striping: Striping { object_size: header.object_size, objects_per_set: 1 },
            size: header.size,
            objects: header.size.div_ceil(header.object_size.max(1)),
            is_plain: true,
            requests: 2,
        }),
        _ => Some(waiting_once_opened(context, index, &key.open(context.io)?)?),
    };
    Ok(waiting.filter(|waiting| waiting.objects <= OBJECTS_PER_LISTING))
}

fn waiting_once_opened(context: &JobContext, index: usize, image: &Image) -> Result<Waiting, Errno> {
    let layout = image.layout()?;
    let striping = striping_of(image)?;
    let largest = image.snapshots()?.iter().map(|snapshot| snapshot.size).fold(layout.size, u64::max);
    let objects = largest.div_ceil(striping.object_size.max(1));
    Ok(Waiting {
        index,
        requests: REQUESTS_PER_OPEN,
        data_pool: layout.data_pool.unwrap_or_else(|| context.pool.name.to_string()),
        prefix: image.object_prefix()?,
        striping,
        size: layout.size,
        objects,
        is_plain: striping.objects_per_set == 1
            && image.all_snapshot_names()?.is_empty()
            && image.parent()?.is_none(),
    })
}

/// By prefix. `None` if the objects are better asked for, which also shows any lasting fault as an image's own.
fn list<'a>(
    context: &JobContext,
    pool: &str,
    images: &'a [Waiting],
    pages: &mut u64,
) -> JobResult<Option<HashMap<&'a str, ListedObjects>>> {
    let objects: u64 = images.iter().map(|image| image.objects).sum();
    if objects < FEWEST_OBJECTS || context.rados.has_cache_tier(pool) != Ok(false) {
        return Ok(None);
    }
    let Ok(io) = IoCtx::open(context.rados, pool, context.pool.namespace_str()) else { return Ok(None) };
    let limit = settable("listing", LISTING_TIME_PER_OBJECT * u32::try_from(objects).unwrap_or(u32::MAX));
    let started = Instant::now();
    let none_yet = |image: &'a Waiting| {
        (
            &*image.prefix,
            ListedObjects::new(image.striping, image.objects.saturating_mul(image.striping.object_size)),
        )
    };
    let mut listing = HashMap::from_iter(images.iter().map(none_yet));
    for page in ObjectPages::of(&io) {
        context.check_still_wanted()?;
        *pages += 1;
        let Some(names) = page.ok().filter(|_| started.elapsed() < limit) else { return Ok(None) };
        for (prefix, number) in names.iter().filter_map(|name| split_object_name(name)) {
            if let Some(listed) = listing.get_mut(prefix) {
                listed.insert(number);
            }
        }
    }
    Ok(Some(listing))
}

fn count_in_full(size: u64, listed: &ListedObjects) -> Usage {
    let allocated = listed.ranges(size, OBJECTS_PER_STEP).map(|range| range.end - range.start).sum();
    Usage { size, allocated, allocated_without_snapshots: allocated, has_fast_diff: false, requests: 0 }
}
