//! The pods and the nodes that have an image. Ceph forgets a node that is cut off for 30 s, though its pod may
//! live on and write again, and knows nothing of a pod that is about to start.

use std::fmt;

use k8s_openapi::api::core::v1::{Node, Pod};
use serde::Deserialize;

use super::VolumeUser;
use crate::images::{ImageIdentity, uuid_in};
use crate::kubernetes::api::{ApiError, Identity, NamespacedName, Reader, Record, Selection};
use crate::kubernetes::volumes::growth::WITHOUT_IN_TREE;
use crate::kubernetes::volumes::{Workload, WorkloadOf};

/// A pod that has not ended, whether or not it has a node yet.
#[derive(Debug, Clone, PartialEq)]
pub struct PodUser {
    pub name: NamespacedName,
    /// `None` for an inline volume.
    pub claim: Option<NamespacedName>,
    /// Whether its claim's volume has the image for certain.
    pub is_certain: bool,
}

impl fmt::Display for PodUser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.claim, self.is_certain) {
            (Some(claim), true) => write!(f, "pod {} of claim {claim}", self.name.name()),
            (Some(claim), false) => {
                write!(f, "pod {} of claim {claim}, which may have the same image", self.name.name())
            }
            (None, _) => write!(f, "pod {}, as an inline volume", self.name),
        }
    }
}

/// Those that may have an image of one name.
#[derive(Clone, Default)]
pub(super) struct Mounts {
    pods: Vec<(NamespacedName, Workload)>,
    nodes: Vec<(String, Attachments)>,
}

impl Mounts {
    /// Pods come before nodes, which is the order in which they let go.
    pub async fn read(
        reader: &Reader,
        image_name: &str,
        claims: &[NamespacedName],
    ) -> Result<Self, ApiError> {
        let all = Selection::default();
        let suffix = format!("/{image_name}");
        let pods = reader.collect_if::<WorkloadOf<Pod>>(&all, |pod| {
            let name = NamespacedName(pod.identity.key.clone());
            !pod.0.has_ended
                && (claims.iter().any(|claim| has_claim(&name, &pod.0, claim))
                    || pod.0.inline_images().any(|path| path.ends_with(&suffix)))
        });
        let pods =
            pods.await?.iter().map(|pod| (NamespacedName(pod.identity.key.clone()), pod.0.clone())).collect();
        let nodes = reader.collect_if::<Attachments>(&all, |node| node.may_list(image_name)).await?;
        let nodes = nodes.iter().map(|node| (node.identity.key.to_string(), node.record.clone())).collect();
        Ok(Self { pods, nodes })
    }

    pub fn pods_of(&self, image: ImageIdentity, volumes: &[VolumeUser]) -> Vec<PodUser> {
        let path = format!("{}/{}", image.pool, image.name);
        let as_user = |(name, pod): &(NamespacedName, Workload)| {
            let through_claim = volumes.iter().find_map(|user| {
                let claim = user
                    .volume
                    .claim
                    .as_ref()
                    .filter(|claim| !user.volume.is_released() && has_claim(name, pod, claim))?;
                Some(PodUser { name: name.clone(), claim: Some(claim.clone()), is_certain: user.is_certain })
            });
            let inline = PodUser { name: name.clone(), claim: None, is_certain: false };
            through_claim.or(pod.inline_images().any(|other| other == path).then_some(inline))
        };
        self.pods.iter().filter_map(as_user).collect()
    }

    pub fn nodes_of(&self, image: ImageIdentity, minor_version: u32) -> Vec<String> {
        let pool = image.pool.to_string();
        let listing = self.nodes.iter().filter(|(_, node)| node.lists(&pool, image.name, minor_version));
        listing.map(|(name, _)| name.clone()).collect()
    }
}

fn has_claim(name: &NamespacedName, pod: &Workload, claim: &NamespacedName) -> bool {
    name.namespace() == claim.namespace() && pod.has_claim(name.name(), claim.name())
}

/// The volumes in a Node's status.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attachments {
    /// Kubelet's.
    volumes_in_use: Vec<String>,
    /// The attach/detach controller's.
    volumes_attached: Vec<Attached>,
}

#[derive(Debug, Clone, Deserialize)]
struct Attached {
    name: String,
}

const IN_TREE: &str = "kubernetes.io/rbd/";

impl Attachments {
    /// Through either driver.
    pub fn lists(&self, pool: &str, image_name: &str, minor_version: u32) -> bool {
        // With no in-tree plugin, the controller cannot detach such a volume and keeps its entry for ever.
        let is_kept_up = |entry: &&String| minor_version < WITHOUT_IN_TREE || !entry.starts_with(IN_TREE);
        let attached = self.volumes_attached.iter().map(|volume| &volume.name).filter(is_kept_up);
        self.volumes_in_use.iter().chain(attached).any(|entry| names(entry, Some(pool), image_name))
    }

    fn may_list(&self, image_name: &str) -> bool {
        let attached = self.volumes_attached.iter().map(|volume| &volume.name);
        self.volumes_in_use.iter().chain(attached).any(|entry| names(entry, None, image_name))
    }
}

fn names(entry: &str, pool: Option<&str>, image_name: &str) -> bool {
    if let Some(path) = entry.strip_prefix(IN_TREE) {
        let its_pool = path.strip_suffix(image_name).and_then(|rest| rest.strip_suffix(':'));
        return its_pool.is_some_and(|its_pool| pool.is_none_or(|pool| pool == its_pool));
    }
    let Some((_driver, handle)) =
        entry.strip_prefix("kubernetes.io/csi/").and_then(|rest| rest.split_once('^'))
    else {
        return false;
    };
    // Under CSI migration the handle is made up of the monitors' hash, the image and the pool.
    let migrated = image_name.strip_prefix("kubernetes-dynamic-pvc-").unwrap_or(image_name);
    handle == image_name
        || uuid_in(image_name).is_some_and(|uuid| handle.starts_with("0001-") && handle.ends_with(uuid))
        || handle.starts_with("mig_") && handle.contains(&format!("_image-{migrated}_"))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeFields {
    status: Attachments,
}

impl Record for Attachments {
    type Kind = Node;
    type Fields = NodeFields;

    fn read(_: &Identity, node: NodeFields) -> Option<Self> {
        Some(node.status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "0b0c0d0e-1111-4111-8111-000000000001";

    #[test]
    fn a_node_lists_an_image_under_each_drivers_name_for_it() {
        for (entry, expected) in [
            ("kubernetes.io/rbd/kube:kubernetes-dynamic-pvc-U", true),
            ("kubernetes.io/rbd/data:kubernetes-dynamic-pvc-U", false),
            ("kubernetes.io/rbd/kube:old-kubernetes-dynamic-pvc-U", false),
            ("kubernetes.io/csi/rbd.csi.ceph.com^kubernetes-dynamic-pvc-U", true),
            ("kubernetes.io/csi/rook.rbd.csi.ceph.com^0001-0003-lab-0000000000000002-U", true),
            ("kubernetes.io/csi/rbd.csi.ceph.com^mig_mons-b7f6_image-U_6b756265", true),
            ("kubernetes.io/rbd/kube:kubernetes-dynamic-pvc-U2", false),
            ("kubernetes.io/csi/rbd.csi.ceph.com^mig_mons-b7f6_image-U2_6b756265", false),
            ("kubernetes.io/csi/ebs.csi.aws.com^vol-U", false),
        ] {
            let node =
                Attachments { volumes_in_use: vec![entry.replace('U', UUID)], ..Attachments::default() };
            assert_eq!(
                node.lists("kube", &format!("kubernetes-dynamic-pvc-{UUID}"), 31),
                expected,
                "{entry}"
            );
        }
    }

    #[test]
    fn an_in_tree_attachment_counts_only_where_it_can_be_detached() {
        let volumes_attached = vec![Attached { name: "kubernetes.io/rbd/kube:a".into() }];
        let node = Attachments { volumes_attached, ..Attachments::default() };
        assert!(node.lists("kube", "a", 30) && !node.lists("kube", "a", 31));
    }
}
