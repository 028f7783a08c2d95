use crate::ceph::Image;
use crate::images::context::JobContext;
use crate::images::errors::JobResult;
use crate::images::guard::PoolIdentity;
use crate::images::job::{Job, JobKind, Operation};
use crate::images::marks::condition::conditions;
use crate::model::{Details, ImageInfo, ImageRef, Pool};

pub struct Inspect(pub ImageRef);

impl Job for Inspect {
    type Output = ImageInfo;
    const OPERATION: Operation = Operation::Info;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0.pool, Some(self.0.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<ImageInfo> {
        describe(context, &Image::open_read_only(context.io, self.0.name.as_str())?)
    }
}

pub fn describe(context: &JobContext, image: &Image) -> JobResult<ImageInfo> {
    let details = Details {
        parent: image.parent()?,
        snapshots: image.all_snapshot_names()?,
        created: image.created()?,
        watchers: image.watchers()?,
        pool_id: Some(context.io.pool_id()),
        conditions: conditions(image)?,
    };
    Ok(ImageInfo { id: image.id()?, layout: image.layout()?, details })
}

pub struct Identify(pub Pool);

impl Job for Identify {
    type Output = PoolIdentity;
    const OPERATION: Operation = Operation::Identify;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0, None)
    }

    fn run(&self, context: &JobContext) -> JobResult<PoolIdentity> {
        Ok(PoolIdentity { fsid: context.fsid.to_owned(), pool_id: context.io.pool_id() })
    }
}
