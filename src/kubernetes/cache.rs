//! What the controllers know of the cluster without asking.

use std::time::Duration;

use kube::Client;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::problem::Problem;
use super::records::{Claim, Class, Volume};
use super::table::Table;
use crate::telemetry::Readiness;

const VERSION_LIFETIME: Duration = Duration::from_secs(300);

pub struct Cache {
    client: Client,
    pub volumes: Table<Volume>,
    pub claims: Table<Claim>,
    pub classes: Table<Class>,
    minor_version: Mutex<(u32, Instant)>,
}

impl Cache {
    pub fn new(client: Client) -> Self {
        let minor_version = Mutex::new((0, Instant::now()));
        Self { client, volumes: Table::new(), claims: Table::new(), classes: Table::new(), minor_version }
    }

    pub async fn follow(&self, readiness: &Readiness) {
        let client = &self.client;
        // An upgrade restarts the API server.
        let notice_upgrades = async {
            self.claims.loaded().await;
            loop {
                self.claims.reloaded().await;
                self.loaded().await;
            }
        };
        tokio::join!(
            notice_upgrades,
            self.volumes.follow(client, readiness),
            self.claims.follow(client, readiness),
            self.classes.follow(client, readiness)
        );
    }

    pub async fn loaded(&self) {
        tokio::join!(self.volumes.loaded(), self.claims.loaded(), self.classes.loaded());
        while let Err(error) = self.read_version().await {
            tracing::warn!(%error, "waiting for the Kubernetes API");
            sleep(Duration::from_secs(2)).await;
        }
    }

    pub fn class(&self, name: &str) -> Option<Class> {
        self.classes.get(name).map(|class| Class::clone(&class))
    }

    /// The 30 of 1.30.
    pub fn minor_version(&self) -> u32 {
        self.minor_version.lock().0
    }

    /// Called when there is work, so that an idle watcher sends nothing yet notices an upgrade.
    pub async fn refresh_version(&self) -> Result<(), Problem> {
        let is_old = self.minor_version.lock().1.elapsed() > VERSION_LIFETIME;
        if is_old { self.read_version().await } else { Ok(()) }
    }

    async fn read_version(&self) -> Result<(), Problem> {
        let new = minor_version(&self.client).await?;
        let (old, _) = std::mem::replace(&mut *self.minor_version.lock(), (new, Instant::now()));
        if new != old {
            self.claims.announce_all();
        }
        Ok(())
    }
}

pub async fn minor_version(client: &Client) -> Result<u32, Problem> {
    let version =
        client.apiserver_version().await.map_err(Problem::trying_to("read the Kubernetes version"))?;
    // `minor` may be empty or "30+", but `git_version` is always like v1.30.3.
    let minor = version.git_version.split('.').nth(1).and_then(|minor| minor.parse().ok());
    minor.ok_or_else(|| {
        Problem::Other(format!("cannot read the Kubernetes version {:?}", version.git_version))
    })
}
