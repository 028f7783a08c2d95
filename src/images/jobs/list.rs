use super::trash_mark;
use crate::ceph::TrashSource;
use crate::images::errors::{JobResult, check_pool_exists};
use crate::images::job::{Job, JobContext, Operation};
use crate::model::{Namespace, Pool, TrashEntry};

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
    fn cut<T>(
        &self,
        context: &JobContext,
        mut items: Vec<T>,
        position: fn(&T) -> (&str, &str),
    ) -> JobResult<Listing<T>> {
        if items.is_empty() {
            check_pool_exists(context.rados, context.io, &self.pool)?;
        }
        if let Some((name, id)) = &self.after {
            items.retain(|item| position(item) > (name, id));
        }
        items.sort_unstable_by(|a, b| position(a).cmp(&position(b)));
        let has_more = items.len() > self.size;
        items.truncate(self.size);
        let next = items
            .last()
            .filter(|_| has_more)
            .map(position)
            .map(|(name, id)| (name.to_owned(), id.to_owned()));
        Ok(Listing { items, next })
    }
}

pub struct List(pub Page);

impl Job for List {
    /// Names and ids.
    type Output = Listing<(String, String)>;
    const OPERATION: Operation = Operation::List;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0.pool, None)
    }

    fn run(&self, context: &JobContext) -> JobResult<Self::Output> {
        self.0.cut(context, context.io.images()?, |(name, id)| (name, id))
    }
}

pub struct ListTrash(pub Page);

impl Job for ListTrash {
    type Output = Listing<TrashEntry>;
    const OPERATION: Operation = Operation::List;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0.pool, None)
    }

    fn run(&self, context: &JobContext) -> JobResult<Self::Output> {
        let mut restorable = context.io.trash_list()?;
        restorable.retain(|entry| entry.source == TrashSource::User);
        let Listing { items, next } = self.0.cut(context, restorable, |entry| (&entry.name, &entry.id))?;
        Ok(Listing {
            items: items
                .into_iter()
                .map(|entry| trash_mark::describe(context, entry))
                .collect::<JobResult<_>>()?,
            next,
        })
    }
}

pub struct Namespaces(pub Pool);

impl Job for Namespaces {
    type Output = Vec<Namespace>;
    const OPERATION: Operation = Operation::ScanTrash;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0, None)
    }

    fn run(&self, context: &JobContext) -> JobResult<Vec<Namespace>> {
        // We cannot have trashed anything in a namespace whose name we refuse.
        Ok(context.io.namespaces()?.iter().filter_map(|name| name.parse().ok()).collect())
    }
}
