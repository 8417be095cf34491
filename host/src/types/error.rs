//! The error of the host's public functions.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use tackroom_plugin_api::TurnError;

use super::ErrorCode;

/// Why the host could not do what it was asked: a code for programs and a message for people.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    code: ErrorCode,
    cause: Arc<dyn std::error::Error + Send + Sync>,
    retry_after_ms: Option<u64>,
}

impl Error {
    /// An error with this code and message.
    pub fn new(code: ErrorCode, message: impl fmt::Display) -> Self {
        Self {
            code,
            cause: Box::<dyn std::error::Error + Send + Sync>::from(message.to_string()).into(),
            retry_after_ms: None,
        }
    }

    /// The stable code for programs.
    pub fn code(&self) -> ErrorCode {
        self.code
    }

    /// How many milliseconds the provider asked to wait before another try, if it said so.
    pub fn retry_after_ms(&self) -> Option<u64> {
        self.retry_after_ms
    }

    pub(crate) fn with_retry_after_ms(self, retry_after_ms: Option<u64>) -> Self {
        Self { retry_after_ms, ..self }
    }

    /// The same error with another message.
    pub(crate) fn reworded(&self, message: impl fmt::Display) -> Self {
        Self::new(self.code, message).with_retry_after_ms(self.retry_after_ms)
    }

    /// The typed error that this one was made from, such as a [`ConfigError`](crate::ConfigError).
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.cause.downcast_ref()
    }

    pub(crate) fn caused_by(
        code: ErrorCode,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self { code, cause: Arc::new(cause), retry_after_ms: None }
    }

    /// The request itself is at fault.
    pub(crate) fn usage(message: impl fmt::Display) -> Self {
        Self::new(ErrorCode::InvalidRequest, message)
    }

    pub(crate) fn turn_not_found(id: &str) -> Self {
        Self::new(ErrorCode::TurnNotFound, format_args!("there is no turn {id:?}"))
    }

    pub(crate) fn request_not_found(id: u64) -> Self {
        let why = format_args!("the request {id} does not wait: it was answered or withdrawn");
        Self::new(ErrorCode::RequestNotFound, why)
    }

    /// A file or folder that was named cannot serve as `what`.
    pub(crate) fn path(what: &str, path: impl AsRef<Path>, cause: io::Error) -> Self {
        Self::usage(format_args!("cannot use {} as {what}: {cause}", path.as_ref().display()))
    }
}

impl From<Error> for TurnError {
    fn from(error: Error) -> Self {
        Self {
            code: error.code.as_str().to_owned(),
            message: error.to_string(),
            retry_after_ms: error.retry_after_ms,
        }
    }
}

impl From<TurnError> for Error {
    fn from(error: TurnError) -> Self {
        Self::new(ErrorCode::of(&error), error.message).with_retry_after_ms(error.retry_after_ms)
    }
}

/// Lets `?` turn a typed error that has a `code()` method into an [`Error`].
macro_rules! into_error {
    ($typed:ty) => {
        impl From<$typed> for $crate::types::Error {
            fn from(error: $typed) -> Self {
                Self::caused_by(error.code(), error)
            }
        }
    };
}
pub(crate) use into_error;
