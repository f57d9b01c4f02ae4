use tokio::signal::unix::{Signal, SignalKind, signal};

use super::system;
use crate::Result;

/// The signals that ask a command to stop. They are caught from the moment that this is made.
pub(super) struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).map_err(system("catch signals"));
        Ok(Self([catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
