//! Which claim an image was, and whether the user has to say so. No I/O.
//!
//! Metadata can be forged, stale or inherited. So it only ever suggests names, and the PV points at the image that was read.

use crate::images::{Dossier, uuid_in};
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::records::stable_hash;

pub const NAME_IT: &str = "to recover it, name the image, and its claim with -n and --as";

/// A copy that somebody has made by hand has its parent's metadata. A provisioner's image has a UUID in its name.
pub fn may_have_inherited(Dossier { journal, info, .. }: &Dossier, image_name: &str) -> bool {
    journal.is_none() && info.details.parent.is_some() && uuid_in(image_name).is_none()
}

/// ceph-csi goes from the handle to the image that its journal names, and would format another that is empty.
pub fn check_journal_leads_here(
    Dossier { journal, info, .. }: &Dossier,
    image_name: &str,
) -> Result<(), String> {
    match journal {
        Some(journal) if journal.image_name != image_name || journal.has_other_id(&info.id) => Err(format!(
            "{journal}, but with another image's name or id; rename it so that its name does not end in that UUID"
        )),
        _ => Ok(()),
    }
}

/// `cluster` is ceph-csi's `--clustername`, if the image has to have one.
pub fn claim_of(
    dossier @ Dossier { names, journal, .. }: &Dossier,
    image_name: &str,
    cluster: Option<&str>,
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
        (Some(claim), None) if may_have_inherited(dossier, image_name) => {
            format!("it is a clone, and may have the name {claim} from its parent")
        }
        (Some(claim), _) if names.cluster.as_deref() == cluster => return Ok(claim),
        (Some(claim), _) => {
            return Err(match &names.cluster {
                Some(its) => format!(
                    "it was claim {claim} of the cluster {its:?}; if that is this one, give --cluster-name"
                ),
                None => format!(
                    "it was claim {claim} of a cluster with no name; if that is this one, give no --cluster-name"
                ),
            });
        }
    };
    Err(format!("{why}; {NAME_IT}"))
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
        let blue = || Some("blue");
        assert_eq!(claim_of(&dossier(), "a", blue()), Ok(NamespacedName::new("shop", "data")));
        let cases: [(fn(&mut ClaimNames), _, _); 7] = [
            (|names| names.claim = None, blue(), "no claim's name"),
            (|names| names.claim = Some("../x".into()), blue(), "no claim's name"),
            (|names| names.namespace = Some("other".into()), blue(), "but ceph-csi's journal"),
            (|names| names.volume = Some("pvc-2".into()), blue(), "but ceph-csi's journal"),
            (|names| names.cluster = Some("green".into()), blue(), "of the cluster \"green\""),
            (|_| {}, None, "give --cluster-name"),
            (|names| names.cluster = None, blue(), "give no --cluster-name"),
        ];
        for (edit, cluster, part) in cases {
            let mut dossier = dossier();
            edit(&mut dossier.names);
            let why = claim_of(&dossier, "a", cluster).unwrap_err();
            assert!(why.contains(part), "{why}");
        }
    }
}
