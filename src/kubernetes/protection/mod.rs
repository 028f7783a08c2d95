//! `--protect-bound`: keeps gRPC callers from deleting or shrinking the image of a bound volume.

use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::future::BoxFuture;

use super::Context;
use super::volumes::{Namesakes, Sharer, sharers};
use crate::images::Guard;
use crate::model::{Error, ImageRef, Reason, Result};

/// The server takes calls before it has a kubeconfig, so the context comes later.
#[derive(Default)]
pub struct BoundGuard(OnceLock<Arc<Context>>);

impl BoundGuard {
    pub fn connect(&self, context: Arc<Context>) {
        self.0.get_or_init(|| context);
    }

    async fn check(&self, fsid: &str, image: &ImageRef) -> Result<()> {
        let context =
            self.0.get().ok_or_else(|| unproven("the server has no Kubernetes configuration yet"))?;
        let Namesakes { mut volumes, unreadable } =
            context.fresh_namesakes(image.name.as_str()).await.map_err(unproven)?;
        volumes.retain(|volume| volume.holder().is_some());
        let bound = sharers(&context.locator, &context.store, (Some(fsid), &image.pool), &volumes).await;
        match (bound.first(), unreadable.first()) {
            (Some(sharer), _) => Err(refusal(sharer)),
            (None, Some(volume)) => Err(unproven(volume)),
            (None, None) => Ok(()),
        }
    }
}

impl Guard for BoundGuard {
    fn approve<'a>(&'a self, fsid: &'a str, image: &'a ImageRef) -> BoxFuture<'a, Result<()>> {
        self.check(fsid, image).boxed()
    }
}

fn refusal(Sharer { volume, is_certain }: &Sharer) -> Error {
    let claim = volume.holder().map(ToString::to_string).unwrap_or_default();
    let doubt = if *is_certain {
        ""
    } else {
        " (unless that volume is in another cluster, which could not be asked)"
    };
    let message = format!(
        "claim {claim} is bound to it through volume {}{doubt}; delete the claim instead, or allow this with \
         --allow-bound",
        volume.name
    );
    Error::new(Reason::ImageBound, message).with("claim", claim).with("volume", &volume.name)
}

fn unproven(cause: impl std::fmt::Display) -> Error {
    let message =
        format!("cannot tell whether a claim is bound to it: {cause}; try again, or use --allow-bound");
    Error::new(Reason::KubernetesUnavailable, message)
}
