//! The names by which ceph-csi knows a cluster, and a volume or a snapshot that it has made.

/// A clusterID means something only to one driver, since each has its own ConfigMap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterId<'a> {
    pub driver: &'a str,
    pub id: &'a str,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CsiHandle {
    pub cluster_id: String,
    pub pool_id: i64,
    pub uuid: String,
}

impl std::fmt::Display for CsiHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { cluster_id, pool_id, uuid } = self;
        write!(f, "0001-{:04x}-{cluster_id}-{pool_id:016x}-{uuid}", cluster_id.len())
    }
}

impl CsiHandle {
    /// `0001-`, the clusterID's length, the clusterID, the pool's id and a UUID, with dashes between them.
    pub fn parse(handle: &str) -> Option<Self> {
        let (_length, rest) = handle.strip_prefix("0001-")?.split_once('-')?;
        let (rest, uuid) = rest.split_at_checked(rest.len().checked_sub(36)?)?;
        let (cluster_id, pool_id) = rest.strip_suffix('-')?.rsplit_once('-')?;
        Some(Self {
            cluster_id: cluster_id.into(),
            pool_id: i64::from_str_radix(pool_id, 16).ok()?,
            uuid: uuid.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_id_may_have_dashes_and_no_other_text_is_a_handle() {
        let uuid = "0b1c2d3e-0000-4000-8000-000000000001";
        let handle = format!("0001-0009-rook-ceph-000000000000001a-{uuid}");
        assert_eq!(
            CsiHandle::parse(&handle),
            Some(CsiHandle { cluster_id: "rook-ceph".into(), pool_id: 26, uuid: uuid.into() })
        );
        for other in [
            "",
            "data",
            "0001-x",
            uuid,
            &format!("0001-0001-a-pool-{uuid}"),
            &format!("0001-1-{}a", "é".repeat(30)),
        ] {
            assert_eq!(CsiHandle::parse(other), None, "{other}");
        }
    }
}
