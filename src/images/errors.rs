//! Turns errnos into errors that name the cause and the remedy.

use crate::ceph::{Errno, IoCtx, Rados};
use crate::model::{Error, Pool, Reason};

/// How a job fails: with an error that it has worded, or an errno that means what it always means.
pub enum JobError {
    Error(Error),
    Ceph(Errno),
}

pub type JobResult<T> = Result<T, JobError>;

impl From<Error> for JobError {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Errno> for JobError {
    fn from(errno: Errno) -> Self {
        Self::Ceph(errno)
    }
}

pub fn refuse<T>(reason: Reason, message: impl Into<String>) -> JobResult<T> {
    Err(Error::new(reason, message).into())
}

pub fn open_pool<'rados>(rados: &'rados Rados, pool: &Pool) -> Result<IoCtx<'rados>, Error> {
    IoCtx::open(rados, pool.name.as_str(), pool.namespace_str()).map_err(|errno| match errno {
        Errno::NOT_FOUND => {
            let message = format!("pool {:?} does not exist; see `ceph osd pool ls`", pool.name.as_str());
            Error::new(Reason::PoolNotFound, message)
        }
        other => explain(other),
    })
}

/// ENOENT is also what Ceph says when the pool or the namespace is missing. This rules them out.
pub fn check_pool_exists(rados: &Rados, io: &IoCtx, pool: &Pool) -> Result<(), Error> {
    if open_pool(rados, pool)?.pool_id() != io.pool_id() {
        return Err(Error::new(Reason::PoolNotFound, "the pool was replaced during the call; try again"));
    }
    let Some(namespace) = &pool.namespace else { return Ok(()) };
    match io.has_namespace(namespace.as_str()) {
        Ok(false) => {
            let message =
                format!("namespace {:?} does not exist; see `rbd namespace ls`", namespace.as_str());
            Err(Error::new(Reason::NamespaceNotFound, message))
        }
        // A user confined to one namespace may not read the list of them.
        Ok(true) | Err(Errno(libc::EPERM | libc::EACCES)) => Ok(()),
        Err(errno) => Err(explain(errno)),
    }
}

pub fn no_monitor() -> Error {
    Error::new(
        Reason::ClusterUnreachable,
        "no monitor answers, and this call needs one; check that they have a quorum",
    )
}

pub fn explain(errno: Errno) -> Error {
    let (reason, message) = match errno.0 {
        libc::ENOENT => (Reason::ImageNotFound, "no such image; check the name with `rbd-sidecar list`".into()),
        libc::ETIMEDOUT => (
            Reason::CephTimeout,
            "Ceph did not answer in time, so a change may or may not have happened; see `ceph status` for \
             OSDs or monitors that are down, then repeat the call"
                .into(),
        ),
        libc::ESHUTDOWN => {
            (Reason::ClientBlocklisted, "Ceph has blocklisted this client; see `ceph osd blocklist ls`".into())
        }
        libc::EPERM | libc::EACCES => (
            Reason::CephPermissionDenied,
            "the Ceph user may not do this; it needs the osd caps `profile rbd` on the pool and its data pool".into(),
        ),
        libc::ENOSPC | libc::EDQUOT => (
            Reason::PoolFull,
            "the pool is full or at its quota; add capacity, or delete images with --trash-period 0, since the trash frees no space".into(),
        ),
        libc::EOPNOTSUPP | libc::ENOSYS => (
            Reason::Unsupported,
            format!("Ceph does not support this here ({errno}); images need a replicated pool, and features that this librbd knows"),
        ),
        _ => (Reason::Internal, format!("Ceph failed unexpectedly: {errno}; try the same with the `rbd` command for details")),
    };
    Error::new(reason, message).with("errno", errno.0)
}
