//! This thread's CPU time, so that other work on the machine is charged to no one.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Asking the kernel is slow, so for this long after an answer the ordinary clock stands in.
const TRUSTED_FOR: Duration = Duration::from_micros(100);

thread_local! {
    static ANSWER: Cell<(Duration, Instant)> = Cell::new(ask());
    static LATEST: Cell<Duration> = Cell::default();
}

fn ask() -> (Duration, Instant) {
    (clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap(), Instant::now())
}

/// It never goes back.
pub fn cpu_time() -> Duration {
    let (used, asked) = ANSWER.get();
    let reading = match asked.elapsed() {
        since if since < TRUSTED_FOR => used + since,
        _ => {
            ANSWER.set(ask());
            ANSWER.get().0
        }
    };
    LATEST.set(reading.max(LATEST.get()));
    LATEST.get()
}
