use std::sync::Arc;

use crate::images::{Call, Images};
use crate::model::Result;
use crate::v1;

pub fn check(_: &v1::GetDefaultPoolRequest) -> Result<()> {
    Ok(())
}

pub async fn answer(images: &Arc<Images>, call: Call, (): ()) -> Result<v1::GetDefaultPoolResponse> {
    Ok(v1::GetDefaultPoolResponse { pool: images.default_pool(call).await? })
}
