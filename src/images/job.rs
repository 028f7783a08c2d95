use std::sync::OnceLock;

use strum::{EnumIter, IntoStaticStr};
use tokio_util::sync::CancellationToken;

use super::errors::{JobResult, refuse};
use super::{Guard, ImageSettings, Policy};
use crate::ceph::{IoCtx, Rados};
use crate::model::{ImageInfo, ImageRef, Pool, Reason, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    Create,
    Info,
    Resize,
    Delete,
    Restore,
    List,
    Identify,
    ScanTrash,
    Purge,
}

impl Operation {
    pub fn is_change(self) -> bool {
        matches!(self, Self::Create | Self::Resize | Self::Delete | Self::Restore | Self::Purge)
    }

    pub fn is_removal(self) -> bool {
        matches!(self, Self::Delete | Self::Purge)
    }
}

/// One operation. `run` blocks, and must be safe to repeat after a failure at any point.
pub trait Job: Send + Sync + 'static {
    type Output: Send + 'static;
    const OPERATION: Operation;

    /// The pool, and the image if the job is about one.
    fn subject(&self) -> (&Pool, Option<&str>);

    /// Refuses what can be refused without asking Ceph.
    fn check(&self, _policy: &Policy) -> Result<()> {
        Ok(())
    }

    fn run(&self, context: &JobContext) -> JobResult<Self::Output>;

    /// Lets a job answer before it has cleaned up, if that waits for nothing and nobody can see it.
    fn run_and_answer(&self, context: &JobContext, answer: impl FnOnce(JobResult<Self::Output>)) {
        answer(self.run(context));
    }

    fn requested_size(&self) -> Option<u64> {
        None
    }

    /// What the log says of a change.
    fn summary(_output: &Self::Output) -> Summary {
        Summary::default()
    }
}

#[derive(Default)]
pub struct Summary {
    pub outcome: &'static str,
    pub size_before: Option<u64>,
    pub size_after: Option<u64>,
}

/// What a job works with.
pub struct JobContext<'a> {
    pub rados: &'a Rados,
    pub fsid: &'a str,
    pub io: &'a IoCtx<'a>,
    pub settings: &'a ImageSettings,
    /// Cancelled when the caller has stopped waiting.
    pub abandoned: &'a CancellationToken,
    /// The image as it was before this call first wrote to it. A write that timed out may have
    /// landed, and the retry must report it as this call's work.
    pub before_write: &'a OnceLock<ImageInfo>,
    pub guard: Option<&'a dyn Guard>,
}

impl JobContext<'_> {
    /// Call before trashing, removing or shrinking the image.
    pub fn ask_guard(&self, image: &ImageRef) -> JobResult<()> {
        let Some(guard) = self.guard else { return Ok(()) };
        let answer = self.abandoned.run_until_cancelled(guard.approve(self.fsid, image));
        match tokio::runtime::Handle::current().block_on(answer) {
            Some(answer) => Ok(answer?),
            None => refuse(Reason::Cancelled, "the caller left before the change began"),
        }
    }
}
