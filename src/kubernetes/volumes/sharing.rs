//! The one rule for shared images: two volumes with the same image name have the same image, unless
//! their pools, RADOS namespaces or fsids are known to differ. Monitors prove nothing, since one cluster
//! has many addresses.

use std::fmt;
use std::sync::Arc;

use super::{Locator, Store, Volume};
use crate::kubernetes::api::{Stored, Unreadable};
use crate::model::{Namespace, Pool};

/// The volumes that have one image name, in any pool or cluster.
#[derive(Clone, Default)]
pub struct Namesakes {
    pub volumes: Vec<Arc<Stored<Volume>>>,
    /// Any of these may have it too.
    pub unreadable: Vec<Unreadable>,
}

/// Where an image is, as far as that is known.
#[derive(Debug, Default)]
pub(super) struct Place {
    pub fsid: Option<String>,
    pub pool: Option<String>,
    pub namespace: Option<Option<Namespace>>,
}

impl Place {
    pub fn differs_from(&self, other: &Self) -> bool {
        fn differ<T: PartialEq>(ours: &Option<T>, theirs: &Option<T>) -> bool {
            ours.is_some() && theirs.is_some() && ours != theirs
        }
        differ(&self.fsid, &other.fsid)
            || differ(&self.pool, &other.pool)
            || differ(&self.namespace, &other.namespace)
    }
}

/// A volume that has, or may have, a given image.
#[derive(Debug, Clone, PartialEq)]
pub struct Sharer {
    pub volume: Box<Volume>,
    /// False if its cluster or ours could not be asked.
    pub is_certain: bool,
}

impl fmt::Display for Sharer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.is_certain { "points" } else { "cannot be shown not to point" };
        write!(f, "{} {verb} at the same image", self.volume.subject())
    }
}

/// Those of the `namesakes` whose image is the one in this pool of this cluster.
pub async fn sharers(
    locator: &Locator,
    store: &Store,
    (fsid, pool): (Option<&str>, &Pool),
    namesakes: &[Arc<Stored<Volume>>],
) -> Vec<Sharer> {
    let ours = Place {
        fsid: fsid.map(String::from),
        pool: Some(pool.name.to_string()),
        namespace: Some(pool.namespace.clone()),
    };
    let mut sharers = Vec::new();
    for volume in namesakes {
        let theirs = locator.place(volume, store.class(&volume.class).as_ref(), &ours).await;
        if !theirs.differs_from(&ours) {
            let is_certain =
                ours.fsid.is_some() && theirs.fsid.is_some() && volume.pool == pool.name.as_str();
            sharers.push(Sharer { volume: volume.record.clone().into(), is_certain });
        }
    }
    sharers.sort_by(|a, b| a.volume.name.cmp(&b.volume.name));
    sharers
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `FSID POOL NAMESPACE`, with `?` for unknown and `-` for the default namespace.
    fn place(text: &str) -> Place {
        let mut parts = text.split(' ').map(|part| (part != "?").then(|| part.to_owned()));
        let (fsid, pool, namespace) = (parts.next().unwrap(), parts.next().unwrap(), parts.next().unwrap());
        Place { fsid, pool, namespace: namespace.map(|name| (name != "-").then(|| name.parse().unwrap())) }
    }

    #[test]
    fn only_what_is_known_on_both_sides_tells_two_images_apart() {
        for (theirs, differs) in [
            ("f kube -", false),
            ("? ? ?", false),
            ("? kube -", false),
            ("g kube -", true),
            ("? data ?", true),
            ("? kube team", true),
        ] {
            assert_eq!(place("f kube -").differs_from(&place(theirs)), differs, "{theirs}");
            assert!(!place("? ? ?").differs_from(&place(theirs)));
        }
    }
}
