//! The way to the sidecar.

use std::time::Duration;

use super::error::{ENOTCONN, ShimError};
use super::variable;
use crate::client::{self, Client, DEFAULT_ENDPOINT};

pub const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn connect() -> Result<Client, ShimError> {
    let endpoint = variable("RBD_SIDECAR_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
    let advice = |error| {
        ShimError::new(ENOTCONN, format!("{error}; check that the sidecar runs, and RBD_SIDECAR_ENDPOINT"))
    };
    client::connect(&endpoint, None).await.map_err(advice)
}
