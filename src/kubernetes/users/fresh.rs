//! Learns which volumes name an image at this moment. The store alone cannot tell, since a watch that has
//! gone silent looks like a cluster in which nothing changes.

use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;
use uuid::Uuid;

use super::evidence::Evidence;
use crate::kubernetes::api::{ApiError, FreshList, Precondition, Writer};
use crate::kubernetes::objects::{Store, Volume};

/// On a released volume. A stored format, though only the write matters and the value is never read.
const PROBE: &str = "rbd-sidecar/watch-probe";
const ECHO_TIME: Duration = Duration::from_secs(3);

/// The answer is no older than the call. `watched` has the store, if watches keep that up to date.
pub(super) async fn volumes_naming(
    list: &FreshList<Volume>,
    watched: Option<(&Writer, &Store)>,
    image_name: &str,
) -> Result<Evidence, ApiError> {
    if let Some((writer, store)) = watched
        && is_echoed(writer, store, image_name).await
    {
        return Ok(Evidence::stored(store, image_name));
    }
    let listed = list.read().await?;
    let volumes = listed.records.iter().filter(|volume| *volume.image == *image_name).cloned().collect();
    Ok(Evidence::of_volumes(image_name, volumes, listed.unreadable.clone()))
}

/// A watch delivers changes in order. So once it has brought a write of ours, it has brought all before
/// it, and one request has proved what would take a list of every volume.
async fn is_echoed(writer: &Writer, store: &Store, image_name: &str) -> bool {
    let released = store.volumes.indexed(image_name).into_iter().find(|volume| volume.is_released());
    let Some(volume) = released else { return false };
    let patch = json!({"metadata": {"annotations": {PROBE: Uuid::new_v4().to_string()}}});
    match writer.patch(&volume, Precondition::SameObject, patch).await {
        // A dry run writes nothing.
        Ok(written) if written.version == volume.version => false,
        Ok(written) => {
            let echo =
                store.volumes.wait_until(|volumes| volumes.has_received(&volume.name, written.version));
            timeout(ECHO_TIME, echo).await.is_ok()
        }
        Err(error) => {
            tracing::debug!(%error, "listing all volumes instead");
            false
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use http::Method;
    use parking_lot::Mutex;
    use serde_json::Value;

    use super::*;
    use crate::kubernetes::api::fake::{self, Reply};
    use crate::kubernetes::api::{Content, Object, Reader, Update};

    fn volume(name: &str, version: u64) -> Value {
        let spec = json!({"rbd": {"monitors": ["m"], "image": "x"}});
        fake::with_identity(name, version, json!({"spec": spec, "status": {"phase": "Released"}}))
    }

    #[derive(Debug, Clone, Copy, PartialEq)]
    enum Trouble {
        None,
        SilentWatch,
        /// The watch is silent, and another controller has read the annotated volume.
        ReadByAnother,
        PatchForbidden,
        DryRun,
    }

    /// The store has missed the volume "new". Returns how many lists 20 callers at once took.
    async fn lists_needed(trouble: Trouble) -> usize {
        let store = Arc::new(Store::default());
        let lists = Arc::new(Mutex::new(0));
        let watch = |store: &Store, json: Value| {
            store.volumes.apply(Update::Changed(serde_json::from_str(&json.to_string()).unwrap()));
        };
        store.volumes.apply(Update::ListEnded);
        watch(&store, volume("old", 1));
        let client = fake::server({
            let store = store.clone();
            let lists = lists.clone();
            move |request| match *request.method() {
                Method::PATCH if trouble == Trouble::PatchForbidden => Reply::Error(403),
                Method::PATCH => {
                    if trouble == Trouble::None {
                        [volume("new", 2), volume("old", 3)].into_iter().for_each(|json| watch(&store, json));
                    }
                    if trouble == Trouble::ReadByAnother {
                        let object: Object<Volume> =
                            serde_json::from_str(&volume("old", 3).to_string()).unwrap();
                        let Content::Read(read) = object.content else { panic!() };
                        store.volumes.learn(read);
                    }
                    Reply::Text(volume("old", 3).to_string())
                }
                _ => {
                    *lists.lock() += 1;
                    Reply::late_list(3, &[volume("new", 2), volume("old", 3)])
                }
            }
        });
        let reader = Reader(client.clone());
        let writer = Writer::new(client, trouble == Trouble::DryRun);
        let list = FreshList::new(reader, None);
        let callers = (0..20).map(|_| volumes_naming(&list, Some((&writer, &store)), "x"));
        for found in futures::future::join_all(callers).await {
            assert_eq!(found.unwrap().volumes.len(), 2);
        }
        *lists.lock()
    }

    #[tokio::test(start_paused = true)]
    async fn a_live_watch_saves_the_list_and_callers_share_one_otherwise() {
        assert_eq!(lists_needed(Trouble::None).await, 0);
        for trouble in
            [Trouble::SilentWatch, Trouble::ReadByAnother, Trouble::PatchForbidden, Trouble::DryRun]
        {
            // One for the first caller, and one for all who asked while it was under way.
            assert_eq!(lists_needed(trouble).await, 2, "{trouble:?}");
        }
    }
}
