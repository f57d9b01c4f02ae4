//! A thread that serves some of the callers, over its own connections to workers.
//!
//! A request wakes two tasks twice each. Under work stealing they would often be on different
//! threads, which costs more than uneven shares do.

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::upstream::Upstreams;
use crate::Result;
use crate::runtime::start_thread;

/// The thread ends when this is dropped.
pub(super) struct EventLoop {
    pub runtime: Handle,
    pub upstreams: Upstreams,
    _thread: oneshot::Sender<()>,
}

impl EventLoop {
    pub fn start() -> Result<Self> {
        let (runtime, _thread) = start_thread("leasehold-route")?;
        Ok(Self { upstreams: Upstreams::start(&runtime), runtime, _thread })
    }
}
