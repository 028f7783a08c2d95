use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::error::VolumeError;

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
}

impl<K: Eq + Hash + Clone, T: Clone> Memo<K, Result<T, VolumeError>> {
    /// The silence of the API server is no answer, and is not remembered.
    pub fn get_from_api(
        &self,
        key: K,
        answer: impl Future<Output = Result<T, VolumeError>>,
    ) -> impl Future<Output = Result<T, VolumeError>> {
        // Every future that locates a volume would otherwise hold several copies of this one.
        let answer = Box::pin(answer);
        async move {
            let answer = self.get(key.clone(), answer).await;
            if let Some(cells) = &self.0
                && answer.as_ref().is_err_and(VolumeError::is_api_unreachable)
            {
                cells.lock().remove(&key);
            }
            answer
        }
    }
}
