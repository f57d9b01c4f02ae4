//! The account at the other end of a loopback connection, for a server that has no token.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::StatusCode;
use rustix::process::geteuid;
use tokio::sync::{OnceCell, Semaphore};

use super::socket_owner::socket_owner;
use crate::console::Problem;

const ROOT: u32 = 0;

/// A lookup may read a table of every socket, so a flood of them must not take every blocking thread.
static LOOKUP_SLOTS: Semaphore = Semaphore::const_new(2);

/// Each request of a connection carries the same one.
#[derive(Clone)]
pub(crate) struct Caller {
    address: SocketAddr,
    server: SocketAddr,
    /// Looked up by the first request that needs it.
    account: Arc<OnceCell<io::Result<u32>>>,
}

impl Caller {
    pub(super) fn new(address: SocketAddr, server: SocketAddr) -> Self {
        Self { address, server, account: Arc::default() }
    }

    /// Admits this process's account and root. A refusal names the variable for a token.
    pub async fn require_own_account(&self, token_variable: &str) -> Result<(), Problem> {
        let Some(cause) = self.why_not_own_account().await else { return Ok(()) };
        let detail = format!(
            "with no token, this server serves only its own account and root, and {cause}; start \
             it with a token in {token_variable} and send that, or with --allow-unauthenticated"
        );
        Err(Problem(StatusCode::FORBIDDEN, detail))
    }

    /// `None` for this process's account and root.
    pub async fn why_not_own_account(&self) -> Option<String> {
        // Other systems do not tell who owns a TCP socket.
        if !cfg!(target_os = "linux") {
            return None;
        }
        let account = self.account.get_or_init(|| look_up(self.address, self.server)).await;
        let cause = why_refused(account, geteuid().as_raw())?;
        tracing::debug!(%cause, "refused a caller");
        Some(cause)
    }
}

async fn look_up(caller: SocketAddr, server: SocketAddr) -> io::Result<u32> {
    let slot = LOOKUP_SLOTS.acquire().await;
    let lookup = tokio::task::spawn_blocking(move || {
        let _slot = slot;
        socket_owner(caller, server)
    });
    lookup.await?
}

fn why_refused(account: &io::Result<u32>, own: u32) -> Option<String> {
    match account {
        Ok(user) if [own, ROOT].contains(user) => None,
        Ok(user) => Some(format!("this connection is from user {user}")),
        Err(error) => Some(format!("it cannot tell whose this connection is ({error})")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_user_and_root_are_served() {
        assert_eq!(why_refused(&Ok(1000), 1000), None);
        assert_eq!(why_refused(&Ok(ROOT), 1000), None);
        assert!(why_refused(&Ok(1001), 1000).unwrap().contains("user 1001"));
        assert!(why_refused(&Ok(1000), ROOT).unwrap().contains("user 1000"));
        assert!(
            why_refused(&Err(io::Error::other("no table")), ROOT).unwrap().contains("no table")
        );
    }
}
