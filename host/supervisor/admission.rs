//! Who may use a child's URL. Every account can read it on a command line, such as curl's.

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;

use crate::console::Problem;
use crate::console::access::TokenHash;
use crate::listener::Caller;

/// Has a bearer token, with which a child can use its URL from any account.
pub(crate) const SECRET_VARIABLE: &str = "LEASEHOLD_CHILD_SECRET";

pub(super) async fn refuse_other_accounts(
    secret: State<TokenHash>,
    caller: Extension<Caller>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let given = TokenHash::from_bearer(request.headers());
    if !secret.matches(given.as_ref())
        && let Some(cause) = caller.why_not_own_account().await
    {
        let fault = if given.is_some() { "is not that of this worker" } else { "was not sent" };
        let detail = format!(
            "{cause}, and {SECRET_VARIABLE} {fault}; a child under another account must keep that \
             variable, and use the `leasehold` commands or send it as a bearer token"
        );
        return Err(Problem(StatusCode::FORBIDDEN, detail));
    }
    Ok(next.run(request).await)
}
