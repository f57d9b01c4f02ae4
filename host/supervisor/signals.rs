use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::kernel;
use crate::{Error, Result};

/// `timeout` signals a process and then its group, and a launcher may pass on a terminal's Ctrl-C.
const ECHO: Duration = Duration::from_secs(1);

/// Signals that are caught from the moment that this is made, and for the life of the process.
pub(crate) struct Signals {
    streams: Vec<(Signal, tokio::signal::unix::Signal)>,
    first: Option<(Signal, Instant)>,
}

impl Signals {
    pub fn catch(signals: impl IntoIterator<Item = Signal>) -> Result<Self> {
        let catch = |it: Signal| Ok((it, signal(SignalKind::from_raw(it.as_raw()))?));
        let caught: std::io::Result<_> = signals.into_iter().map(catch).collect();
        let refused = |error| Error::System(format!("cannot catch signals: {error}"));
        Ok(Self { streams: caught.map_err(refused)?, first: None })
    }

    /// Those that ask a holder to stop. Under `nohup`, a hang-up does not.
    pub fn to_stop() -> Result<Self> {
        let hang_up = Some(Signal::HUP).filter(|&it| !kernel::is_ignored(it));
        Self::catch([Signal::TERM, Signal::INT, Signal::QUIT].into_iter().chain(hang_up))
    }

    pub async fn next(&mut self) -> Signal {
        let signal = std::future::poll_fn(|context| {
            let mut streams = self.streams.iter_mut();
            let caught = streams
                .find_map(|(it, stream)| stream.poll_recv(context).is_ready().then_some(*it));
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        self.first.get_or_insert((signal, Instant::now()));
        signal
    }

    /// Completes when someone insists. A terminal that closes may send SIGHUP twice, and does not.
    pub async fn again(&mut self) {
        let first = self.first;
        let is_echo = |signal| first.is_some_and(|(it, at)| it == signal && at.elapsed() < ECHO);
        loop {
            let signal = self.next().await;
            if signal != Signal::HUP && !is_echo(signal) {
                return;
            }
        }
    }
}
