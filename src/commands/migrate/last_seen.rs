use std::sync::Arc;

use crate::kubernetes::api::Stored;
use crate::kubernetes::objects::{Claim, VolumeManifest};

/// What the gates or the last step have just shown, so that the next observation need not ask for it. The API server's
/// rate limit is what a large move waits for. Every write names the version that it was decided on, so none lands if
/// this is stale.
#[derive(Default)]
pub struct LastSeen {
    /// `Some(None)` if it has gone.
    pub volume: Option<Option<Arc<Stored<VolumeManifest>>>>,
    pub claim: Option<Arc<Stored<Claim>>>,
}
