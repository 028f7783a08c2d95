//! From a volume to its image and the credentials that open it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};

use super::Settings;
use super::credentials::{Entries, Login, csi_cluster};
use super::memo::Memo;
use super::problem::{Problem, describe, status_code};
use super::records::{Class, NamespacedName, Source, Volume};
use crate::images::{Call, Identify, Images, Job, Target, resolve};
use crate::model::{Credentials, Error, ImageRef, Monitors, Namespace, Pool, Reason};

/// A way into a cluster.
#[derive(Clone)]
pub struct Route {
    pub target: Target,
    /// Where the key came from; `None` for the server's own.
    secret: Option<NamespacedName>,
}

#[derive(Clone)]
pub struct Location {
    pub image: ImageRef,
    pub route: Route,
}

impl Route {
    pub fn call(&self, caller: impl ToString, timeout: Option<Duration>) -> Call {
        Call { caller: caller.to_string(), target: self.target.clone(), timeout, guard: None }
    }

    /// When Ceph refuses the key, the Secret is what the operator has to mend.
    pub fn blame(&self, error: Error) -> Problem {
        match (&self.secret, error.reason) {
            (Some(secret), Reason::CephAuthFailed | Reason::CephPermissionDenied) => Problem::Secret(
                format!("the key in Secret {secret} does not work: {error} [{}]", error.reason),
            ),
            _ => error.into(),
        }
    }
}

pub struct Access {
    client: Client,
    images: Arc<Images>,
    settings: Settings,
    secrets: Memo<NamespacedName, Result<Arc<Entries>, Problem>>,
    csi_config: Memo<(), Result<Arc<Entries>, Problem>>,
    shares_own_monitor: Memo<Monitors, bool>,
    fsids: Memo<(Target, Pool), Result<String, Error>>,
}

impl Access {
    /// Controllers do not `remember`: they must see a Secret as soon as it is mended.
    pub fn new(client: Client, images: Arc<Images>, settings: Settings, remember: bool) -> Self {
        Self {
            client,
            images,
            settings,
            secrets: Memo::new(remember),
            csi_config: Memo::new(remember),
            shares_own_monitor: Memo::new(remember),
            fsids: Memo::new(remember),
        }
    }

    pub async fn run<J: Job>(
        &self,
        route: &Route,
        caller: impl ToString,
        job: J,
    ) -> Result<J::Output, Problem> {
        self.images.run(route.call(caller, None), job).await.map_err(|error| route.blame(error))
    }

    pub async fn locate(&self, volume: &Volume, class: Option<&Class>) -> Result<Location, Problem> {
        self.locate_as(volume, Login::choose(volume, class)).await
    }

    pub async fn locate_as(&self, volume: &Volume, login: Option<Login>) -> Result<Location, Problem> {
        let (monitors, namespace) = self.cluster_of(volume).await?;
        let pool = Pool { name: volume.pool.parse().map_err(|error| unusable(volume, error))?, namespace };
        let image = ImageRef { pool, name: volume.image.parse().map_err(|error| unusable(volume, error))? };
        Ok(Location { image, route: self.route(monitors, login).await? })
    }

    pub async fn route(&self, monitors: Monitors, login: Option<Login>) -> Result<Route, Problem> {
        let (monitors, fsid) =
            match self.settings.monitor_map.iter().find(|mapping| mapping.old.overlaps(&monitors)) {
                Some(mapping) => (mapping.new.clone(), Some(mapping.fsid.clone())),
                None => (monitors, None),
            };
        let Some(login) = login else {
            // Another cluster may hold an image of the same name, and must never be shown our key.
            if !self.shares_own_monitor.get(monitors.clone(), self.is_own_cluster(monitors.clone())).await {
                return Err(Problem::Other(format!(
                    "no Secret is named for it, and monitors {monitors} are not the server's own; set \
                     adminSecretName in the StorageClass, or give the server that cluster's --monitors and --key-file"
                )));
            }
            return Ok(Route { target: Target { credentials: None, fsid }, secret: None });
        };
        let entries = self.secrets.get(login.secret.clone(), self.read_secret(&login.secret)).await?;
        let (user, key) = login
            .read(&entries)
            .map_err(|error| Problem::Secret(format!("Secret {} is unusable: {error}", login.secret)))?;
        Ok(Route {
            target: Target { credentials: Some(Credentials { monitors, user, key }), fsid },
            secret: Some(login.secret),
        })
    }

    pub async fn fsid(&self, route: &Route, pool: &Pool) -> Result<String, Problem> {
        let asked = self.images.run(route.call("identify", None), Identify(pool.clone()));
        self.fsids.get((route.target.clone(), pool.clone()), asked).await.map_err(|error| route.blame(error))
    }

    /// For a volume with the same pool and image names; `None` if a cluster could not be asked.
    /// Monitors prove nothing, since one cluster has many addresses.
    pub async fn is_same_image(
        &self,
        ours: &Location,
        other: &Volume,
        other_class: Option<&Class>,
    ) -> Option<bool> {
        if self.cluster_of(other).await.ok()?.1 != ours.image.pool.namespace {
            return Some(false);
        }
        let theirs = self.locate(other, other_class).await.ok()?;
        let fsids = tokio::try_join!(
            self.fsid(&ours.route, &ours.image.pool),
            self.fsid(&theirs.route, &theirs.image.pool)
        );
        fsids.ok().map(|(ours, theirs)| ours == theirs)
    }

    async fn cluster_of(&self, volume: &Volume) -> Result<(Monitors, Option<Namespace>), Problem> {
        let cluster_id = match &volume.source {
            Source::InTree { monitors, .. } => {
                return Ok((monitors.parse().map_err(|error| unusable(volume, error))?, None));
            }
            Source::Migrated => {
                return Err(Problem::Other(format!("volume {} names no monitors", volume.name)));
            }
            Source::StaticCsi { cluster_id, .. } | Source::ManagedCsi { cluster_id, .. } => cluster_id,
        };
        let name = self.settings.csi_config_map.as_ref();
        let name = name.ok_or_else(|| {
            Problem::Other("static ceph-csi volumes need --csi-config-map NAMESPACE/NAME".into())
        })?;
        let entries = self.csi_config.get((), self.read_config_map(name)).await?;
        csi_cluster(&entries, cluster_id)
            .map_err(|error| Problem::Other(format!("ConfigMap {name} is unusable: {error}")))
    }

    async fn is_own_cluster(&self, monitors: Monitors) -> bool {
        let Ok(own) = self.images.own_monitors().await else { return false };
        let resolved = |monitors: &Monitors| Monitors::new(monitors.iter().flat_map(resolve).collect());
        let overlaps = move || {
            own.overlaps(&monitors)
                || matches!((resolved(&own), resolved(&monitors)), (Ok(a), Ok(b)) if a.overlaps(&b))
        };
        tokio::task::spawn_blocking(overlaps).await.unwrap_or(false)
    }

    async fn read_secret(&self, name: &NamespacedName) -> Result<Arc<Entries>, Problem> {
        if !name.is_valid() {
            return Err(Problem::Secret(format!("{:?} is not a valid name for a Secret", name.to_string())));
        }
        let secret = Api::<Secret>::namespaced(self.client.clone(), &name.namespace).get(&name.name).await;
        let secret = secret.map_err(|error| match status_code(&error) {
            Some(404) => {
                Problem::Secret(format!("Secret {name} does not exist; create it with the Ceph key"))
            }
            Some(403) => Problem::Other(format!(
                "reading Secret {name} is forbidden; grant `get` on it (the chart's `secrets` value)"
            )),
            _ => Problem::Other(format!("cannot read Secret {name}: {}", describe(&error))),
        })?;
        Ok(Arc::new(secret.data.into_iter().flatten().map(|(name, value)| (name, value.0)).collect()))
    }

    async fn read_config_map(&self, name: &NamespacedName) -> Result<Arc<Entries>, Problem> {
        let found = Api::<ConfigMap>::namespaced(self.client.clone(), &name.namespace).get(&name.name).await;
        let found = found.map_err(Problem::trying_to(&format!("read ConfigMap {name}")))?;
        Ok(Arc::new(
            found.data.into_iter().flatten().map(|(name, value)| (name, value.into_bytes())).collect(),
        ))
    }
}

fn unusable(volume: &Volume, error: Error) -> Problem {
    Problem::Other(format!("volume {} is unusable: {error}", volume.name))
}
