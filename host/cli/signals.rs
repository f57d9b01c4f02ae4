use crate::Result;
use crate::supervisor::Signals;

/// The signals that ask a command to stop, for a command that need not tell them apart.
pub(super) struct StopSignals(Signals);

impl StopSignals {
    pub fn catch() -> Result<Self> {
        Signals::to_stop().map(Self)
    }

    pub async fn next(&mut self) {
        self.0.next().await;
    }
}
