use std::collections::BTreeMap;

use crate::ceph::TrashSource;
use crate::images::context::JobContext;
use crate::images::errors::{JobResult, check_pool_exists};
use crate::images::job::{Job, JobKind, Operation};
use crate::images::marks::trash_mark;
use crate::model::{Namespace, Pool, TrashEntry};

/// So many take about as much memory as a call inside librbd, and make a request of a fair size.
const ENTRIES_PER_BATCH: usize = 1024;

/// A stretch of a listing in order of name and id. It starts after a position, not at an index, so
/// images that come and go between pages do not shift the others.
pub struct Page {
    pub pool: Pool,
    pub after: Option<(String, String)>,
    pub size: usize,
}

pub struct Listing<T> {
    pub items: Vec<T>,
    /// Where the next page starts, if there is one.
    pub next: Option<(String, String)>,
}

impl Page {
    fn weight(&self) -> u32 {
        const HEAVIEST: u32 = 10;
        u32::try_from(self.size.div_ceil(ENTRIES_PER_BATCH)).unwrap_or(HEAVIEST).clamp(1, HEAVIEST)
    }
}

/// A name, as the bytes by which Ceph sorts it, and an id.
type Position = (Vec<u8>, String);

/// Keeps the items of one page, out of any number offered in any order.
struct PageBuilder<T> {
    after: Position,
    size: usize,
    items: BTreeMap<Position, T>,
    has_more: bool,
}

impl<T> PageBuilder<T> {
    fn new(after: Option<&(String, String)>, size: usize) -> Self {
        let (name, id) = after.cloned().unwrap_or_default();
        Self { after: (name.into(), id), size, items: BTreeMap::new(), has_more: false }
    }

    fn offer(&mut self, position: Position, item: T) {
        if position > self.after {
            self.items.insert(position, item);
        }
        if self.items.len() > self.size {
            self.items.pop_last();
            self.has_more = true;
        }
    }

    fn finish<U>(self, mut describe: impl FnMut(Position, T) -> JobResult<U>) -> JobResult<Listing<U>> {
        let next = self.items.keys().next_back().filter(|_| self.has_more).cloned().map(as_text);
        let items = self.items.into_iter().map(|(position, item)| describe(position, item));
        Ok(Listing { items: items.collect::<JobResult<_>>()?, next })
    }
}

fn as_text((name, id): Position) -> (String, String) {
    (String::from_utf8_lossy(&name).into_owned(), id)
}

/// The images that `rbd ls` shows.
pub struct List(pub Page);

impl Job for List {
    /// Names and ids.
    type Output = Listing<(String, String)>;
    const OPERATION: Operation = Operation::List;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = true;
    const IS_BRIEF: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0.pool, None)
    }

    fn weight(&self) -> u32 {
        self.0.weight()
    }

    fn run(&self, context: &JobContext) -> JobResult<Self::Output> {
        let mut page = PageBuilder::new(self.0.after.as_ref(), self.0.size);
        if let Some((name, id)) = &self.0.after {
            // The position has the name as text, which loses the order of bytes that are not UTF-8.
            if name.contains(char::REPLACEMENT_CHARACTER)
                && let Some(exact) = context.io.listed_name(id)?
            {
                page.after.0 = exact;
            }
            // The last page may have ended at an older image of this name, which is being removed.
            if let Some(id) = context.io.listed_id(name)? {
                page.offer((name.clone().into(), id), ());
            }
        }
        read_directory(context, &mut page)?;
        for name in context.io.format_1_names()? {
            page.offer((name, String::new()), ());
        }
        context.io.trash_scan(|entry| {
            if entry.source == TrashSource::Removal {
                page.offer((entry.name.into(), entry.id), ());
            }
        })?;
        if page.items.is_empty() {
            check_pool_exists(context.rados, context.io, &self.0.pool)?;
        }
        page.finish(|position, ()| Ok(as_text(position)))
    }
}

/// Reads one entry more than the page takes, to learn whether there is another page.
fn read_directory(context: &JobContext, page: &mut PageBuilder<()>) -> JobResult<()> {
    let mut after = page.after.0.clone();
    while !page.has_more {
        let count = (page.size - page.items.len()).saturating_add(1).min(ENTRIES_PER_BATCH);
        let entries = context.io.listed_after(&after, count)?;
        let next = entries.get(count - 1).map(|(name, _)| name.clone());
        entries.into_iter().for_each(|position| page.offer(position, ()));
        let Some(next) = next else { break };
        after = next;
    }
    Ok(())
}

pub struct ListTrash(pub Page);

impl Job for ListTrash {
    type Output = Listing<TrashEntry>;
    const OPERATION: Operation = Operation::List;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = true;
    const IS_BRIEF: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0.pool, None)
    }

    fn weight(&self) -> u32 {
        self.0.weight()
    }

    /// Ceph keeps the trash in order of id, so each page reads all of it.
    fn run(&self, context: &JobContext) -> JobResult<Self::Output> {
        let mut page = PageBuilder::new(self.0.after.as_ref(), self.0.size);
        context.io.trash_scan(|entry| {
            if entry.source == TrashSource::User {
                page.offer((entry.name.clone().into(), entry.id.clone()), entry);
            }
        })?;
        if page.items.is_empty() {
            check_pool_exists(context.rados, context.io, &self.0.pool)?;
        }
        page.finish(|_, entry| trash_mark::describe(context, entry))
    }
}

pub struct Namespaces(pub Pool);

impl Job for Namespaces {
    type Output = Vec<Namespace>;
    const OPERATION: Operation = Operation::ScanTrash;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = true;
    const IS_BRIEF: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0, None)
    }

    fn run(&self, context: &JobContext) -> JobResult<Vec<Namespace>> {
        // We cannot have trashed anything in a namespace whose name we refuse.
        Ok(context.io.namespaces()?.iter().filter_map(|name| name.parse().ok()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_of_any_size_give_every_item_once_and_in_order() {
        let offered = [("c", "1"), ("a", "2"), ("d", ""), ("a", "1"), ("b", "9")];
        for size in 1..=offered.len() + 1 {
            let mut listed = Vec::new();
            let mut after = None;
            loop {
                let mut page = PageBuilder::new(after.as_ref(), size);
                for (name, id) in offered {
                    page.offer((name.into(), id.into()), format!("{name}{id}"));
                    assert!(page.items.len() <= size);
                }
                let listing = page.finish(|_, item| Ok(item)).ok().unwrap();
                assert!(!listing.items.is_empty());
                listed.extend(listing.items);
                let Some(next) = listing.next else { break };
                after = Some(next);
            }
            assert_eq!(listed, ["a1", "a2", "b9", "c1", "d"]);
        }
    }
}
