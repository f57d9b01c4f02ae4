//! Browsers' sign-ins.
//!
//! They are kept in this server's memory alone. So signing in needs no store, and a cookie that was
//! signed out cannot come back to life after a restart or on another server.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::access::AccessRole;
use crate::runtime::{Env, Instant, lock};

pub(super) const SESSION_LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// Each role has its own limit, so that a viewer cannot push an admin out.
const MAX_SESSIONS_PER_ROLE: usize = 1_000;

#[derive(Clone)]
pub(super) struct Session {
    pub role: AccessRole,
    pub name: Option<String>,
    expires: Instant,
    closed: CancellationToken,
}

pub(super) struct Sessions {
    env: Env,
    open: Mutex<HashMap<Uuid, Session>>,
}

impl Sessions {
    pub fn new(env: Env) -> Self {
        Self { env, open: Mutex::default() }
    }

    /// Returns an id that cannot be guessed. At the limit, the role's oldest session is closed.
    pub fn open(&self, role: AccessRole, name: Option<String>) -> Uuid {
        let (id, expires) = (Uuid::new_v4(), self.env.now() + SESSION_LIFETIME);
        let mut open = lock(&self.open);
        if let Some(oldest) = oldest_at_limit(&open, role).and_then(|id| open.remove(&id)) {
            oldest.closed.cancel();
        }
        open.insert(id, Session { role, name, expires, closed: CancellationToken::new() });
        id
    }

    pub fn get(&self, id: Uuid) -> Option<Session> {
        lock(&self.open).get(&id).filter(|session| self.env.now() < session.expires).cloned()
    }

    pub fn close(&self, id: Uuid) {
        if let Some(session) = lock(&self.open).remove(&id) {
            session.closed.cancel();
        }
    }

    /// Completes when the session is closed or expires.
    pub fn end_of(&self, session: Session) -> impl Future<Output = Option<()>> + use<> {
        session.closed.run_until_cancelled_owned(self.env.sleep_until(session.expires))
    }
}

fn oldest_at_limit(open: &HashMap<Uuid, Session>, role: AccessRole) -> Option<Uuid> {
    let of_role = open.iter().filter(|(_, session)| session.role == role);
    let is_full = of_role.clone().count() >= MAX_SESSIONS_PER_ROLE;
    of_role.min_by_key(|(_, session)| session.expires).map(|(id, _)| *id).filter(|_| is_full)
}
