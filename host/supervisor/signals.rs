use std::task::Poll;

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::kernel;
use crate::{Error, Result};

/// Signals that are caught from the moment that this is made, and for the life of the process.
pub(crate) struct Signals(Vec<(Signal, tokio::signal::unix::Signal)>);

impl Signals {
    pub fn catch(signals: impl IntoIterator<Item = Signal>) -> Result<Self> {
        let catch = |it: Signal| Ok((it, signal(SignalKind::from_raw(it.as_raw()))?));
        let caught: std::io::Result<_> = signals.into_iter().map(catch).collect();
        caught.map(Self).map_err(|error| Error::System(format!("cannot catch signals: {error}")))
    }

    /// Those that ask a holder to stop. Under `nohup`, a hang-up does not.
    pub fn to_stop() -> Result<Self> {
        let hang_up = Some(Signal::HUP).filter(|&it| !kernel::is_ignored(it));
        Self::catch([Signal::TERM, Signal::INT, Signal::QUIT].into_iter().chain(hang_up))
    }

    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let caught = streams
                .find_map(|(it, stream)| stream.poll_recv(context).is_ready().then_some(*it));
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Completes when someone insists. A terminal that closes may send SIGHUP twice, and does not.
    pub async fn again(&mut self) {
        while self.next().await == Signal::HUP {}
    }
}
