//! Classifying Kinesis's errors, and wording them with a remedy.

use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_kinesis::types::error::SubscribeToShardEventStreamError;
use aws_smithy_types::event_stream::RawMessage;

use crate::aws::{EXPIRED_TOKEN, is_clock_skew};
use crate::error::root_cause;
use crate::store::StoreError;
use crate::{Cause, Error};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct KinesisError {
    pub kind: ErrorKind,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ErrorKind {
    Throttled,
    /// An iterator or a page's token is too old.
    Expired,
    /// The stream or the shard.
    Missing,
    /// Another subscription has the shard, or the consumer is not ready.
    InUse,
    /// Such as a sequence number of another shard.
    InvalidArgument,
    /// There was no answer, or one that may be different next time.
    Transient,
    /// The credentials have expired, and are being refreshed.
    ExpiredToken,
    /// It will fail until someone fixes it.
    Permanent,
}

impl KinesisError {
    pub fn of<E>(action: &str, stream: &str, error: SdkError<E>) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let code = error.code().map(str::to_owned);
        Self::with_code(action, stream, code.as_deref(), error)
    }

    /// An exception among a subscription's events has its type, and no code.
    pub fn of_event(
        action: &str,
        stream: &str,
        error: SdkError<SubscribeToShardEventStreamError, RawMessage>,
    ) -> Self {
        let code = error.as_service_error().map(|exception| match exception {
            _ if exception.is_resource_in_use_exception() => "ResourceInUseException",
            _ if exception.is_resource_not_found_exception() => "ResourceNotFoundException",
            _ => "an exception",
        });
        Self::with_code(action, stream, code, error)
    }

    fn with_code<E, R>(
        action: &str,
        stream: &str,
        code: Option<&str>,
        error: SdkError<E, R>,
    ) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
        R: std::fmt::Debug + Send + Sync + 'static,
    {
        let message = error.message().unwrap_or("no message");
        let failed =
            |code| format!("{action} on the stream {stream:?} failed with {code}: {message}");
        let rejected =
            || format!("Kinesis rejected the AWS credentials; renew or correct them ({message})");
        let (kind, text) = match code {
            Some(
                code @ ("ProvisionedThroughputExceededException"
                | "LimitExceededException"
                | "KMSThrottlingException"
                | "ThrottlingException"),
            ) => (ErrorKind::Throttled, failed(code)),
            Some(code @ ("ExpiredIteratorException" | "ExpiredNextTokenException")) => {
                (ErrorKind::Expired, failed(code))
            }
            Some("ResourceNotFoundException") => (
                ErrorKind::Missing,
                format!(
                    "{action} did not find the stream {stream:?} or its shard; check the name and \
                     the region ({message})"
                ),
            ),
            Some("AccessDeniedException") => (
                ErrorKind::Permanent,
                format!(
                    "Kinesis denied {action} on the stream {stream:?}; allow kinesis:{action} in \
                     this identity's IAM policy ({message})"
                ),
            ),
            Some(EXPIRED_TOKEN) => (ErrorKind::ExpiredToken, rejected()),
            Some(
                "UnrecognizedClientException"
                | "InvalidSignatureException"
                | "IncompleteSignatureException"
                | "MissingAuthenticationTokenException",
            ) if !is_clock_skew(message) => (ErrorKind::Permanent, rejected()),
            Some(code @ ("InvalidArgumentException" | "ValidationException")) => {
                (ErrorKind::InvalidArgument, failed(code))
            }
            Some(code @ "ResourceInUseException") => (ErrorKind::InUse, failed(code)),
            Some(code) => (ErrorKind::Transient, failed(code)),
            None => {
                let cause = root_cause(&error);
                let text = format!(
                    "{action} on the stream {stream:?} got no answer; check the network, the \
                     region and the endpoint ({cause})"
                );
                (ErrorKind::Transient, text)
            }
        };
        Self { kind, cause: Cause::new(text, error) }
    }

    pub fn is_permanent(&self) -> bool {
        matches!(self.kind, ErrorKind::Permanent | ErrorKind::InvalidArgument)
    }

    pub fn bad_response(stream: &str, what: impl std::fmt::Display) -> Self {
        let cause = format!("Kinesis returned {what} for the stream {stream:?}").into();
        Self { kind: ErrorKind::Transient, cause }
    }
}

/// For the AWS settings and credentials, which are loaded as they are for DynamoDB.
impl From<StoreError> for KinesisError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(cause) => Self { kind: ErrorKind::Transient, cause },
            StoreError::Unusable(cause) => Self { kind: ErrorKind::Permanent, cause },
        }
    }
}

impl From<KinesisError> for Error {
    fn from(error: KinesisError) -> Self {
        match error.kind {
            ErrorKind::Missing => Self::NotFound(error.to_string()),
            _ => Self::Kinesis(error.cause),
        }
    }
}
