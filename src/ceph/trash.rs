//! A pool's trash. librbd changes it; we read it through the OSD's `rbd` class, because librbd shows
//! neither the state of an entry nor the entries of removals, and lists only all at once.

use jiff::Timestamp;

use super::ffi::{Errno, Result, c_string, check, optional};
use super::methods::write_method;
use super::progress::reporting_to;
use super::wire::{Reader, sized};
use super::{IoCtx, sys};
use crate::model::Progress;

const TRASH: &str = "rbd_trash";
const ENTRIES_PER_REQUEST: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrashSource {
    User,
    /// `rbd_remove` passes images through the trash.
    Removal,
    /// Mirroring, migration, or a parent kept for its clones.
    Other,
}

/// Any state but `Normal` means that a change is under way, or was interrupted. The values are the OSD's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrashState {
    Normal = 0,
    Moving = 1,
    Removing = 2,
    Restoring = 3,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trashed {
    pub name: String,
    pub id: String,
    pub source: TrashSource,
    pub state: TrashState,
    pub deleted: Timestamp,
    pub expires: Timestamp,
}

impl Trashed {
    fn decode(id: String, reader: &mut Reader) -> Result<Self> {
        let mut fields = reader.structure()?;
        let source = match fields.u8()? {
            0 => TrashSource::User,
            3 => TrashSource::Removal,
            _ => TrashSource::Other,
        };
        let name = fields.text()?;
        let mut time = || {
            let seconds = fields.u32()?;
            let _nanoseconds = fields.u32()?;
            Timestamp::from_second(seconds.into()).map_err(|_| Errno::INVALID)
        };
        let deleted = time()?;
        let expires = time()?;
        // Entries from before Ceph 14 have no state.
        let (source, state) = match fields.u8().unwrap_or(0) {
            0 => (source, TrashState::Normal),
            1 => (source, TrashState::Moving),
            2 => (source, TrashState::Removing),
            3 => (source, TrashState::Restoring),
            // We leave alone what we do not understand.
            _ => (TrashSource::Other, TrashState::Normal),
        };
        Ok(Self { name, id, source, state, deleted, expires })
    }
}

impl IoCtx<'_> {
    /// Writes the entry as `Moving`, removes the id object and the directory's entry, and makes the entry
    /// `Normal`. An entry that the image already has is kept, with its old times.
    ///
    /// Checks neither watchers, snapshots nor groups. EOPNOTSUPP: format 1.
    pub fn trash_move(&self, name: &str, period_seconds: u64) -> Result<()> {
        let name = c_string(name)?;
        // SAFETY: the ioctx is live and `name` is a C string.
        check(unsafe { sys::rbd_trash_move(self.raw, name.as_ptr(), period_seconds) }).map(drop)
    }

    /// On a full pool librbd cannot create the trash, through which even a removal passes.
    pub fn force_create_trash(&self) -> Result<()> {
        self.force_create(TRASH)
    }

    pub fn trash_get(&self, id: &str) -> Result<Option<Trashed>> {
        let reply = optional(self.read_method(TRASH, c"rbd", c"trash_get", &sized(id)))?;
        reply.map(|reply| Trashed::decode(id.to_owned(), &mut Reader(&reply))).transpose()
    }

    /// Shows every entry to `visit`, in order of id, with only a few in memory at a time.
    pub fn trash_scan(&self, mut visit: impl FnMut(Trashed)) -> Result<()> {
        let mut after = String::new();
        loop {
            let request = [&sized(&after)[..], &(ENTRIES_PER_REQUEST as u64).to_le_bytes()].concat();
            let Some(reply) = optional(self.read_method(TRASH, c"rbd", c"trash_list", &request))? else {
                return Ok(());
            };
            let entries = Reader(&reply).list(|entry| Trashed::decode(entry.text()?, entry))?;
            let next = entries.get(ENTRIES_PER_REQUEST - 1).map(|last| last.id.clone());
            entries.into_iter().for_each(&mut visit);
            let Some(next) = next else { return Ok(()) };
            after = next;
        }
    }

    pub fn trash_find(&self, is_wanted: impl Fn(&Trashed) -> bool) -> Result<Vec<Trashed>> {
        let mut found = Vec::new();
        self.trash_scan(|entry| found.extend(Some(entry).filter(&is_wanted)))?;
        Ok(found)
    }

    /// ESTALE: the entry has meanwhile gone to a third state.
    pub fn trash_set_state(&self, id: &str, from: TrashState, to: TrashState) -> Result<()> {
        let request = [sized(id), vec![to as u8, from as u8]].concat();
        write_method(c"rbd", c"trash_state_set", &request)?.apply(self, TRASH, 0)
    }

    /// Removes the entry, and leaves the image as it is.
    pub fn trash_forget(&self, id: &str) -> Result<()> {
        write_method(c"rbd", c"trash_remove", &sized(id))?.apply(self, TRASH, 0)
    }

    /// Takes a `Normal` or `Removing` entry. EPERM: the period has not ended and `force` is not set.
    pub fn trash_remove(&self, id: &str, force: bool, progress: &Progress) -> Result<()> {
        let id = c_string(id)?;
        // SAFETY: the ioctx is live, `id` is a C string, and the data is the callback's.
        reporting_to(progress, |report, data| unsafe {
            sys::rbd_trash_remove_with_progress(self.raw, id.as_ptr(), force, report, data)
        })
    }

    /// Takes a `Normal` or `Restoring` entry. EEXIST: another image has an id object of this name. A name
    /// that is only in the directory goes unnoticed.
    pub fn trash_restore(&self, id: &str, name: &str) -> Result<()> {
        let id = c_string(id)?;
        let name = c_string(name)?;
        // SAFETY: the ioctx is live and both are C strings.
        check(unsafe { sys::rbd_trash_restore(self.raw, id.as_ptr(), name.as_ptr()) }).map(drop)
    }
}
