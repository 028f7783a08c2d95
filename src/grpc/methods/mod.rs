//! The methods, one to a file. Each has a `check`, from its request to checked values, and an `answer`.

mod abandon_rollback;
mod clone_image;
mod create_image;
mod create_snapshot;
mod delete_image;
mod delete_snapshot;
mod get_default_pool;
mod get_image;
mod get_image_usage;
mod get_pool_usage;
mod list_images;
mod list_snapshots;
mod purge_trash;
mod resize_image;
mod restore_image;
mod rollback_image;

use tonic::{Request, Response};

use super::replies::int64;
use super::service::Service;
use crate::v1::image_service_server::ImageService;
use crate::v1::*;

macro_rules! serve {
    ($($method:ident($request:ty) -> $reply:ty;)*) => {
        #[tonic::async_trait]
        impl ImageService for Service {
            $(async fn $method(&self, request: Request<$request>) -> tonic::Result<Response<$reply>> {
                let answer = |call, checked| $method::answer(&self.images, call, checked);
                self.serve(request, |request| request.cluster.as_ref(), $method::check, answer).await
            })*

            // These two need no cluster.
                async fn get_api_revision(
                    &self,
                    _: Request<GetApiRevisionRequest>,
                ) -> tonic::Result<Response<GetApiRevisionResponse>> {
                    Ok(GetApiRevisionResponse { revision: crate::client::API_REVISION }.into())
                }
            async fn get_progress(
                &self,
                request: Request<GetProgressRequest>,
            ) -> tonic::Result<Response<GetProgressResponse>> {
                let progress = self.progress.get(request.get_ref().id.as_bytes());
                let (done, total) = progress.map_or((0, 0), |progress| progress.get());
                Ok(GetProgressResponse { done: int64(done), total: int64(total) }.into())
            }
        }
    };
}

serve! {
    create_image(CreateImageRequest) -> CreateImageResponse;
    get_image(GetImageRequest) -> GetImageResponse;
    resize_image(ResizeImageRequest) -> ResizeImageResponse;
    delete_image(DeleteImageRequest) -> DeleteImageResponse;
    restore_image(RestoreImageRequest) -> RestoreImageResponse;
    list_images(ListImagesRequest) -> ListImagesResponse;
    get_default_pool(GetDefaultPoolRequest) -> GetDefaultPoolResponse;
    create_snapshot(CreateSnapshotRequest) -> CreateSnapshotResponse;
    list_snapshots(ListSnapshotsRequest) -> ListSnapshotsResponse;
    delete_snapshot(DeleteSnapshotRequest) -> DeleteSnapshotResponse;
    rollback_image(RollbackImageRequest) -> RollbackImageResponse;
    abandon_rollback(AbandonRollbackRequest) -> AbandonRollbackResponse;
    clone_image(CloneImageRequest) -> CloneImageResponse;
    get_image_usage(GetImageUsageRequest) -> GetImageUsageResponse;
    get_pool_usage(GetPoolUsageRequest) -> GetPoolUsageResponse;
    purge_trash(PurgeTrashRequest) -> PurgeTrashResponse;
}
