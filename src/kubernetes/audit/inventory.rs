//! Everything that the audit reads from Kubernetes, but for Secrets.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::Report;
use crate::kubernetes::cache::minor_version;
use crate::kubernetes::problem::Problem;
use crate::kubernetes::records::{Claim, Class, Volume};
use crate::kubernetes::table::PAGE_SIZE;

pub struct Inventory {
    pub minor_version: u32,
    pub volumes: Vec<Volume>,
    /// Bound claims, by the name of their volume.
    pub claims: HashMap<String, Claim>,
    pub classes: BTreeMap<String, Class>,
    /// By `POOL/IMAGE`: a pod that names the image directly, with no PV.
    pub inline: BTreeMap<String, String>,
    /// By `POOL/IMAGE`: positions in `volumes`.
    by_image: HashMap<String, Vec<usize>>,
}

impl Inventory {
    pub async fn read(client: &Client, report: &mut Report) -> Result<Self, Problem> {
        let minor_version = minor_version(client).await?;
        let (volumes, claims, classes) = tokio::try_join!(
            list(client, Volume::read),
            list(client, Claim::read),
            list(client, Class::read)
        )?;
        let inline = list(client, inline_images)
            .await
            .inspect_err(|problem| report.unchecked("pods".into(), problem.to_string()));
        let mut by_image: HashMap<_, Vec<_>> = HashMap::new();
        for (position, volume) in volumes.iter().enumerate() {
            by_image.entry(volume.image_key()).or_default().push(position);
        }
        Ok(Self {
            minor_version,
            volumes,
            claims: claims
                .into_iter()
                .filter(|claim| claim.is_bound)
                .map(|claim| (claim.volume.clone(), claim))
                .collect(),
            classes: classes.into_iter().map(|class| (class.name.clone(), class)).collect(),
            inline: inline.unwrap_or_default().into_iter().collect(),
            by_image,
        })
    }

    /// The other volumes with the same pool and image names.
    pub fn namesakes<'a>(&'a self, volume: &'a Volume) -> impl Iterator<Item = &'a Volume> {
        let positions = self.by_image.get(&volume.image_key()).into_iter().flatten();
        positions.filter_map(|&position| self.volumes.get(position)).filter(|other| other.name != volume.name)
    }

    pub fn refers_to(&self, image_key: &str) -> bool {
        self.by_image.contains_key(image_key) || self.inline.contains_key(image_key)
    }
}

fn inline_images(pod: Pod) -> Vec<(String, String)> {
    let name = format!("pod/{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
    let sources =
        pod.spec.and_then(|spec| spec.volumes).into_iter().flatten().filter_map(|volume| volume.rbd);
    sources
        .map(|rbd| (format!("{}/{}", rbd.pool.as_deref().unwrap_or("rbd"), rbd.image), name.clone()))
        .collect()
}

async fn list<K, I>(client: &Client, keep: fn(K) -> I) -> Result<Vec<I::Item>, Problem>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    I: IntoIterator,
{
    let (api, action) = (Api::<K>::all(client.clone()), format!("list {}", K::plural(&())));
    let (mut kept, mut params) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
    loop {
        let page = api.list(&params).await.map_err(Problem::trying_to(&action))?;
        kept.extend(page.items.into_iter().flat_map(keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}
