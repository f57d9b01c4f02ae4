//! What DynamoDB's errors mean to the person who has to mend them.

use std::error::Error;

use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};

use super::item::{PARTITION_KEY, SORT_KEY};
use crate::aws::is_clock_skew;
use crate::error::root_cause;
use crate::store::StoreError;

pub(super) const DENIED: &str = "AccessDeniedException";
pub(crate) const NO_TABLE: &str = "ResourceNotFoundException";

/// The keys of a kind of table, which are all strings.
#[derive(Debug)]
pub(crate) struct Schema {
    /// The partition key, and the sort key if there is one.
    pub keys: &'static [&'static str],
    /// What to do about a table that has others.
    pub remedy: &'static str,
}

pub(super) static OURS: Schema = Schema {
    keys: &[PARTITION_KEY, SORT_KEY],
    remedy: "Leasehold needs a string partition key \"pk\" and a string sort key \"sk\", so name a \
             new table and it will be created",
};

pub(super) fn explain<E>(action: &str, table: &str, error: &SdkError<E>) -> StoreError
where
    E: ProvideErrorMetadata + Error + 'static,
{
    OURS.explain(action, table, error)
}

impl Schema {
    pub fn explain<E>(&self, action: &str, table: &str, error: &SdkError<E>) -> StoreError
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let message = error.message().unwrap_or("no message");
        match error.code() {
            Some(DENIED) => StoreError::Unusable(format!(
                "DynamoDB denied {action} on the table {table:?}; allow dynamodb:{action} in this \
             identity's IAM policy ({message})"
            ).into()),
            Some(
                "UnrecognizedClientException"
                | "InvalidSignatureException"
                | "IncompleteSignatureException"
                | "MissingAuthenticationTokenException",
            ) if !is_clock_skew(message) => rejected_credentials(message),
            Some(NO_TABLE) => StoreError::Unusable(format!(
                "the DynamoDB table {table:?} does not exist; correct its name or the region, or \
             start a worker to create it"
            ).into()),
            Some("ValidationException") if message.contains("schema") => {
                self.wrong_keys(table, message)
            }
            Some("ValidationException") => {
                StoreError::Unusable(format!("DynamoDB refused {action} on {table:?}: {message}").into())
            }
            Some(code) => {
                StoreError::Unavailable(format!("{action} on {table:?} met {code}: {message}").into())
            }
            None => StoreError::Unavailable(format!(
                "{action} on {table:?} got no answer; check the network, the region and the endpoint \
             ({})",
                root_cause(error)
            ).into()),
        }
    }

    pub(super) fn wrong_keys(&self, table: &str, found: &str) -> StoreError {
        let remedy = self.remedy;
        StoreError::Unusable(
            format!("the DynamoDB table {table:?} has the wrong keys ({found}); {remedy}").into(),
        )
    }
}

pub(super) fn rejected_credentials(message: &str) -> StoreError {
    StoreError::Unusable(
        format!("DynamoDB rejected the AWS credentials; renew or correct them ({message})").into(),
    )
}
