//! A value that tasks can wait on. It takes an eighth of the memory of a `watch` channel, which
//! counts where each lease has several.

use std::sync::Mutex;

use tokio::sync::Notify;

use super::lock;

#[derive(Default)]
pub(crate) struct Watched<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Watched<T> {
    pub fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&lock(&self.value))
    }

    pub fn get(&self) -> T
    where
        T: Copy,
    {
        self.read(|value| *value)
    }

    /// Wakes everyone who waits.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let outcome = change(&mut lock(&self.value));
        self.changed.notify_waiters();
        outcome
    }

    /// It is safe to cancel, and may miss a value that lasts only a moment.
    pub async fn wait_until(&self, is_wanted: impl Fn(&T) -> bool) {
        // A caller that loops on what is already true must still yield.
        tokio::task::coop::consume_budget().await;
        loop {
            let changed = self.changed.notified();
            if self.read(&is_wanted) {
                return;
            }
            changed.await;
        }
    }
}
