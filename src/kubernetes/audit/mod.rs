//! A read-only check of Kubernetes against Ceph.

mod checks;
mod inventory;
mod report;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::Settings;
use super::access::{Access, Location, Route};
use super::client::Connection;
use super::credentials::Login;
use super::problem::Problem;
use super::records::{Class, Volume};
use crate::images::{Images, Inspect, List, Page};
use crate::model::{Error, Pool, Reason};
use inventory::Inventory;
pub use report::{Kind, Report};

const CONCURRENCY: usize = 16;
const CALLER: &str = "audit";

/// `progress` is told the number of volumes checked, and the total.
pub async fn run(
    settings: Settings,
    images: Arc<Images>,
    progress: impl Fn(usize, usize),
) -> Result<Report, String> {
    let client = Connection::open(&settings).await?.client(settings.qps);
    let mut report = Report::default();
    let inventory = Inventory::read(&client, &mut report).await.map_err(|problem| problem.to_string())?;
    let audit = Audit { inventory, access: Access::new(client, images.clone(), settings, true), images };

    let volumes: Vec<&Volume> = audit.inventory.volumes.iter().filter(|volume| volume.is_ours()).collect();
    let mut checked = stream::iter(&volumes).map(|volume| audit.check_volume(volume)).buffered(CONCURRENCY);
    let mut pools = HashMap::new();
    while let Some((found, location)) = checked.next().await {
        report.absorb(found);
        pools.extend(location.map(|Location { image, route }| ((route.target.clone(), image.pool), route)));
        report.volumes += 1;
        progress(report.volumes, volumes.len());
    }
    for class in audit.inventory.classes.values() {
        match audit.check_class(class, &mut report).await {
            Ok(pool) => pools.extend(pool.map(|(route, pool)| ((route.target.clone(), pool), route))),
            Err(problem) => report.note(format!("storageclass/{}", class.name), &problem),
        }
    }
    audit.find_orphans(pools.into_iter().map(|((_, pool), route)| (route, pool)), &mut report).await;
    checks::other_volumes(&audit.inventory, &mut report);
    report.sort();
    Ok(report)
}

struct Audit {
    inventory: Inventory,
    access: Access,
    images: Arc<Images>,
}

impl Audit {
    async fn check_volume(&self, volume: &Volume) -> (Report, Option<Location>) {
        let (mut report, class) = (Report::default(), self.inventory.classes.get(&volume.class));
        let login = Login::choose(volume, class);
        report.secrets.extend(login.iter().map(|login| login.secret.clone()));
        let location = self.reach(volume, login.clone()).await;
        let size = match &location {
            Ok(Location { image, route }) => {
                self.access.run(route, CALLER, Inspect(image.clone())).await.map(|info| info.layout.size)
            }
            Err(problem) => Err(problem.clone()),
        };
        // Nodes mount with the volume's own Secret, which may be another.
        if let Some(mounter) = Login::of_volume(volume).filter(|mounter| Some(mounter) != login.as_ref())
            && location.is_ok()
            && let Err(problem) = self.reach(volume, Some(mounter)).await
        {
            report.note(format!("pv/{}", volume.name), &problem);
        }

        let mut sharers = Vec::new();
        for other in self.inventory.namesakes(volume) {
            let other_class = self.inventory.classes.get(&other.class);
            let is_same = match &location {
                Ok(location) => self.access.is_same_image(location, other, other_class).await,
                Err(_) => None,
            };
            match is_same {
                Some(true) => sharers.push(other),
                Some(false) => {}
                None => report.unchecked(
                    format!("pv/{}", volume.name),
                    format!(
                        "volume {} has the same pool and image names, and may be the same image",
                        other.name
                    ),
                ),
            }
        }
        let evidence = checks::Evidence { size, sharers, max_size: self.images.policy().max_image_size };
        checks::volume(&self.inventory, volume, &evidence, &mut report);
        (report, location.ok())
    }

    /// The fsid is remembered, so a dead cluster is waited for once and not once a volume.
    async fn reach(&self, volume: &Volume, login: Option<Login>) -> Result<Location, Problem> {
        let location = self.access.locate_as(volume, login).await?;
        self.access.fsid(&location.route, &location.image.pool).await.map(|_| location)
    }

    /// An RBD class has a Secret and a pool even when it has no volumes.
    async fn check_class(
        &self,
        class: &Class,
        report: &mut Report,
    ) -> Result<Option<(Route, Pool)>, Problem> {
        let is_rbd = class.provisioner.contains("rbd") || class.parameter("pool").is_some();
        let (true, Some(monitors), Some(login)) =
            (is_rbd, class.parameter("monitors"), Login::of_class(class))
        else {
            return Ok(None);
        };
        report.secrets.insert(login.secret.clone());
        let route = self.access.route(monitors.parse()?, Some(login)).await?;
        let pool = Pool { name: class.parameter("pool").unwrap_or("rbd").parse()?, namespace: None };
        self.access.fsid(&route, &pool).await.map(|_| Some((route, pool)))
    }

    async fn find_orphans(&self, pools: impl Iterator<Item = (Route, Pool)>, report: &mut Report) {
        let (mut listed, mut failed) = (HashSet::new(), BTreeMap::new());
        for (route, pool) in pools {
            let place = (self.access.fsid(&route, &pool).await.unwrap_or_default(), pool.clone());
            if listed.contains(&place) {
                continue;
            }
            match self
                .access
                .run(&route, CALLER, List(Page { pool: pool.clone(), after: None, size: usize::MAX }))
                .await
            {
                Ok(listing) => {
                    checks::orphans(
                        &self.inventory,
                        &pool,
                        listing.items.iter().map(|(name, _)| name.as_str()),
                        report,
                    );
                    failed.remove(&place);
                    listed.insert(place);
                }
                Err(problem) => drop(failed.insert(place, problem)),
            }
        }
        for ((_, pool), problem) in failed {
            report.unchecked(format!("pool/{pool}"), problem.to_string());
        }
    }
}

fn is_missing(problem: &Problem) -> bool {
    matches!(
        problem,
        Problem::Ceph(Error {
            reason: Reason::ImageNotFound | Reason::PoolNotFound | Reason::NamespaceNotFound,
            ..
        })
    )
}
