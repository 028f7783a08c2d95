//! Reads and edits the claims of a growth.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, Precondition, Selection, Stored};
use crate::kubernetes::objects::{Claim, split_ordinal};
use crate::kubernetes::records::ClaimGrowth;
use crate::model::size::as_written;

pub fn request_patch(bytes: u64) -> Value {
    json!({"spec": {"resources": {"requests": {"storage": as_written(bytes)}}}})
}

/// Those that are not being deleted, in order of name.
pub async fn list_claims(
    context: &Context,
    selection: &Selection,
) -> Result<Vec<Arc<Stored<Claim>>>, ApiError> {
    let mut claims = context.reader.collect_if::<Claim>(selection, |claim| !claim.is_deleting).await?;
    claims.sort_by(|a, b| split_ordinal(&a.name.0).cmp(&split_ordinal(&b.name.0)));
    Ok(claims)
}

/// `None` if it is gone, even if another claim has its name.
pub async fn find_claim(
    context: &Context,
    growth: &ClaimGrowth,
) -> Result<Option<Arc<Stored<Claim>>>, ApiError> {
    Ok(context.reader.get::<Claim>(&growth.claim).await?.filter(|claim| claim.uid == growth.uid))
}

pub async fn enlarge(context: &Context, growth: &ClaimGrowth) -> Result<(), ApiError> {
    if let Some(claim) = find_claim(context, growth).await?.filter(|claim| claim.request < growth.to) {
        context.writer.patch(&claim, Precondition::Unchanged, request_patch(growth.to)).await?;
    }
    Ok(())
}
