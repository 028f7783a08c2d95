use crate::model::{Error, Reason, Result};

/// Runs blocking code off the async runtime.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(crashed)?
}

/// The error's text has the message of the panic.
pub fn crashed(error: tokio::task::JoinError) -> Error {
    Error::new(Reason::Internal, format!("the operation crashed, which is a bug to report: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_message_of_a_panic_reaches_the_caller() {
        let error = blocking::<()>(|| panic!("no such luck")).await.unwrap_err();
        assert!(error.reason == Reason::Internal && error.message.contains("no such luck"), "{error}");
    }
}
