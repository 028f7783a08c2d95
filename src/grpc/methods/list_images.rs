use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use crate::grpc::{MAX_PAGE_SIZE, replies, requests};
use crate::images::{Call, Images, List, ListTrash, Page};
use crate::model::{Error, Result};
use crate::v1;

const DEFAULT_PAGE_SIZE: usize = 1000;

pub struct PageRequest {
    page: Page,
    is_of_trash: bool,
}

pub fn check(request: &v1::ListImagesRequest) -> Result<PageRequest> {
    let size = match usize::try_from(request.page_size) {
        Ok(0) => DEFAULT_PAGE_SIZE,
        Ok(size) => size.min(MAX_PAGE_SIZE),
        Err(_) => return Err(Error::invalid("it must not be negative").in_field("page_size")),
    };
    let after = (!request.page_token.is_empty()).then(|| {
        let position = BASE64_URL_SAFE_NO_PAD
            .decode(&request.page_token)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        position.ok_or_else(|| {
            Error::invalid("it is not a next_page_token of this service").in_field("page_token")
        })
    });
    let page =
        Page { pool: requests::pool(&request.pool, &request.namespace)?, after: after.transpose()?, size };
    Ok(PageRequest { page, is_of_trash: request.trash })
}

pub async fn answer(
    images: &Arc<Images>,
    call: Call,
    PageRequest { page, is_of_trash }: PageRequest,
) -> Result<v1::ListImagesResponse> {
    let mut reply = v1::ListImagesResponse::default();
    let next = if is_of_trash {
        let listing = images.run(call, ListTrash(page)).await?;
        reply.trash_entries = listing.items.into_iter().map(replies::trash_entry).collect();
        listing.next
    } else {
        let listing = images.run(call, List(page)).await?;
        reply.images = listing.items.into_iter().map(|(name, id)| v1::ListedImage { name, id }).collect();
        listing.next
    };
    let token = |position| BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(position).to_string());
    Ok(v1::ListImagesResponse { next_page_token: next.map(token).unwrap_or_default(), ..reply })
}
