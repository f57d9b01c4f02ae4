//! Who may attach and use the directory. Every other route needs an id that attaching gives.

use axum::http::{HeaderMap, StatusCode};

use crate::console::Problem;
use crate::console::access::TokenHash;
use crate::listener::Caller;

pub(crate) const TOKEN_VARIABLE: &str = "LEASEHOLD_SIDECAR_TOKEN";

pub(crate) enum Admission {
    Token(TokenHash),
    /// The sidecar's own account, and root.
    OwnAccount,
    Anyone,
}

impl Admission {
    pub(super) async fn check(&self, caller: &Caller, headers: &HeaderMap) -> Result<(), Problem> {
        match self {
            Self::Token(expected) => require_token(expected, headers),
            Self::OwnAccount => caller.require_own_account(TOKEN_VARIABLE).await,
            Self::Anyone => Ok(()),
        }
    }
}

fn require_token(expected: &TokenHash, headers: &HeaderMap) -> Result<(), Problem> {
    if expected.matches(TokenHash::from_bearer(headers).as_ref()) {
        return Ok(());
    }
    let detail = "this sidecar needs its token; send it as `Authorization: Bearer TOKEN`";
    Err(Problem(StatusCode::UNAUTHORIZED, detail.into()))
}
