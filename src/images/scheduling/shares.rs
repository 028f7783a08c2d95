//! Keeps one cluster from taking all calls or all connections, however many users and names it has.

use crate::images::MAX_CALLS_PER_CLUSTER;
use crate::model::{Error, Monitors, Reason, Result};

/// What is known of the cluster behind one connection.
pub struct KnownCluster<'a> {
    /// `None` for the server's own.
    pub monitors: Option<&'a Monitors>,
    /// Known once a connection has opened.
    pub fsid: Option<String>,
}

impl KnownCluster<'_> {
    pub fn is_same_as(&self, other: &KnownCluster) -> bool {
        if let (Some(ours), Some(theirs)) = (&self.fsid, &other.fsid) {
            return ours == theirs;
        }
        match (self.monitors, other.monitors) {
            (Some(ours), Some(theirs)) => ours.overlaps(theirs),
            (ours, theirs) => ours == theirs,
        }
    }
}

/// Whether a cluster may have one more call, given those on its connection and on each of its others.
pub fn check(calls_here: usize, calls_on_others: &[usize], max_connections: usize) -> Result<()> {
    let overloaded = |message: String| Err(Error::new(Reason::Overloaded, message));
    if calls_here + calls_on_others.iter().sum::<usize>() >= MAX_CALLS_PER_CLUSTER {
        return overloaded(format!(
            "{MAX_CALLS_PER_CLUSTER} calls are already waiting for this cluster; try again later"
        ));
    }
    let share = max_connections - max_connections / 4;
    if calls_here == 0 && calls_on_others.iter().filter(|&&calls| calls > 0).count() >= share {
        return overloaded(format!(
            "calls to this cluster are using its {share} of the {max_connections} Ceph connections; try \
             again, or raise --max-connections"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fsid_decides_and_until_then_a_shared_monitor() {
        for (ours, theirs, is_same) in [
            ((Some("a,b"), None), (Some("b,c"), Some("1")), true),
            ((Some("a"), None), (Some("b"), None), false),
            ((Some("a"), Some("1")), (Some("b"), Some("1")), true),
            ((Some("a"), Some("1")), (Some("a"), Some("2")), false),
            ((None, Some("1")), (Some("a"), Some("1")), true),
            ((None, None), (Some("a"), None), false),
            ((None, None), (None, None), true),
        ] {
            let lists =
                [ours, theirs].map(|(list, _)| list.map(|list: &str| list.parse::<Monitors>().unwrap()));
            let cluster = |index: usize, fsid: Option<&str>| KnownCluster {
                monitors: lists[index].as_ref(),
                fsid: fsid.map(String::from),
            };
            assert_eq!(cluster(0, ours.1).is_same_as(&cluster(1, theirs.1)), is_same, "{ours:?} {theirs:?}");
        }
    }

    #[test]
    fn a_cluster_has_a_third_of_the_calls_and_three_quarters_of_the_connections() {
        for (here, others, max_connections, is_admitted) in [
            (11, &[500][..], 4, true),
            (12, &[500], 4, false),
            (0, &[1, 1, 0], 4, true),
            (0, &[1, 1, 1], 4, false),
            (1, &[1, 1, 1], 4, true),
            (0, &[], 1, true),
        ] {
            assert_eq!(check(here, others, max_connections).is_ok(), is_admitted, "{here} {others:?}");
        }
    }
}
