//! The volumes that a Node's status lists, and the names under which each driver lists an image.

use serde::Deserialize;

use super::volume::WITHOUT_IN_TREE;
use crate::images::uuid_in;

/// The volumes in a Node's status.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeVolumes {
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

impl NodeVolumes {
    /// Through either driver.
    pub fn lists(&self, pool: &str, image_name: &str, minor_version: u32) -> bool {
        // With no in-tree plugin, the controller cannot detach such a volume and keeps its entry for ever.
        let is_kept_up = |entry: &&String| minor_version < WITHOUT_IN_TREE || !entry.starts_with(IN_TREE);
        let attached = self.volumes_attached.iter().map(|volume| &volume.name).filter(is_kept_up);
        self.volumes_in_use.iter().chain(attached).any(|entry| names(entry, Some(pool), image_name))
    }

    /// In any pool.
    pub fn may_list(&self, image_name: &str) -> bool {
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
                NodeVolumes { volumes_in_use: vec![entry.replace('U', UUID)], ..NodeVolumes::default() };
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
        let node = NodeVolumes { volumes_attached, ..NodeVolumes::default() };
        assert!(node.lists("kube", "a", 30) && !node.lists("kube", "a", 31));
    }
}
