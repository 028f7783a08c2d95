use std::sync::Arc;

use crate::grpc::requests::{optional, snapshot};
use crate::images::{Call, DeleteSnapshot, Images};
use crate::model::Result;
use crate::v1;

pub fn check(request: &v1::DeleteSnapshotRequest) -> Result<DeleteSnapshot> {
    let target = snapshot(request.snapshot.as_ref(), &request.expected_id, request.expected_snapshot_id)?;
    Ok(DeleteSnapshot {
        target,
        allow_missing: request.allow_missing,
        force: request.force,
        trash_id: optional("trash_id", &request.trash_id)?,
        is_rehearsal: false,
    })
}

pub async fn answer(
    images: &Arc<Images>,
    call: Call,
    job: DeleteSnapshot,
) -> Result<v1::DeleteSnapshotResponse> {
    Ok(v1::DeleteSnapshotResponse { deleted: images.run(call, job).await? })
}
