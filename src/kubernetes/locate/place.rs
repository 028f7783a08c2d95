//! The one rule for shared images: two volumes with the same image name have the same image, unless
//! their pools, RADOS namespaces or fsids are known to differ. Monitors prove nothing, since one cluster
//! has many addresses.

use crate::images::ImageIdentity;
use crate::model::Namespace;

/// Where an image is, as far as that is known.
#[derive(Debug, Default)]
pub struct Place {
    pub fsid: Option<String>,
    pub pool: Option<String>,
    pub pool_id: Option<i64>,
    pub namespace: Option<Option<Namespace>>,
}

impl Place {
    pub fn of(image: ImageIdentity) -> Self {
        Self {
            fsid: image.fsid.map(String::from),
            pool: Some(image.pool.name.to_string()),
            pool_id: image.pool_id,
            namespace: Some(image.pool.namespace.clone()),
        }
    }

    pub fn differs_from(&self, other: &Self) -> bool {
        fn differ<T: PartialEq>(ours: &Option<T>, theirs: &Option<T>) -> bool {
            ours.is_some() && theirs.is_some() && ours != theirs
        }
        differ(&self.fsid, &other.fsid)
            || differ(&self.pool, &other.pool)
            || differ(&self.pool_id, &other.pool_id)
            || differ(&self.namespace, &other.namespace)
    }

    /// A cluster is known only once it has been asked for the pool.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.fsid.is_some() && other.fsid.is_some() && !self.differs_from(other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `FSID POOL POOL-ID NAMESPACE`, with `?` for unknown and `-` for the default namespace.
    fn place(text: &str) -> Place {
        let mut parts = text.split(' ').map(|part| (part != "?").then(|| part.to_owned()));
        let [fsid, pool, pool_id, namespace] = [(); 4].map(|()| parts.next().unwrap());
        let namespace = namespace.map(|name| (name != "-").then(|| name.parse().unwrap()));
        Place { fsid, pool, pool_id: pool_id.map(|id| id.parse().unwrap()), namespace }
    }

    #[test]
    fn only_what_is_known_on_both_sides_tells_two_images_apart() {
        for (theirs, differs, is_same) in [
            ("f kube 1 -", false, true),
            ("f ? 1 -", false, true),
            ("? ? ? ?", false, false),
            ("? kube ? -", false, false),
            ("g kube 1 -", true, false),
            ("? data ? ?", true, false),
            ("? ? 2 -", true, false),
            ("? kube ? team", true, false),
        ] {
            let ours = place("f kube 1 -");
            assert_eq!(ours.differs_from(&place(theirs)), differs, "{theirs}");
            assert_eq!(ours.is_same_as(&place(theirs)), is_same, "{theirs}");
            assert!(!place("? ? ? ?").differs_from(&place(theirs)));
        }
    }
}
