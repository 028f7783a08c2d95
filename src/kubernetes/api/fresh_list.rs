//! A list that is no older than the call, and that all who ask at about the same time share.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::error::ApiError;
use super::object::{Content, Object, Record, Stored, Unreadable, Update};
use super::reader::{Reader, Selection};

pub struct ListedObjects<T> {
    pub records: Vec<Arc<Stored<T>>>,
    pub unreadable: Vec<Unreadable>,
}

type SharedAnswer<T> = OnceCell<Result<Arc<ListedObjects<T>>, ApiError>>;

/// It keeps nothing once its callers have their answer.
pub struct FreshList<T> {
    reader: Reader,
    selection: Selection,
    /// The list that has not begun yet, if anybody waits for it.
    next: Mutex<Weak<SharedAnswer<T>>>,
    /// Held while a list is under way.
    turn: tokio::sync::Mutex<()>,
}

impl<T: Record> FreshList<T> {
    /// `None` for all namespaces.
    pub fn new(reader: Reader, namespace: Option<&str>) -> Self {
        Self {
            reader,
            selection: Selection::within(namespace),
            next: Mutex::default(),
            turn: Default::default(),
        }
    }

    pub async fn read(&self) -> Result<Arc<ListedObjects<T>>, ApiError> {
        let answer = {
            let mut next = self.next.lock();
            let answer = next.upgrade().unwrap_or_default();
            *next = Arc::downgrade(&answer);
            answer
        };
        let list = async || {
            let _turn = self.turn.lock().await;
            // Whoever asks from here on needs a newer list than this one.
            *self.next.lock() = Weak::new();
            self.list().await
        };
        answer.get_or_init(list).await.clone()
    }

    /// Fails if any of the objects cannot be read.
    pub async fn collect_if(
        &self,
        is_wanted: impl Fn(&Stored<T>) -> bool,
    ) -> Result<Vec<Arc<Stored<T>>>, ApiError> {
        let listed = self.read().await?;
        match listed.unreadable.first() {
            Some(unreadable) => Err(ApiError::unreadable("go on", unreadable)),
            None => Ok(listed.records.iter().filter(|record| is_wanted(record)).cloned().collect()),
        }
    }

    pub async fn collect(&self) -> Result<Vec<Arc<Stored<T>>>, ApiError> {
        self.collect_if(|_| true).await
    }

    async fn list(&self) -> Result<Arc<ListedObjects<T>>, ApiError> {
        let mut listed = ListedObjects { records: Vec::new(), unreadable: Vec::new() };
        let keep = |update| match update {
            Update::Listed(Object { content: Content::Read(record), .. }) => listed.records.push(record),
            Update::Listed(Object { content: Content::Unreadable(why), .. }) => listed.unreadable.push(why),
            _ => {}
        };
        self.reader.list(&self.selection, keep).await?;
        Ok(Arc::new(listed))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use k8s_openapi::api::core::v1::Node;
    use serde_json::json;
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::kubernetes::api::fake::{self, Reply};
    use crate::kubernetes::api::whole::Whole;

    /// Each list takes a second, and its one object has the number of the list as its version.
    fn numbered_lists() -> FreshList<Whole<Node>> {
        let mut count = 0;
        let server = fake::server(move |_| {
            count += 1;
            Reply::late_list(count, &[fake::with_identity("a", count, json!({}))])
        });
        FreshList::new(Reader(server), None)
    }

    async fn ask_after(list: &FreshList<Whole<Node>>, milliseconds: u64) -> u64 {
        sleep(Duration::from_millis(milliseconds)).await;
        list.collect().await.unwrap()[0].version
    }

    #[tokio::test(start_paused = true)]
    async fn nobody_gets_a_list_that_began_before_the_call() {
        let list = numbered_lists();
        let answers =
            futures::future::join_all([0, 100, 900, 1100, 5000].map(|time| ask_after(&list, time))).await;
        assert_eq!(answers, [1, 2, 2, 3, 4]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_leaves_does_not_take_the_list_from_the_others() {
        let list = numbered_lists();
        let leaving = timeout(Duration::from_millis(1500), ask_after(&list, 100));
        let (first, left, last) = tokio::join!(ask_after(&list, 0), leaving, ask_after(&list, 200));
        assert_eq!((first, left.ok(), last), (1, None, 3));
    }
}
