//! Notices the old provisioner. It locks an Endpoints object, so our Lease does not exclude it.

use std::collections::HashMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Endpoints;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use crate::kubernetes::problem::Problem;

pub const POLL_INTERVAL: Duration = Duration::from_secs(2);
const ANNOTATION: &str = "control-plane.alpha.kubernetes.io/leader";
/// A lock renewed longer ago than this is dead whatever the two clocks say.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LockRecord {
    holder_identity: String,
    lease_duration_seconds: u64,
    renew_time: Timestamp,
}

pub struct Predecessor {
    api: Api<Endpoints>,
    lock_name: String,
    /// By namespace: the lock as we last saw it, and since when it has looked so.
    seen: Mutex<HashMap<String, (LockRecord, Instant)>>,
    /// One answer serves all the claims and volumes that ask at about the same time.
    last_answer: tokio::sync::Mutex<Option<(Option<String>, Instant)>>,
}

impl Predecessor {
    pub fn new(client: Client, provisioner: &str) -> Self {
        Self {
            api: Api::all(client),
            lock_name: provisioner.replace('/', "-"),
            seen: Mutex::default(),
            last_answer: Default::default(),
        }
    }

    /// The lock's namespace and name while somebody renews it. It may be in any namespace.
    pub async fn live_lock(&self) -> Result<Option<String>, Problem> {
        let mut last = self.last_answer.lock().await;
        match last.clone().filter(|(_, given)| given.elapsed() < POLL_INTERVAL) {
            Some((answer, _)) => Ok(answer),
            None => Ok(last.insert((self.look().await?, Instant::now())).0.clone()),
        }
    }

    async fn look(&self) -> Result<Option<String>, Problem> {
        let by_name = ListParams::default().fields(&format!("metadata.name={}", self.lock_name));
        let locks = self
            .api
            .list(&by_name)
            .await
            .map_err(Problem::trying_to("look for the old provisioner's lock"))?;
        let mut seen = self.seen.lock();
        Ok(locks.into_iter().find_map(|lock| {
            let record: LockRecord = serde_json::from_str(lock.annotations().get(ANNOTATION)?).ok()?;
            let namespace = lock.namespace()?;
            let last = seen.entry(namespace.clone()).or_insert_with(|| (record.clone(), Instant::now()));
            if last.0 != record {
                *last = (record.clone(), Instant::now());
            }
            let is_live = !record.holder_identity.is_empty()
                && last.1.elapsed().as_secs() < record.lease_duration_seconds
                && Timestamp::now().duration_since(record.renew_time) < CLOCK_SKEW;
            is_live.then(|| format!("{namespace}/{}", self.lock_name))
        }))
    }
}
