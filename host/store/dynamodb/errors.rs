//! Turns DynamoDB's errors into store errors with a remedy.

use std::error::Error;

use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};

use super::item::{PARTITION_KEY, SORT_KEY};
use crate::aws::is_clock_skew;
use crate::error::{Cause, root_cause};
use crate::store::StoreError;

pub(super) const DENIED: &str = "AccessDeniedException";
pub(crate) const NO_TABLE: &str = "ResourceNotFoundException";
pub(super) const BAD_CREDENTIALS: &str =
    "DynamoDB rejected the AWS credentials; renew or correct them";

/// The keys of a kind of table, which are all strings.
#[derive(Debug)]
pub(crate) struct Schema {
    /// The partition key, and the sort key if there is one.
    pub keys: &'static [&'static str],
    /// What to do about a table that has others.
    pub remedy: &'static str,
}

pub(super) static STORE_SCHEMA: Schema = Schema {
    keys: &[PARTITION_KEY, SORT_KEY],
    remedy: "Leasehold needs a string partition key \"pk\" and a string sort key \"sk\", so name a \
             new table and it will be created",
};

pub(super) fn explain<E>(action: &str, table: &str, error: SdkError<E>) -> StoreError
where
    E: ProvideErrorMetadata + Error + Send + Sync + 'static,
{
    STORE_SCHEMA.explain(action, table, error)
}

impl Schema {
    pub fn explain<E>(&self, action: &str, table: &str, error: SdkError<E>) -> StoreError
    where
        E: ProvideErrorMetadata + Error + Send + Sync + 'static,
    {
        let message = error.message().unwrap_or("no message");
        let problem = match error.code() {
            Some(DENIED) if message.contains("KMS") => format!(
                "DynamoDB cannot use the key that encrypts the table {table:?}; allow this identity \
                 kms:Decrypt on it ({message})"
            ),
            Some(DENIED) => format!(
                "DynamoDB denied {action} on the table {table:?}; allow dynamodb:{action} in this \
                 identity's IAM policy ({message})"
            ),
            Some(
                "UnrecognizedClientException"
                | "InvalidSignatureException"
                | "IncompleteSignatureException"
                | "MissingAuthenticationTokenException",
            ) if !is_clock_skew(message) => format!("{BAD_CREDENTIALS} ({message})"),
            Some(NO_TABLE) => format!(
                "the DynamoDB table {table:?} does not exist; correct its name or the region, or \
                 start a worker to create it"
            ),
            Some("ValidationException") if message.contains("schema") => {
                self.wrong_keys(table, message)
            }
            Some("ValidationException") => {
                format!("DynamoDB refused {action} on {table:?}: {message}")
            }
            Some(code) => {
                let problem = format!("{action} on {table:?} failed with {code}: {message}");
                return StoreError::Unavailable(Cause::new(problem, error));
            }
            None => {
                let problem = format!(
                    "{action} on {table:?} got no answer; check the network, the region and the \
                     endpoint ({})",
                    root_cause(&error)
                );
                return StoreError::Unavailable(Cause::new(problem, error));
            }
        };
        StoreError::Unusable(Cause::new(problem, error))
    }

    pub(super) fn wrong_keys(&self, table: &str, found: &str) -> String {
        format!("the DynamoDB table {table:?} has the wrong keys ({found}); {}", self.remedy)
    }
}
