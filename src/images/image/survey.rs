//! A look at one of very many images. Nothing that changes an image may rest on it.

use super::inspect::describe;
use crate::ceph::{Errno, Image, IoCtx};
use crate::images::context::JobContext;
use crate::images::errors::JobResult;
use crate::images::job::{Job, JobKind, Operation};
use crate::images::marks::condition::has_conditions;
use crate::model::{Details, Features, ImageCondition, ImageRef, Pool};

pub struct Survey(pub ImageRef, pub Depth);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Size,
    /// This takes librbd, since librados has no C function that lists watchers.
    Details,
}

pub struct Surveyed {
    pub size: u64,
    /// Present if they were asked for, or the image has a condition.
    pub details: Option<Details>,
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
        (&self.0.pool, Some(self.0.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<Surveyed> {
        let name = self.0.name.as_str();
        if self.1 == Depth::Size {
            match size_of_ordinary_image(context.io, name) {
                Ok(Some(size)) => return Ok(Surveyed { size, details: None }),
                // librbd would only wait as long again.
                Err(Errno::TIMED_OUT) => return Err(Errno::TIMED_OUT.into()),
                Ok(None) | Err(_) => {}
            }
        }
        let info = describe(context, &Image::open_read_only(context.io, name)?)?;
        Ok(Surveyed { size: info.layout.size, details: Some(info.details) })
    }
}

/// A clone or a migrating image depends on another, so only opening it shows that it is whole.
fn size_of_ordinary_image(io: &IoCtx, name: &str) -> Result<Option<u64>, Errno> {
    let Some(id) = io.id_behind(name)? else { return Ok(None) };
    let header = io.header(&id)?;
    let is_ordinary = Features::ORDINARY.contains(header.features)
        && !header.has_parent()
        && !has_conditions(&header.attributes);
    Ok(is_ordinary.then_some(header.size))
}
