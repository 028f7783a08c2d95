//! Recognises and clears up what an interrupted change has left. The caller holds the name's lease.
//!
//! | Change  | Its writes, in order |
//! |---------|----------------------|
//! | Create  | directory, id object, header |
//! | Trash   | trash entry; id object and directory removed; the entry's state |
//! | Restore | directory, the entry's state, id object; entry removed |
//! | Remove  | as for the trash; then data, header and entry removed |
//!
//! Everything here goes by id, never by name alone, since the name may have passed to another image.

use std::thread;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::ceph::{Errno, Image, TrashSource, TrashState, Trashed};
use crate::images::context::JobContext;
use crate::images::errors::{JobResult, refuse};
use crate::images::marks::trash_mark;
use crate::model::Reason;

/// About a second, for a client that takes no lease and is in the middle of a change.
const PATIENCE: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(10)).with_max_times(7);

/// What holds a name.
pub enum Found<'a> {
    Image(Image<'a>),
    Unfinished { id: String, state: Unfinished },
    Nothing,
}

/// Why an image does not open.
#[derive(Debug, PartialEq, Eq)]
pub enum Unfinished {
    /// It has no header, so nobody can have written to it.
    HalfCreated,
    /// It is on its way into the trash or out of it, and has all its data.
    HalfMoved(Trashed),
    HalfRemoved(Trashed),
    /// No interruption explains it, and it may hold data.
    Damaged,
}

impl Unfinished {
    fn judge(entry: Option<Trashed>, has_header: bool) -> Self {
        match entry {
            Some(entry) => Self::of_entry(entry),
            None if has_header => Self::Damaged,
            None => Self::HalfCreated,
        }
    }

    fn of_entry(entry: Trashed) -> Self {
        match (entry.source, entry.state) {
            (TrashSource::Other, _) => Self::Damaged,
            (TrashSource::Removal, _) | (_, TrashState::Removing) => Self::HalfRemoved(entry),
            (TrashSource::User, _) => Self::HalfMoved(entry),
        }
    }
}

pub fn find<'a>(context: &JobContext<'a>, name: &str) -> JobResult<Found<'a>> {
    let mut delays = PATIENCE.build();
    loop {
        match Image::open_read_only(context.io, name) {
            Err(Errno::NOT_FOUND) => {}
            opened => return Ok(Found::Image(opened?)),
        }
        let id = match context.io.listed_id(name)? {
            None => context.io.id_behind(name)?,
            listed => listed,
        };
        let Some(id) = id else { return Ok(Found::Nothing) };
        let Some(delay) = delays.next() else {
            let state = Unfinished::judge(context.io.trash_get(&id)?, context.io.has_header(&id)?);
            return Ok(Found::Unfinished { id, state });
        };
        thread::sleep(delay);
    }
}

/// The latest delete of this name that was interrupted after it had given up the name.
pub fn find_in_trash<'a>(context: &JobContext<'a>, name: &str, id: Option<&str>) -> JobResult<Found<'a>> {
    let is_unfinished = |entry: &Trashed| {
        entry.name == name
            && (entry.source == TrashSource::Removal
                || entry.source == TrashSource::User && entry.state == TrashState::Moving)
    };
    let mut entries = match id {
        Some(id) => Vec::from_iter(context.io.trash_get(id)?.filter(is_unfinished)),
        None => context.io.trash_find(is_unfinished)?,
    };
    entries.sort_by_key(|entry| entry.deleted);
    for entry in entries.into_iter().rev() {
        if !is_in_pool(context, &entry)? {
            return Ok(Found::Unfinished { id: entry.id.clone(), state: Unfinished::of_entry(entry) });
        }
    }
    Ok(Found::Nothing)
}

/// Whether the entry is stale: its image has a name in the pool, perhaps a new one, and may be in use.
pub fn is_in_pool(context: &JobContext, entry: &Trashed) -> JobResult<bool> {
    Ok(context.io.listed_name(&entry.id)?.is_some()
        || context.io.id_behind(&entry.name)?.is_some_and(|id| id == entry.id))
}

/// Gives the image this name and ends its trash entry, however far a move in either direction had come.
pub fn put_back(context: &JobContext, entry: &Trashed, name: &str) -> JobResult<()> {
    let io = context.io;
    let id = entry.id.as_str();
    let name_is_taken = || {
        refuse(
            Reason::ImageExists,
            format!("another image has this name now; restore id {id} under a new name"),
        )
    };
    // librbd would write the directory last, and overlook a create that has begun.
    let was_listed = match io.add_to_directory(name, id) {
        Ok(()) => false,
        Err(Errno::EXISTS) if io.listed_id(name)?.as_deref() == Some(id) => true,
        Err(Errno::EXISTS) => return name_is_taken(),
        Err(Errno(libc::EBADF)) => {
            let listed = io.listed_name(id)?.unwrap_or_default();
            let listed = String::from_utf8_lossy(&listed);
            let message = format!("id {id} already has the name {listed:?}; restore it under that name");
            return refuse(Reason::ImageExists, message);
        }
        Err(errno) => return Err(errno.into()),
    };
    crate::fault::hold_at("restoring");
    if entry.source == TrashSource::Removal {
        // Only for an image that opens by its name, so the entry is all that the removal wrote.
        return Ok(io.trash_forget(id)?);
    }
    if entry.state == TrashState::Moving {
        io.trash_set_state(id, TrashState::Moving, TrashState::Restoring)?;
    }
    match io.trash_restore(id, name) {
        Ok(()) => {}
        Err(Errno::EXISTS) => {
            io.release_name(name, id)?;
            return name_is_taken();
        }
        // A client that takes no lease has restored it, or else is removing it.
        Err(Errno::NOT_FOUND) if io.has_header(id)? => {}
        Err(Errno::NOT_FOUND | Errno::BUSY) => {
            if !was_listed {
                io.release_name(name, id)?;
            }
            return too_late();
        }
        Err(errno) => return Err(errno.into()),
    }
    trash_mark::clear(context, id);
    Ok(())
}

pub fn too_late<T>() -> JobResult<T> {
    refuse(Reason::ImageNotFound, "it is too late: the purge of this image has begun")
}

pub fn finish_removal(context: &JobContext, entry: &Trashed, name: &str) -> JobResult<()> {
    context.io.release_name(name, &entry.id)?;
    if let TrashState::Moving | TrashState::Restoring = entry.state {
        context.io.trash_set_state(&entry.id, entry.state, TrashState::Removing)?;
    }
    Ok(context.revealing_timeouts(|| context.io.trash_remove(&entry.id, true, context.progress))?)
}

/// Frees the name of a half-created image. The OSD decides between us and a creator who is only slow.
pub fn clear_half_created(context: &JobContext, name: &str, id: &str) -> JobResult<()> {
    match context.io.block_header(id) {
        Err(Errno::EXISTS) => {
            return refuse(Reason::ImageLocked, "another client has just finished creating it; try again");
        }
        blocked => blocked?,
    }
    crate::fault::hold_at("clearing");
    context.io.release_name(name, id)?;
    Ok(context.io.unblock_header(id)?)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn only_an_image_with_neither_header_nor_entry_counts_as_half_created() {
        let entry = |source, state| {
            let deleted = Timestamp::UNIX_EPOCH;
            let expires = Timestamp::UNIX_EPOCH;
            Trashed { name: "a".into(), id: "1".into(), source, state, deleted, expires }
        };
        assert_eq!(Unfinished::judge(None, false), Unfinished::HalfCreated);
        assert_eq!(Unfinished::judge(None, true), Unfinished::Damaged);
        let moved = Unfinished::HalfMoved;
        let removed = Unfinished::HalfRemoved;
        for (source, state, expected) in [
            (TrashSource::User, TrashState::Moving, moved as fn(_) -> _),
            (TrashSource::User, TrashState::Normal, moved),
            (TrashSource::User, TrashState::Restoring, moved),
            (TrashSource::User, TrashState::Removing, removed),
            (TrashSource::Removal, TrashState::Moving, removed),
            (TrashSource::Other, TrashState::Removing, |_| Unfinished::Damaged),
        ] {
            for has_header in [false, true] {
                assert_eq!(
                    Unfinished::judge(Some(entry(source, state)), has_header),
                    expected(entry(source, state))
                );
            }
        }
    }
}
