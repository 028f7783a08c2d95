use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use tonic::{Request, Response, Status};

use super::gate::Caller;
use super::status::to_status;
use super::{replies, requests};
use crate::images::{Call, Guard, Images, List, ListTrash};
use crate::model::Result;
use crate::telemetry::Metrics;
use crate::v1::{self, image_service_server::ImageService};

type Reply<T> = Result<Response<T>, Status>;

pub struct Service {
    pub images: Arc<Images>,
    pub metrics: Arc<Metrics>,
    /// Protects the images of bound volumes.
    pub guard: Option<Arc<dyn Guard>>,
}

impl Service {
    /// Consumes the request, so that a call that waits holds only checked, bounded values.
    fn accept<M, J>(
        &self,
        request: Request<M>,
        cluster: fn(&M) -> Option<&v1::Cluster>,
        job: fn(&M) -> Result<J>,
    ) -> Result<(Call, J), Status> {
        let checked =
            job(request.get_ref()).and_then(|job| Ok((requests::target(cluster(request.get_ref()))?, job)));
        let (target, job) =
            checked.inspect_err(|error| self.metrics.rejected(error.reason)).map_err(to_status)?;
        let caller = request.extensions().get::<Arc<Caller>>().map(|caller| caller.description.clone());
        let timeout =
            request.metadata().get("grpc-timeout").and_then(|value| parse_timeout(value.to_str().ok()?));
        // Answering a little early lets the caller read why, instead of its own bare time-out.
        let timeout = timeout.map(|timeout| timeout - (timeout / 10).min(Duration::from_millis(200)));
        Ok((Call { caller: caller.unwrap_or_default(), target, timeout, guard: None }, job))
    }
}

#[tonic::async_trait]
impl ImageService for Service {
    async fn create_image(&self, request: Request<v1::CreateImageRequest>) -> Reply<v1::CreateImageResponse> {
        let (call, job) = self.accept(request, |request| request.cluster.as_ref(), requests::create)?;
        let name = job.image.clone();
        let created = self.images.run(call, job).await.map_err(to_status)?;
        Ok(v1::CreateImageResponse {
            image: Some(replies::image(&name, created.info)),
            created: created.is_new,
        }
        .into())
    }

    async fn get_image(&self, request: Request<v1::GetImageRequest>) -> Reply<v1::GetImageResponse> {
        let (call, job) = self.accept(request, |request| request.cluster.as_ref(), requests::get)?;
        let name = job.0.clone();
        let info = self.images.run(call, job).await.map_err(to_status)?;
        Ok(v1::GetImageResponse { image: Some(replies::image(&name, info)) }.into())
    }

    async fn resize_image(&self, request: Request<v1::ResizeImageRequest>) -> Reply<v1::ResizeImageResponse> {
        let guard = self.guard.clone().filter(|_| !request.get_ref().allow_bound);
        let (call, job) = self.accept(request, |request| request.cluster.as_ref(), requests::resize)?;
        let call = Call { guard, ..call };
        let name = job.image.clone();
        let resized = self.images.run(call, job).await.map_err(to_status)?;
        let previous_size_bytes = replies::int64(resized.previous_size);
        Ok(v1::ResizeImageResponse { image: Some(replies::image(&name, resized.info)), previous_size_bytes }
            .into())
    }

    async fn delete_image(&self, request: Request<v1::DeleteImageRequest>) -> Reply<v1::DeleteImageResponse> {
        let guard = self.guard.clone().filter(|_| !request.get_ref().allow_bound);
        let (call, job) = self.accept(request, |request| request.cluster.as_ref(), requests::delete)?;
        let call = Call { guard, ..call };
        Ok(replies::deleted(self.images.delete(call, job).await.map_err(to_status)?).into())
    }

    async fn restore_image(
        &self,
        request: Request<v1::RestoreImageRequest>,
    ) -> Reply<v1::RestoreImageResponse> {
        let (call, job) = self.accept(request, |request| request.cluster.as_ref(), requests::restore)?;
        let name = job.image.clone();
        let restored = self.images.run(call, job).await.map_err(to_status)?;
        Ok(v1::RestoreImageResponse {
            image: Some(replies::image(&name, restored.info)),
            restored: restored.was_in_trash,
        }
        .into())
    }

    async fn list_images(&self, request: Request<v1::ListImagesRequest>) -> Reply<v1::ListImagesResponse> {
        let caller = request.extensions().get::<Arc<Caller>>().cloned();
        let wants_trash = request.get_ref().trash;
        let (call, page) = self.accept(request, |request| request.cluster.as_ref(), requests::page)?;
        let mut reply = v1::ListImagesResponse::default();
        let next = if wants_trash {
            let listing = self.images.run(call, ListTrash(page)).await.map_err(to_status)?;
            reply.trash_entries = listing.items.into_iter().map(replies::trash_entry).collect();
            listing.next
        } else {
            let listing = self.images.run(call, List(page)).await.map_err(to_status)?;
            reply.images = listing.items.into_iter().map(|(name, id)| v1::ListedImage { name, id }).collect();
            listing.next
        };
        reply.next_page_token = requests::page_token(next);
        let mut reply = Response::new(reply);
        if let Some(caller) = caller {
            let reservation = caller.unread.reserve(reply.get_ref().encoded_len());
            let reservation = reservation.inspect_err(|error| self.metrics.rejected(error.reason));
            reply.extensions_mut().insert(reservation.map_err(to_status)?);
        }
        Ok(reply)
    }

    async fn get_default_pool(
        &self,
        request: Request<v1::GetDefaultPoolRequest>,
    ) -> Reply<v1::GetDefaultPoolResponse> {
        let (call, ()) = self.accept(request, |request| request.cluster.as_ref(), |_| Ok(()))?;
        Ok(v1::GetDefaultPoolResponse { pool: self.images.default_pool(call).await.map_err(to_status)? }
            .into())
    }
}

/// The `grpc-timeout` header: up to eight digits and a unit.
fn parse_timeout(header: &str) -> Option<Duration> {
    let (digits, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}
