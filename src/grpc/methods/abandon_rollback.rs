use std::sync::Arc;

use crate::grpc::requests::{image, optional};
use crate::images::{AbandonRollback, Call, Images};
use crate::model::Result;
use crate::v1;

pub fn check(request: &v1::AbandonRollbackRequest) -> Result<AbandonRollback> {
    Ok(AbandonRollback {
        image: image(request.image.as_ref())?,
        expected_id: optional("expected_id", &request.expected_id)?,
    })
}

pub async fn answer(
    images: &Arc<Images>,
    call: Call,
    job: AbandonRollback,
) -> Result<v1::AbandonRollbackResponse> {
    Ok(v1::AbandonRollbackResponse { abandoned: images.run(call, job).await? })
}
