//! Notices the old provisioner. It elects its leader with an Endpoints object, so our Lease does not exclude it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Endpoints;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use crate::kubernetes::api::{Annotated, ApiError, ObjectId, Reader, Record, Selection};

pub const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// A leader that renewed longer ago than this is dead whatever the two clocks say.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Leader {
    holder_identity: String,
    lease_duration_seconds: u64,
    renew_time: Timestamp,
}

type Answer = Option<Arc<str>>;

pub struct Predecessor {
    reader: Reader,
    name: String,
    /// By key: the leader as we last saw it, and since when it has looked so.
    seen: Mutex<BTreeMap<Arc<str>, (Leader, Instant)>>,
    /// One answer serves all the claims and volumes that ask at about the same time.
    last_answer: tokio::sync::Mutex<Option<(Answer, Instant)>>,
}

impl Predecessor {
    pub fn new(reader: Reader, provisioner: &str) -> Self {
        Self {
            reader,
            name: provisioner.replace('/', "-"),
            seen: Mutex::default(),
            last_answer: Default::default(),
        }
    }

    /// The key of the Endpoints object while somebody renews it. It may be in any namespace.
    pub async fn live_endpoints(&self) -> Result<Answer, ApiError> {
        let mut last = self.last_answer.lock().await;
        match last.clone().filter(|(_, given)| given.elapsed() < POLL_INTERVAL) {
            Some((answer, _)) => Ok(answer),
            None => Ok(last.insert((self.look().await?, Instant::now())).0.clone()),
        }
    }

    async fn look(&self) -> Result<Answer, ApiError> {
        let by_name =
            Selection { fields: Some(format!("metadata.name={}", self.name)), ..Selection::default() };
        let leaders = self.reader.collect::<Leader>(&by_name).await?;
        let mut seen = self.seen.lock();
        let mut before = std::mem::take(&mut *seen);
        for leader in leaders {
            let key = leader.identity.key.clone();
            let unchanged = before.remove(&key).filter(|(record, _)| *record == leader.record);
            seen.insert(key, unchanged.unwrap_or_else(|| (leader.record.clone(), Instant::now())));
        }
        let is_live = |(leader, since): &(Leader, Instant)| {
            !leader.holder_identity.is_empty()
                && since.elapsed().as_secs() < leader.lease_duration_seconds
                && Timestamp::now().duration_since(leader.renew_time) < CLOCK_SKEW
        };
        Ok(seen.iter().find(|(_, state)| is_live(state)).map(|(key, _)| key.clone()))
    }
}

impl Record for Leader {
    type Kind = Endpoints;
    type Fields = Annotated<LeaderAnnotation>;

    fn read(_: &ObjectId, endpoints: Self::Fields) -> Option<Self> {
        serde_json::from_str(&endpoints.metadata.annotations.leader?).ok()
    }
}

#[derive(Default, Deserialize)]
struct LeaderAnnotation {
    #[serde(rename = "control-plane.alpha.kubernetes.io/leader")]
    leader: Option<String>,
}
