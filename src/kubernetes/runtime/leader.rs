//! Leader election with a Lease.
//!
//! Every write names the resourceVersion that it read, and expiry is timed on our own monotonic
//! clock; the Lease crates do neither. Even so the Lease only saves duplicate work. What keeps data
//! safe is the lease in RADOS and the versions on our writes.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::kubernetes::api::ApiError;
use crate::telemetry::Readiness;

pub struct Election {
    pub namespace: Option<String>,
    pub name: String,
    pub lease_time: Duration,
}

impl Election {
    pub fn contender(&self, client: Client) -> Contender {
        let namespace = self.namespace.clone().unwrap_or_else(|| client.default_namespace().to_owned());
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        Contender {
            api: Api::namespaced(client, &namespace),
            name: self.name.clone(),
            identity: format!("{}_{}", host.trim(), uuid::Uuid::new_v4()),
            lease_time: self.lease_time,
            seen: None,
        }
    }
}

pub struct Contender {
    api: Api<Lease>,
    name: String,
    identity: String,
    lease_time: Duration,
    /// The Lease as we last saw it, and since when it has looked so.
    seen: Option<(LeaseSpec, Instant)>,
}

// Within one lease time a leader that cannot renew gives up, and then a standby notices and takes over.
const GIVE_UP_AFTER: f64 = 0.6;
const TAKE_OVER_AFTER: f64 = 0.8;
const RENEW_EVERY: f64 = 0.15;
const POLL_EVERY: f64 = 0.05;
const SLOWEST_POLL: Duration = Duration::from_secs(1);

impl Contender {
    /// Runs `work` whenever we hold the Lease, and drops it when we no longer may.
    pub async fn lead<F: Future<Output = ()>>(&mut self, work: impl Fn() -> F, readiness: &Readiness) {
        loop {
            let since = self.win(readiness).await;
            tracing::info!(identity = self.identity, "became the leader");
            tokio::select! {
                biased;
                () = self.hold(since) => tracing::warn!("no longer the leader"),
                () = work() => return,
            }
        }
    }

    async fn win(&mut self, readiness: &Readiness) -> Instant {
        let mut logged = None;
        loop {
            let started = Instant::now();
            match self.take_or_renew().await {
                Ok(won) => {
                    readiness.done("lease");
                    if won {
                        return started;
                    }
                }
                Err(error) if error.is_conflict() => {}
                Err(error) => {
                    readiness.wait_for("lease", &error);
                    if logged.as_ref() != Some(&error) {
                        tracing::warn!(%error, "waiting for the Lease");
                        logged = Some(error);
                    }
                }
            }
            sleep(self.lease_time.mul_f64(POLL_EVERY).min(SLOWEST_POLL)).await;
        }
    }

    async fn hold(&mut self, mut renewed: Instant) {
        loop {
            let deadline = renewed + self.lease_time.mul_f64(GIVE_UP_AFTER);
            let renewal = async {
                sleep(self.lease_time.mul_f64(RENEW_EVERY)).await;
                (Instant::now(), self.take_or_renew().await)
            };
            match timeout_at(deadline, renewal).await {
                Ok((started, Ok(true))) => renewed = started,
                Ok((_, Err(error))) => tracing::warn!(%error, "cannot renew the Lease"),
                Ok((_, Ok(false))) | Err(_) => return,
            }
        }
    }

    /// False while another holds it.
    pub async fn take_or_renew(&mut self) -> Result<bool, ApiError> {
        let found = self.api.get_opt(&self.name).await.map_err(failed_to("read the Lease"))?;
        let exists = found.is_some();
        let mut lease = found.unwrap_or_else(|| Lease {
            metadata: ObjectMeta { name: Some(self.name.clone()), ..Default::default() },
            spec: None,
        });
        let spec = lease.spec.get_or_insert_default();
        self.seen.take_if(|(seen, _)| seen != spec);
        let unchanged_for = self.seen.get_or_insert_with(|| (spec.clone(), Instant::now())).1.elapsed();

        let now = Some(MicroTime(jiff::Timestamp::now()));
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        if holder != self.identity {
            let stated = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into());
            // A holder of an earlier release states its time rounded down.
            let their_time =
                if stated.as_secs() == self.lease_time.as_secs() { self.lease_time } else { stated };
            if !holder.is_empty() && unchanged_for < their_time.mul_f64(TAKE_OVER_AFTER) {
                return Ok(false);
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        // Rounded down, it would let a standby take over before we give up.
        spec.lease_duration_seconds = self.lease_time.as_millis().div_ceil(1000).try_into().ok();
        let options = PostParams::default();
        let written = if exists {
            self.api.replace(&self.name, &options, &lease).await
        } else {
            self.api.create(&options, &lease).await
        };
        written.map(|_| true).map_err(failed_to("write the Lease"))
    }

    /// Frees the Lease if it is ours, so that a standby need not wait for it to run out.
    pub async fn resign(self) {
        // A renewal that we cut short may land between our read and our write.
        let release = async { while self.release().await.is_err_and(|error| error.is_conflict()) {} };
        let _ = timeout(Duration::from_secs(2), release).await;
    }

    async fn release(&self) -> Result<(), ApiError> {
        let failed = failed_to("release the Lease");
        let mut lease = self.api.get(&self.name).await.map_err(&failed)?;
        let holder = &mut lease.spec.get_or_insert_default().holder_identity;
        if holder.take_if(|holder| *holder == self.identity).is_some() {
            self.api.replace(&self.name, &PostParams::default(), &lease).await.map_err(&failed)?;
        }
        Ok(())
    }
}

fn failed_to(action: &str) -> impl Fn(kube::Error) -> ApiError {
    move |error| ApiError::new(action, &error)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    use http::Method;
    use parking_lot::Mutex;
    use serde_json::Value;

    use super::*;
    use crate::kubernetes::api::fake::{self, Reply};

    struct Replica {
        is_cut_off: Arc<AtomicBool>,
        /// Held by the work, and so shared only while the replica leads.
        work: Arc<()>,
    }

    impl Replica {
        fn start(stored: &Arc<Mutex<Value>>, lease_time: Duration) -> Self {
            let replica = Self { is_cut_off: Arc::default(), work: Arc::default() };
            let stored = stored.clone();
            let is_cut_off = replica.is_cut_off.clone();
            let client = fake::server(move |request| {
                let mut stored = stored.lock();
                if is_cut_off.load(Ordering::Relaxed) {
                    return Reply::Stalled(String::new());
                }
                if request.method() != Method::GET {
                    let mut sent: Value = serde_json::from_slice(request.body()).unwrap();
                    if sent["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"] {
                        return Reply::Error(409);
                    }
                    sent["metadata"]["resourceVersion"] = uuid::Uuid::new_v4().to_string().into();
                    *stored = sent;
                }
                Reply::Text(stored.to_string())
            });
            let mut contender = Election { namespace: None, name: "a".into(), lease_time }.contender(client);
            let weak = Arc::downgrade(&replica.work);
            let work = move || {
                let held = weak.upgrade();
                async move {
                    let _held = held;
                    std::future::pending().await
                }
            };
            tokio::spawn(async move { contender.lead(work, &Readiness::default()).await });
            replica
        }

        fn leads(&self) -> bool {
            Arc::strong_count(&self.work) > 1
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_is_cut_off_stops_before_its_successor_starts() {
        const TICK: Duration = Duration::from_millis(5);
        for milliseconds in [1000, 1100, 1900, 2999, 15_000] {
            let lease_time = Duration::from_millis(milliseconds);
            let stored = Arc::new(Mutex::new(serde_json::json!({"metadata": {"name": "a"}})));
            let first = Replica::start(&stored, lease_time);
            sleep(TICK).await;
            let second = Replica::start(&stored, lease_time);
            sleep(3 * lease_time).await;
            assert!(first.leads() && !second.leads());

            first.is_cut_off.store(true, Ordering::Relaxed);
            let cut_off = Instant::now();
            while !second.leads() {
                assert!(cut_off.elapsed().as_secs() < milliseconds.div_ceil(1000), "no successor in time");
                sleep(TICK).await;
            }
            assert!(!first.leads(), "two leaders with a Lease of {lease_time:?}");
        }
    }
}
