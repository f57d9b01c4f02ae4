//! What Kinesis's errors mean, to the caller and to the person who has to mend them.

use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};

use crate::Error;
use crate::store::StoreError;
use crate::store::dynamodb::{EXPIRED_TOKEN, is_clock_skew};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub(super) struct Fault {
    pub kind: Kind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Throttled,
    /// An iterator or a page's token is too old.
    Expired,
    /// The stream or the shard.
    Missing,
    /// There was no answer, or one that may be different next time.
    Passing,
    /// The credentials have expired, and are being refreshed.
    ExpiredToken,
    /// It will fail until someone mends it.
    Lasting,
}

impl Fault {
    pub fn of<E>(action: &str, stream: &str, error: &SdkError<E>) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let message = error.message().unwrap_or("no message");
        let met = |code| format!("{action} on the stream {stream:?} met {code}: {message}");
        let rejected =
            || format!("Kinesis rejected the AWS credentials; renew or correct them ({message})");
        let (kind, text) = match error.code() {
            Some(
                code @ ("ProvisionedThroughputExceededException"
                | "LimitExceededException"
                | "KMSThrottlingException"
                | "ThrottlingException"),
            ) => (Kind::Throttled, met(code)),
            Some(code @ ("ExpiredIteratorException" | "ExpiredNextTokenException")) => {
                (Kind::Expired, met(code))
            }
            Some("ResourceNotFoundException") => (
                Kind::Missing,
                format!(
                    "{action} did not find the stream {stream:?} or its shard; check the name and \
                     the region ({message})"
                ),
            ),
            Some("AccessDeniedException") => (
                Kind::Lasting,
                format!(
                    "Kinesis denied {action} on the stream {stream:?}; allow kinesis:{action} in \
                     this identity's IAM policy ({message})"
                ),
            ),
            Some(EXPIRED_TOKEN) => (Kind::ExpiredToken, rejected()),
            Some(
                "UnrecognizedClientException"
                | "InvalidSignatureException"
                | "IncompleteSignatureException"
                | "MissingAuthenticationTokenException",
            ) if !is_clock_skew(message) => (Kind::Lasting, rejected()),
            Some(code @ ("InvalidArgumentException" | "ValidationException")) => {
                (Kind::Lasting, met(code))
            }
            Some(code) => (Kind::Passing, met(code)),
            None => {
                let first: &(dyn std::error::Error + 'static) = error;
                let causes = std::iter::successors(Some(first), |&error| error.source());
                let cause = causes.last().unwrap_or(first);
                let text = format!(
                    "{action} on the stream {stream:?} got no answer; check the network, the \
                     region and the endpoint ({cause})"
                );
                (Kind::Passing, text)
            }
        };
        Self { kind, text }
    }

    pub fn nonsense(stream: &str, what: impl std::fmt::Display) -> Self {
        Self { kind: Kind::Passing, text: format!("Kinesis gave {what} for the stream {stream:?}") }
    }
}

/// For the AWS settings and credentials, which are loaded as they are for DynamoDB.
impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(text) => Self { kind: Kind::Passing, text },
            StoreError::Unusable(text) => Self { kind: Kind::Lasting, text },
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault.kind {
            Kind::Missing => Self::NotFound(fault.text),
            _ => Self::Kinesis(fault.text),
        }
    }
}
