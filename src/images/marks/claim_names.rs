//! The image metadata that says whose volume an image is. The keys are ceph-csi's, and we write the same.
//!
//! They can be forged, stale or inherited from a parent. So they may suggest a name, but never lead to an image.

use crate::images::context::JobContext;
use crate::images::errors::JobResult;

const PREFIX: &str = "csi.";
const CLAIM: &str = "csi.storage.k8s.io/pvc/name";
const NAMESPACE: &str = "csi.storage.k8s.io/pvc/namespace";
const VOLUME: &str = "csi.storage.k8s.io/pv/name";
const SNAPSHOT: &str = "csi.storage.k8s.io/volumesnapshot/name";
const SNAPSHOT_NAMESPACE: &str = "csi.storage.k8s.io/volumesnapshot/namespace";
const SNAPSHOT_CONTENT: &str = "csi.storage.k8s.io/volumesnapshotcontent/name";
const CLUSTER: &str = "csi.ceph.com/cluster/name";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClaimNames {
    pub namespace: Option<String>,
    /// For the image of a VolumeSnapshot, that one's name.
    pub claim: Option<String>,
    pub volume: Option<String>,
    /// ceph-csi's `--clustername`.
    pub cluster: Option<String>,
}

impl ClaimNames {
    pub fn new(namespace: &str, claim: &str, volume: &str) -> Self {
        Self {
            namespace: Some(namespace.into()),
            claim: Some(claim.into()),
            volume: Some(volume.into()),
            cluster: None,
        }
    }

    pub(in crate::images) fn read(context: &JobContext, id: &str) -> JobResult<Self> {
        let mut found = context.io.image_metadata(id, PREFIX)?;
        let mut take =
            |keys: &[&str]| keys.iter().find_map(|key| found.remove(*key)).filter(|name| !name.is_empty());
        Ok(Self {
            namespace: take(&[NAMESPACE, SNAPSHOT_NAMESPACE]),
            claim: take(&[CLAIM, SNAPSHOT]),
            volume: take(&[VOLUME]),
            cluster: take(&[CLUSTER]),
        })
    }

    /// Leaves alone the keys for which it has no name.
    pub(in crate::images) fn write(&self, context: &JobContext, id: &str) -> JobResult<()> {
        let named = [(NAMESPACE, &self.namespace), (CLAIM, &self.claim), (VOLUME, &self.volume)];
        let entries = Vec::from_iter(named.iter().filter_map(|(key, name)| Some((*key, name.as_deref()?))));
        Ok(context.io.set_image_metadata(id, &entries)?)
    }

    /// For a new clone, to which librbd has copied all its parent's metadata.
    pub(in crate::images) fn drop_all(context: &JobContext, id: &str) -> JobResult<()> {
        let keys = [CLAIM, NAMESPACE, VOLUME, SNAPSHOT, SNAPSHOT_NAMESPACE, SNAPSHOT_CONTENT, CLUSTER];
        for key in context.io.image_metadata(id, PREFIX)?.keys().filter(|key| keys.contains(&key.as_str())) {
            context.io.remove_image_metadata(id, key)?;
        }
        Ok(())
    }
}
