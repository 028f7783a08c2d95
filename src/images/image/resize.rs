use std::cmp::Ordering;

use crate::ceph::{Errno, Image};
use crate::images::checks::{
    check_lock_owner, check_own_name, check_unused, identify, not_changeable, users,
};
use crate::images::context::JobContext;
use crate::images::errors::{JobResult, refuse};
use crate::images::guard::Harm;
use crate::images::job::{Job, JobKind, Operation, Summary};
use crate::images::policy::Policy;
use crate::images::scheduling::{IfPoolIsFull, Lease, with_lease};
use crate::model::{Error, ImageId, ImageInfo, ImageRef, Pool, Reason, Result, Size, size};

/// What to do with an image that is larger than the size asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResizeMode {
    AcceptLarger,
    RefuseLarger,
    Shrink,
}

pub struct Resize {
    pub image: ImageRef,
    pub size: Size,
    pub mode: ResizeMode,
    pub expected_id: Option<ImageId>,
}

pub struct Resized {
    pub info: ImageInfo,
    pub previous_size: u64,
}

impl Job for Resize {
    type Output = Resized;
    const OPERATION: Operation = Operation::Resize;
    const KIND: JobKind = JobKind::Change;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(self.image.name.as_str()))
    }

    fn check(&self, policy: &Policy) -> Result<()> {
        policy.check_size(self.size)
    }

    fn run(&self, context: &JobContext) -> JobResult<Resized> {
        if self.mode == ResizeMode::Shrink {
            context.check_pool_names_with_monitor()?;
        }
        with_lease(context, self.image.name.as_str(), IfPoolIsFull::Fail, |lease| self.resize(context, lease))
    }

    fn requested_size(&self) -> Option<u64> {
        Some(self.size.bytes())
    }

    fn summary(resized: &Resized) -> Summary {
        let before = resized.previous_size;
        let after = resized.info.layout.size;
        let outcome = match after.cmp(&before) {
            Ordering::Greater => "grown",
            Ordering::Equal => "unchanged",
            Ordering::Less => "shrunk",
        };
        Summary { outcome, size_before: Some(before), size_after: Some(after), claim: None }
    }
}

impl Resize {
    fn resize(&self, context: &JobContext, lease: &Lease) -> JobResult<Resized> {
        let mut image = Image::open(context.io, self.image.name.as_str())?;
        let mut info = identify(context, &image, self.expected_id.as_ref())?;
        if self.mode == ResizeMode::Shrink {
            context.pin(&info.id)?;
        }
        let current = info.layout.size;
        let wanted = self.size.bytes();
        let before_write = context.history.before_write.get().filter(|before| before.id == info.id);
        let previous_size = before_write.map_or(current, |before| before.layout.size);
        match (current.cmp(&wanted), self.mode) {
            (Ordering::Equal, _) | (Ordering::Greater, ResizeMode::AcceptLarger) => {
                return Ok(Resized { info, previous_size });
            }
            (Ordering::Greater, ResizeMode::RefuseLarger) => return Err(self.would_shrink(current).into()),
            (Ordering::Greater, ResizeMode::Shrink) => check_unused(context, &image)?,
            (Ordering::Less, _) => {}
        }
        check_lock_owner(context, &image, &info)?;
        if wanted < current {
            users::check(context, self.image.name.as_str(), &info.id, Harm::Shrink, None)?;
        }
        lease.confirm()?;
        if wanted < current {
            // The guard may have taken seconds.
            check_own_name(context, self.image.name.as_str(), &info.id)?;
            check_unused(context, &image)?;
        }
        context.history.before_write.get_or_init(|| info.clone());
        crate::fault::hold_at("resizing");

        let result = context.revealing_timeouts(|| image.resize(wanted, wanted < current));
        crate::fault::hold_at("resized");
        match result {
            // Ceph has confirmed this size; reading it back would be five more round trips.
            Ok(()) => info.layout.size = wanted,
            Err(Errno::INVALID) => info.layout = image.layout()?,
            Err(_) => {}
        }
        let overtaken = wanted > current && info.layout.size > wanted;
        match result {
            Ok(()) => Ok(Resized { info, previous_size }),
            // Somebody who takes no lease, such as the `rbd` command, grew it further meanwhile.
            Err(Errno::INVALID) if overtaken && self.mode == ResizeMode::AcceptLarger => {
                Ok(Resized { info, previous_size })
            }
            Err(Errno::INVALID) if overtaken => Err(self.would_shrink(info.layout.size).into()),
            Err(Errno::INVALID) => refuse(
                Reason::Unsupported,
                "the size is too large for the image's object map; disable that feature",
            ),
            Err(Errno(libc::EROFS)) => not_changeable(),
            Err(errno) => Err(errno.into()),
        }
    }

    fn would_shrink(&self, current: u64) -> Error {
        let message = format!(
            "it is {} already, and going down to {} would destroy data; allow shrinking if you mean it",
            size::human(current),
            self.size
        );
        Error::new(Reason::ShrinkNotAllowed, message).with("size_bytes", current)
    }
}
