use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// Asks each question once. For commands, where thousands of volumes share a Secret and a cluster.
pub struct Memo<K, V>(Option<Mutex<HashMap<K, Arc<OnceCell<V>>>>>);

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    /// One that does not remember asks every time.
    pub fn new(remembers: bool) -> Self {
        Self(remembers.then(Mutex::default))
    }

    pub async fn get(&self, key: K, answer: impl Future<Output = V>) -> V {
        let Some(cells) = &self.0 else { return answer.await };
        let cell = cells.lock().entry(key).or_default().clone();
        cell.get_or_init(|| answer).await.clone()
    }

    pub fn forget(&self, key: &K) {
        self.0.iter().for_each(|cells| drop(cells.lock().remove(key)));
    }
}
