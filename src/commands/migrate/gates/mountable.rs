//! Whether ceph-csi could map and stage an image. The in-tree plugin is more forgiving. No I/O.

use crate::kubernetes::objects::{CsiSource, Node};
use crate::model::Features;

/// ceph-csi asks each file system whether it needs a resize, and can ask only these.
const FILE_SYSTEMS: [&str; 4] = ["ext3", "ext4", "xfs", "btrfs"];
/// The first Linux that maps an image with the feature. None maps one with a feature that is not here.
const KERNELS: [(&str, (u32, u32)); 8] = [
    ("layering", (3, 8)),
    ("exclusive-lock", (4, 9)),
    ("data-pool", (4, 11)),
    ("operations", (4, 16)),
    ("striping", (4, 17)),
    ("deep-flatten", (5, 1)),
    ("object-map", (5, 3)),
    ("fast-diff", (5, 3)),
];

pub fn file_system_objection(name: &str) -> Option<String> {
    let known = FILE_SYSTEMS.join(", ");
    (!FILE_SYSTEMS.contains(&name)).then(|| format!("its fsType is {name}, and ceph-csi mounts only {known}"))
}

/// `source` is the new PV's, and `nodes` are those that may have to mount it.
pub fn objection(source: &CsiSource, features: Features, nodes: &[&Node]) -> Option<String> {
    let attribute = |name: &str| source.attribute(name);
    let kernel_objection = kernel_objection(features, nodes);
    // ceph-csi checks a static volume's features against the mounter before it tries any other.
    let is_checked_early = attribute("staticVolume") == "true" && features.contains(Features::JOURNALING);
    let may_fall_back = ["true", "t", "1"].contains(&&*attribute("tryOtherMounters").to_lowercase());
    let uses_nbd =
        attribute("mounter") == "rbd-nbd" || may_fall_back && kernel_objection.is_some() && !is_checked_early;
    let locking = map_options(attribute("mapOptions"), if uses_nbd { "nbd" } else { "krbd" })
        .find(|option| ["exclusive", "lock_on_read"].contains(option))
        .filter(|_| !features.contains(Features::EXCLUSIVE_LOCK))
        .map(|option| format!("--csi-class has the map option {option}, and the image lacks exclusive-lock"));
    kernel_objection
        .filter(|_| !uses_nbd)
        .or(locking)
        .or_else(|| file_system_objection(source.mount.fs_type.as_ref()?))
}

/// They are written `a,b` for the kernel, or `krbd:a,b;nbd:c`.
fn map_options<'a>(text: &'a str, mounter: &str) -> impl Iterator<Item = &'a str> {
    let mut lists = text
        .split(';')
        .filter(|list| !list.is_empty())
        .map(|list| list.split_once(':').unwrap_or(("krbd", list)));
    let chosen = lists.rfind(|(name, _)| name.trim().eq_ignore_ascii_case(mounter));
    chosen.into_iter().flat_map(|(_, options)| options.split(',').map(str::trim))
}

fn kernel_objection(features: Features, nodes: &[&Node]) -> Option<String> {
    features.names().into_iter().find_map(|feature| {
        let Some((_, needed)) = KERNELS.iter().find(|(name, _)| *name == feature) else {
            return Some(format!("the image has the feature {feature}, which no kernel maps"));
        };
        let node = nodes
            .iter()
            .find(|node| driver_version(&node.kernel).is_some_and(|version| version < *needed))?;
        Some(format!(
            "the image has the feature {feature}, which Linux {} on node {} lacks",
            node.kernel, node.name
        ))
    })
}

/// Red Hat keeps a kernel's number while it brings the RBD driver up to date.
fn driver_version(kernel: &str) -> Option<(u32, u32)> {
    let backports = [(".el7", (4, 17)), (".el8", (5, 3))];
    let backported = backports.iter().find(|(mark, _)| kernel.contains(mark)).map(|(_, version)| *version);
    let mut numbers = kernel.split(['.', '-']).map(|number| number.parse().ok());
    backported.max(numbers.next()?.zip(numbers.next()?))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn csi_source(mut fields: Value) -> CsiSource {
        fields["driver"] = "d".into();
        fields["volumeHandle"] = "h".into();
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn only_what_ceph_csi_would_fail_on_is_refused() {
        const JOURNAL: &str = "exclusive-lock,journaling";
        for (features, attributes, kernel, expected) in [
            ("layering", json!({}), "3.10.0", ""),
            ("layering", json!({"mapOptions": "lock_on_read,queue_depth=1024"}), "", "lock_on_read"),
            (
                "layering",
                json!({"mapOptions": "nbd:try-netlink; KRBD: notrim, exclusive"}),
                "",
                "option exclusive",
            ),
            ("layering", json!({"mapOptions": "nbd:exclusive"}), "", ""),
            (
                "layering",
                json!({"mapOptions": "nbd:exclusive", "mounter": "rbd-nbd"}),
                "",
                "option exclusive",
            ),
            ("exclusive-lock", json!({"mapOptions": "lock_on_read"}), "", ""),
            (JOURNAL, json!({}), "6.1.0-25-amd64", "no kernel maps"),
            (JOURNAL, json!({"mounter": "rbd-nbd"}), "", ""),
            (JOURNAL, json!({"tryOtherMounters": "True"}), "", ""),
            (JOURNAL, json!({"tryOtherMounters": "true", "staticVolume": "true"}), "", "no kernel maps"),
            ("deep-flatten", json!({}), "4.19.0-27-amd64", "Linux 4.19.0-27-amd64 on node a"),
            ("deep-flatten", json!({}), "5.10.0", ""),
            ("deep-flatten", json!({}), "4.18.0-553.el8_10.x86_64", ""),
            ("deep-flatten", json!({}), "3.10.0-1160.el7.x86_64", "lacks"),
            ("deep-flatten", json!({}), "5.4.275-1.el7.elrepo.x86_64", ""),
            ("deep-flatten", json!({}), "unknown", ""),
        ] {
            let node = Node { name: "a".into(), kernel: kernel.into(), ..Node::default() };
            let source = csi_source(json!({"volumeAttributes": attributes, "fsType": "xfs"}));
            let found =
                objection(&source, Features::from_names([features]).unwrap(), &[&node]).unwrap_or_default();
            assert!(
                found.contains(expected) && found.is_empty() == expected.is_empty(),
                "{source:?} {kernel}: {found}"
            );
        }
        assert_eq!(objection(&csi_source(json!({})), Features::LAYERING, &[]), None);
        assert!(
            objection(&csi_source(json!({"fsType": "ext2"})), Features::LAYERING, &[])
                .unwrap()
                .contains("ext2")
        );
    }
}
