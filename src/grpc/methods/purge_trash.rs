use std::sync::Arc;

use crate::grpc::replies;
use crate::grpc::requests::{self, AllowBound};
use crate::images::{Call, Images, Purged};
use crate::model::{Error, ImageId, Pool, Reason, Result};
use crate::v1;

pub struct Purge {
    pool: Pool,
    id: Option<ImageId>,
    allow_missing: bool,
    allow_bound: AllowBound,
}

pub fn check(request: &v1::PurgeTrashRequest) -> Result<Purge> {
    if request.allow_bound && request.id.is_empty() {
        return Err(Error::invalid("it needs an id").in_field("allow_bound"));
    }
    Ok(Purge {
        pool: requests::pool(&request.pool, &request.namespace)?,
        id: requests::optional("id", &request.id)?,
        allow_missing: request.allow_missing,
        allow_bound: AllowBound(request.allow_bound),
    })
}

pub async fn answer(
    images: &Arc<Images>,
    call: Call,
    Purge { pool, id, allow_missing, allow_bound }: Purge,
) -> Result<v1::PurgeTrashResponse> {
    let Purged { removed, kept } = match id {
        None => images.purge_expired(call, &pool).await?,
        Some(id) => match images.purge_entry(allow_bound.apply_to(call), &pool, &id).await? {
            None if !allow_missing => {
                let message =
                    format!("{pool}: the trash has no entry with id {id}; see `rbd-sidecar list --trash`");
                return Err(Error::new(Reason::ImageNotFound, message)
                    .with("pool", &pool.name)
                    .with("id", id));
            }
            entry => Purged { removed: Vec::from_iter(entry), kept: Vec::new() },
        },
    };
    let kept = kept.into_iter().map(|kept| v1::KeptEntry {
        name: kept.name,
        id: kept.id,
        reason: kept.error.reason.to_string(),
        message: kept.error.message,
    });
    Ok(v1::PurgeTrashResponse {
        purged: removed.into_iter().map(replies::trash_entry).collect(),
        kept: kept.collect(),
    })
}
