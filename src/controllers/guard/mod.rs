//! The server's guard: it keeps callers and purges from destroying what Kubernetes still uses.

use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::images::{Destruction, Guard, Harm};
use crate::kubernetes::Context;
use crate::kubernetes::users::Evidence;
use crate::model::{Error, Reason, Result};

pub struct KubernetesGuard {
    /// The server takes calls before it has a kubeconfig, so this comes later.
    context: OnceLock<Arc<Context>>,
    /// `--protect-bound`. It is about what callers ask for, so purges and pods are checked without it too.
    protects_bound: bool,
}

impl KubernetesGuard {
    pub fn new(protects_bound: bool) -> Self {
        Self { context: OnceLock::new(), protects_bound }
    }

    pub fn connect(&self, context: Arc<Context>) {
        self.context.get_or_init(|| context);
    }

    async fn check(
        &self,
        Destruction { image, id, harm, allow_bound }: Destruction<'_>,
    ) -> Result<Vec<String>> {
        let allow_bound = allow_bound || !self.protects_bound && harm != Harm::Purge;
        let is_rollback = matches!(harm, Harm::Rollback { .. });
        if allow_bound && !is_rollback {
            return Ok(Vec::new());
        }
        let context = self.context.get().ok_or_else(|| {
            let message =
                "cannot tell who uses it: the server has no Kubernetes configuration yet; try again";
            Error::new(Reason::KubernetesUnavailable, message)
        })?;
        let mut evidence = Evidence::fresh(context, image.name).await;
        if is_rollback {
            evidence = evidence.with_mounts(context).await;
        }
        let users = evidence.users(context, image, None).await;
        if let Some(user) = users.keeper(harm).filter(|user| harm == Harm::Purge && !user.is_moving) {
            context.report_image_in_trash(&user.volume, &format!("{}/{}", image.pool, image.name), id).await;
        }
        users.allow(harm, allow_bound)?;
        Ok(users.csi_volumes())
    }
}

impl Guard for KubernetesGuard {
    fn approve<'a>(&'a self, destruction: Destruction<'a>) -> BoxFuture<'a, Result<Vec<String>>> {
        self.check(destruction).boxed()
    }
}
