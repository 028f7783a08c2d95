//! Finds the ConfigMap in which ceph-csi looks up a clusterID.
//!
//! Whoever writes that ConfigMap decides which monitors we talk to. So it is looked for only in namespaces that an
//! administrator has named in a class, and never in one that depends on a claim.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::csi_config::{CsiConfig, ROOK_MAPPING_CONFIG_MAP};
use super::error::VolumeError;
use super::memo::Memo;
use crate::kubernetes::api::{ApiErrorKind, NamespacedName, Reader, Selection, Stored};
use crate::kubernetes::objects::{Class, ClusterId};

type Result<T> = std::result::Result<T, VolumeError>;

/// That of the manifests, the Helm chart and ceph-csi-operator, and then Rook's. Where Rook hands the driver over to
/// that operator, both exist and ceph-csi reads the first.
const USUAL_NAMES: [&str; 2] = ["ceph-csi-config", "rook-ceph-csi-config"];

#[derive(Clone)]
pub struct FoundConfig {
    pub name: NamespacedName,
    pub config: Arc<CsiConfig>,
}

pub struct CsiConfigs {
    reader: Reader,
    named: Option<NamespacedName>,
    searches: bool,
    by_cluster: Memo<[String; 2], Result<FoundConfig>>,
    by_name: Memo<NamespacedName, Result<Option<FoundConfig>>>,
    classes: Memo<(), Result<Vec<Arc<Stored<Class>>>>>,
}

impl CsiConfigs {
    pub fn new(reader: Reader, named: Option<NamespacedName>, searches: bool, remember: bool) -> Self {
        Self {
            reader,
            named,
            searches,
            by_cluster: Memo::new(remember),
            by_name: Memo::new(remember),
            classes: Memo::new(remember),
        }
    }

    pub async fn of_cluster(&self, cluster: ClusterId<'_>) -> Result<FoundConfig> {
        match &self.named {
            Some(name) => self.read(name).await?.ok_or_else(|| VolumeError::CsiConfigMissing(name.clone())),
            None if self.searches => {
                self.by_cluster
                    .get_from_api([cluster.driver.into(), cluster.id.into()], self.search(cluster))
                    .await
            }
            None => Err(VolumeError::CsiConfigNotNamed),
        }
    }

    async fn search(&self, cluster: ClusterId<'_>) -> Result<FoundConfig> {
        let list = async { Ok(self.reader.collect::<Class>(&Selection::default()).await?) };
        let classes = self.classes.get_from_api((), list).await?;
        let namespaces = namespaces_to_search(classes.iter().map(|class| &class.record), cluster);
        let mut found = Vec::new();
        let mut refusal = None;
        for namespace in &namespaces {
            for name in USUAL_NAMES {
                match self.read(&NamespacedName::new(namespace, name)).await {
                    Ok(Some(candidate)) if candidate.config.knows(cluster.id) => found.push(candidate),
                    Ok(_) => {}
                    // A user who is granted only the real one is refused even those that do not exist.
                    Err(VolumeError::Api(error)) if error.kind == ApiErrorKind::Forbidden => {
                        refusal = refusal.or(Some(error))
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        let cluster_id = cluster.id.to_owned();
        match (found.split_first(), refusal) {
            (Some((first, others)), _)
                if others.iter().all(|other| other.config.agrees_with(&first.config, &cluster_id)) =>
            {
                Ok(first.clone())
            }
            (Some(_), _) => {
                let choices =
                    Vec::from_iter(found.iter().map(|candidate| candidate.name.to_string())).join(" and ");
                Err(VolumeError::CsiConfigAmbiguous { cluster_id, choices })
            }
            (None, Some(refusal)) => Err(refusal.into()),
            (None, None) => {
                let searched =
                    if namespaces.is_empty() { "none".into() } else { Vec::from_iter(namespaces).join(", ") };
                Err(VolumeError::CsiConfigNotFound { cluster_id, searched })
            }
        }
    }

    async fn read(&self, name: &NamespacedName) -> Result<Option<FoundConfig>> {
        let read = async {
            let Some(mut entries) = self.reader.config_map(name).await? else { return Ok(None) };
            if CsiConfig::is_rooks(&entries) {
                let mappings = NamespacedName::new(name.namespace(), ROOK_MAPPING_CONFIG_MAP);
                entries.extend(self.reader.config_map(&mappings).await?.unwrap_or_default());
            }
            let config = CsiConfig::read(&entries)
                .map_err(|error| VolumeError::CsiConfigUnusable(name.clone(), error))?;
            Ok(Some(FoundConfig { name: name.clone(), config: Arc::new(config) }))
        };
        self.by_name.get_from_api(name.clone(), read).await
    }
}

/// Those that the driver's classes of this clusterID name. A static volume's may be in no class, and then all the
/// driver's classes count.
fn namespaces_to_search<'a>(
    classes: impl Iterator<Item = &'a Class>,
    cluster: ClusterId,
) -> BTreeSet<&'a str> {
    let (own, others): (Vec<_>, Vec<_>) = classes
        .filter(|class| class.provisioner == cluster.driver)
        .partition(|class| class.parameter("clusterID") == Some(cluster.id));
    let named = |class: &'a Class| {
        // Only Rook calls its driver after a namespace. Anyone else's prefix may happen to be a tenant's.
        let is_rooks = class.provisioner_secret("name").is_some_and(|name| name.starts_with("rook-"));
        let of_driver = class.provisioner.strip_suffix(".rbd.csi.ceph.com").filter(|_| is_rooks);
        // A node's Secret is left out, since that is often a tenant's.
        of_driver.into_iter().chain(class.provisioner_secret("namespace"))
    };
    let classes = if own.is_empty() { others } else { own };
    // That leaves out templates, such as `${pvc.namespace}`.
    classes
        .into_iter()
        .flat_map(named)
        .filter(|namespace| NamespacedName::new(namespace, "a").is_valid())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `DRIVER CLUSTER-ID ROLE=NAMESPACE/NAME`, with `#` for the usual driver.
    fn class(text: &str) -> Class {
        let text = text.replace('#', "rbd.csi.ceph.com");
        let [driver, cluster_id, role, namespace, name] =
            Vec::from_iter(text.split([' ', '=', '/'])).try_into().unwrap();
        let parameters = [
            ("clusterID".into(), cluster_id.into()),
            (format!("csi.storage.k8s.io/{role}secret-namespace"), namespace.into()),
            (format!("csi.storage.k8s.io/{role}secret-name"), name.into()),
        ];
        Class { provisioner: driver.into(), parameters: parameters.into(), ..Class::default() }
    }

    #[test]
    fn only_what_an_administrator_has_named_for_the_driver_and_the_cluster_is_searched() {
        // For the clusterID `a` of the first class's driver.
        let cases: [(&[&str], &[&str]); 9] = [
            (&["# a provisioner-=ceph-csi/s"], &["ceph-csi"]),
            (&["custom a =ceph-csi/s"], &["ceph-csi"]),
            (&["operator.# a provisioner-=cluster/rook-csi-rbd-provisioner"], &["cluster", "operator"]),
            (&["prod.# a provisioner-=ceph-csi/s"], &["ceph-csi"]),
            (&["# a provisioner-=${pvc.namespace}/s"], &[]),
            (&["# a node-stage-=tenant/s"], &[]),
            (&["# b provisioner-=one/s", "other.# a provisioner-=two/s"], &["one"]),
            (&["# a provisioner-=one/s", "# b provisioner-=two/s"], &["one"]),
            (&["# b provisioner-=one/s", "# c provisioner-=two/s"], &["one", "two"]),
        ];
        for (texts, expected) in cases {
            let classes = Vec::from_iter(texts.iter().map(|text| class(text)));
            let cluster = ClusterId { driver: &classes[0].provisioner, id: "a" };
            assert_eq!(Vec::from_iter(namespaces_to_search(classes.iter(), cluster)), expected, "{texts:?}");
        }
    }
}
