use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};

use crate::ceph::{Errno, Image};
use crate::images::Policy;
use crate::images::errors::{JobResult, check_pool_exists, open_pool, refuse};
use crate::images::job::{Job, JobContext, Operation, Summary};
use crate::model::{
    Details, Error, Features, ImageInfo, ImageRef, Layout, ObjectSize, Pool, PoolName, Reason, Result, Size,
};

/// About a second, for another process that is in the middle of the same create.
const PATIENCE: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(10)).with_max_times(7);

/// Takes no lease: librbd reserves the name atomically, and no other change can touch an image
/// before it exists.
pub struct Create {
    pub image: ImageRef,
    pub size: Size,
    pub features: Features,
    pub object_size: ObjectSize,
    pub data_pool: Option<PoolName>,
    /// Clears what an interrupted create left under this name, instead of reporting it.
    #[expect(dead_code)]
    pub replace_incomplete: bool,
}

pub struct Created {
    pub info: ImageInfo,
    pub is_new: bool,
}

impl Job for Create {
    type Output = Created;
    const OPERATION: Operation = Operation::Create;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(self.image.name.as_str()))
    }

    fn check(&self, policy: &Policy) -> Result<()> {
        policy.check_size(self.size)?;
        self.data_pool.iter().try_for_each(|pool| policy.check_pool(pool.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<Created> {
        let layout = self.layout(context)?;
        layout.data_pool.iter().try_for_each(|pool| context.settings.policy.check_pool(pool))?;
        match context.io.create_image(self.image.name.as_str(), &layout) {
            // Opening the new image for its id would double the time of the call.
            Ok(()) => Ok(Created {
                info: ImageInfo { id: String::new(), layout, details: Details::default() },
                is_new: true,
            }),
            Err(Errno::EXISTS) => self.accept_if_same(context, &layout),
            Err(errno @ (Errno::NOT_FOUND | Errno::INVALID)) => {
                check_pool_exists(context.rados, context.io, &self.image.pool)?;
                if let Some(name) = &layout.data_pool {
                    open_pool(context.rados, &Pool { name: name.parse()?, namespace: None })?;
                }
                let message = format!(
                    "librbd cannot create {layout} ({errno}); an erasure-coded data pool needs \
                     allow_ec_overwrites, and an object map holds at most 256 million objects"
                );
                refuse(Reason::Unsupported, message)
            }
            Err(errno) => Err(errno.into()),
        }
    }

    fn requested_size(&self) -> Option<u64> {
        Some(self.size.bytes())
    }

    fn summary(created: &Created) -> Summary {
        let outcome = if created.is_new { "created" } else { "already_there" };
        Summary { outcome, size_before: None, size_after: Some(created.info.layout.size) }
    }
}

impl Create {
    /// The image that librbd will make of this request.
    fn layout(&self, context: &JobContext) -> JobResult<Layout> {
        let data_pool = match &self.data_pool {
            Some(pool) => pool.to_string(),
            None => context.io.rbd_option("rbd_default_data_pool")?,
        };
        let data_pool =
            Some(data_pool).filter(|pool| !pool.is_empty() && pool != self.image.pool.name.as_str());
        Ok(Layout {
            size: self.size.bytes(),
            format: 2,
            features: if data_pool.is_some() {
                self.features.union(Features::DATA_POOL)
            } else {
                self.features
            },
            object_size: self.object_size.bytes(),
            data_pool,
        })
    }

    fn accept_if_same(&self, context: &JobContext, wanted: &Layout) -> JobResult<Created> {
        let open = || Image::open_read_only(context.io, self.image.name.as_str());
        let image = match open
            .retry(PATIENCE)
            .sleep(std::thread::sleep)
            .when(|&errno| errno == Errno::NOT_FOUND)
            .call()
        {
            Err(Errno::NOT_FOUND) => {
                let message = "the name is taken by an image whose creation was interrupted; delete it, then create it again";
                return refuse(Reason::ImageIncomplete, message);
            }
            opened => opened?,
        };
        let layout = image.layout()?;
        let comparable = |layout: &Layout| Layout { features: layout.features.chosen(), ..layout.clone() };
        if comparable(&layout) != comparable(wanted) {
            let message = format!(
                "a different image has this name ({layout}); choose another name, or resize that one"
            );
            return Err(Error::new(Reason::ImageExists, message).with("size_bytes", layout.size).into());
        }
        Ok(Created {
            info: ImageInfo { id: image.id()?, layout, details: Details::default() },
            is_new: false,
        })
    }
}
