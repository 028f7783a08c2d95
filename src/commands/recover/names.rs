//! Which claim an image was, and whether the user has to say so. No I/O.
//!
//! Metadata can be forged, stale or inherited. So it only ever suggests names, and the PV points at the image that was read.

use crate::images::Dossier;
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::records::stable_hash;

pub const NAME_IT: &str = "to recover it, name the image, and its claim with -n and --as";

pub fn claim_of(
    Dossier { names, journal, info, .. }: &Dossier,
    cluster: &ClusterName,
) -> Result<NamespacedName, String> {
    let claim = names
        .namespace
        .as_ref()
        .zip(names.claim.as_ref())
        .map(|(namespace, name)| NamespacedName::new(namespace, name));
    let differs = |of_journal: Option<&String>, of_image: &Option<String>| {
        of_journal.zip(of_image.as_ref()).is_some_and(|(a, b)| a != b)
    };
    let why = match (claim.filter(NamespacedName::is_valid), journal) {
        (None, Some(journal)) => format!("it has no claim's name, and {journal}"),
        (None, None) => "it has no claim's name".into(),
        (Some(claim), Some(journal))
            if differs(journal.owner.as_ref(), &names.namespace)
                || differs(Some(&journal.volume), &names.volume) =>
        {
            format!("its metadata says claim {claim}, but {journal}")
        }
        (Some(claim), None) if info.details.parent.is_some() => {
            format!("it is a clone, and may have the name {claim} from its parent")
        }
        (Some(claim), _) => match (cluster, &names.cluster) {
            (ClusterName::Given(ours), Some(its)) if ours != its => {
                format!("it was claim {claim} of the cluster {its:?}")
            }
            (ClusterName::Several, Some(its)) => {
                return Err(format!(
                    "it was claim {claim} of the cluster {its:?}, and others have other names; choose with --cluster-name"
                ));
            }
            _ => return Ok(claim),
        },
    };
    Err(format!("{why}; {NAME_IT}"))
}

/// The `--clustername` that this cluster's images have.
pub enum ClusterName {
    Given(String),
    /// The images do not agree on one.
    Several,
    AtMostOne,
}

/// The old name where there is one, since ceph-csi's journal and a claim from a backup both have it.
pub fn volume_name(
    Dossier { names, journal, info, .. }: &Dossier,
    is_named_by_user: bool,
    image_name: &str,
) -> String {
    let of_metadata = names.volume.as_ref().filter(|_| !is_named_by_user);
    let old = journal.as_ref().map(|journal| &journal.volume).or(of_metadata);
    let fresh = || format!("recovered-{}", stable_hash(&format!("{}/{image_name}", info.id)));
    old.filter(|name| NamespacedName::new("a", name).is_valid()).cloned().unwrap_or_else(fresh)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::images::{ClaimNames, JournalUser};
    use crate::model::{Details, Features, ImageInfo, Layout};

    fn dossier() -> Dossier {
        let layout =
            Layout { size: 1, format: 2, features: Features::LAYERING, object_size: 1, data_pool: None };
        Dossier {
            info: ImageInfo { id: "1".into(), layout, details: Details::default() },
            clones: Vec::new(),
            own_snapshots: Vec::new(),
            journal: Some(JournalUser {
                volume: "pvc-1".into(),
                owner: Some("shop".into()),
                ..JournalUser::default()
            }),
            names: ClaimNames { cluster: Some("blue".into()), ..ClaimNames::new("shop", "data", "pvc-1") },
            is_encrypted: false,
            wanted_by: None,
            file_system: None,
        }
    }

    #[test]
    fn a_name_is_taken_only_if_nothing_speaks_against_it() {
        let blue = || ClusterName::Given("blue".into());
        assert_eq!(claim_of(&dossier(), &blue()), Ok(NamespacedName::new("shop", "data")));
        let cases: [(fn(&mut ClaimNames), _, _); 6] = [
            (|names| names.claim = None, blue(), "no claim's name"),
            (|names| names.claim = Some("../x".into()), blue(), "no claim's name"),
            (|names| names.namespace = Some("other".into()), blue(), "but ceph-csi's journal"),
            (|names| names.volume = Some("pvc-2".into()), blue(), "but ceph-csi's journal"),
            (|names| names.cluster = Some("green".into()), blue(), "of the cluster \"green\""),
            (|_| {}, ClusterName::Several, "--cluster-name"),
        ];
        for (edit, cluster, part) in cases {
            let mut dossier = dossier();
            edit(&mut dossier.names);
            let why = claim_of(&dossier, &cluster).unwrap_err();
            assert!(why.contains(part), "{why}");
        }
    }
}
