use strum::{EnumIter, IntoStaticStr};

use super::context::JobContext;
use super::errors::JobResult;
use super::policy::Policy;
use crate::model::{Pool, Result, SnapshotRef};

/// A job's name in metrics and in the log.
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
    Journal,
    Rename,
    CreateSnapshot,
    ListSnapshots,
    DeleteSnapshot,
    Rollback,
    AbandonRollback,
    Mark,
    Clone,
    Flatten,
    ImageUsage,
    PoolUsage,
    FreeSpace,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    Read,
    /// Refused by `--read-only`, logged, and run after this process's earlier changes to the image.
    Change,
    /// It can take hours, and so has threads of its own.
    Long(LongWork),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LongWork {
    Removal,
    Rollback,
    Flatten,
    /// The only one that changes nothing.
    Usage,
}

/// One operation. `run` blocks.
pub trait Job: Send + Sync + 'static {
    type Output: Send + 'static;
    const OPERATION: Operation;
    const KIND: JobKind;
    /// Whether to run the job again after a transient failure, which may come at any point of `run`.
    /// Every job waits for another sidecar's lease, since it has written nothing by then.
    const MAY_RETRY: bool;
    /// Whether it can succeed in so few requests that it may not hear of a renamed pool from the OSDs.
    const IS_BRIEF: bool = false;

    /// The pool, and the image if the job is about one.
    fn subject(&self) -> (&Pool, Option<&str>);

    /// The snapshot that the job is about, if any, for errors and the log.
    fn snapshot(&self) -> Option<&SnapshotRef> {
        None
    }

    /// Refuses what can be refused without asking Ceph.
    fn check(&self, _policy: &Policy) -> Result<()> {
        Ok(())
    }

    fn run(&self, context: &JobContext) -> JobResult<Self::Output>;

    /// The memory that the job takes, in ordinary calls.
    fn weight(&self) -> u32 {
        if matches!(Self::KIND, JobKind::Long(_)) { 2 } else { 1 }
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
    pub claim: Option<String>,
}
