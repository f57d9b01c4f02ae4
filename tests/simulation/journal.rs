//! What happened in one run: a history for people, and a count of each thing that was logged.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::scheduler::Scheduler;

const LINES_SHOWN: usize = 150;

pub type Counts = BTreeMap<String, u64>;

#[derive(Clone)]
pub struct Journal {
    scheduler: Scheduler,
    /// Seeds run without a history, for speed. One that fails is run again with it.
    detailed: bool,
    pages: Arc<Mutex<Pages>>,
}

#[derive(Default)]
struct Pages {
    lines: Vec<Line>,
    counts: Counts,
    /// Logged during the present step, by a process that is named when the step ends.
    unsigned: Vec<Logged>,
}

struct Line {
    at: Duration,
    who: String,
    key: Option<String>,
    text: String,
}

thread_local! {
    static LISTENING: RefCell<Option<Journal>> = const { RefCell::new(None) };
}

impl Journal {
    /// It hears whatever the product logs on this thread, until it is closed.
    pub fn open(scheduler: &Scheduler, detailed: bool) -> Self {
        static SUBSCRIBE: Once = Once::new();
        SUBSCRIBE.call_once(|| {
            tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Listener))
                .unwrap();
        });
        let journal = Self { scheduler: scheduler.clone(), detailed, pages: Arc::default() };
        LISTENING.set(Some(journal.clone()));
        journal
    }

    pub fn close(&self) {
        LISTENING.set(None);
    }

    pub fn is_detailed(&self) -> bool {
        self.detailed
    }

    pub fn write(&self, who: &str, key: Option<&str>, text: impl FnOnce() -> String) {
        if self.detailed {
            let line = Line {
                at: self.scheduler.now(),
                who: who.into(),
                key: key.map(Into::into),
                text: text(),
            };
            self.pages.lock().unwrap().lines.push(line);
        }
    }

    pub fn count(&self, path: &str) {
        *self.pages.lock().unwrap().counts.entry(path.into()).or_default() += 1;
    }

    pub fn counts(&self) -> Counts {
        self.pages.lock().unwrap().counts.clone()
    }

    pub fn sign(&self, who: &str) {
        let unsigned = std::mem::take(&mut self.pages.lock().unwrap().unsigned);
        for Logged { message, key, fields } in unsigned {
            self.write(who, key.as_deref(), || format!("logs: {message}{fields}"));
        }
    }

    /// The latest lines about one lease, or about all, with those about the fleet as a whole.
    pub fn history(&self, key: Option<&str>) -> String {
        let pages = self.pages.lock().unwrap();
        let relevant =
            |line: &&Line| key.is_none() || line.key.is_none() || line.key.as_deref() == key;
        let lines: Vec<_> = pages.lines.iter().filter(relevant).collect();
        lines[lines.len().saturating_sub(LINES_SHOWN)..].iter().fold(
            String::new(),
            |mut all, line| {
                let (at, key) = (line.at.as_secs_f64(), line.key.as_deref().unwrap_or(""));
                writeln!(all, "{at:9.3}s  {:<10} {key:<7} {}", line.who, line.text).unwrap();
                all
            },
        )
    }
}

#[derive(Default)]
struct Logged {
    message: String,
    key: Option<String>,
    fields: String,
}

impl Visit for Logged {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            "key" => self.key = Some(format!("{value:?}").trim_matches('"').into()),
            name => write!(self.fields, " {name}={value:?}").unwrap(),
        }
    }
}

struct Listener;

impl<S: Subscriber> Layer<S> for Listener {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if metadata.target().starts_with("leasehold") {
            Interest::always()
        } else {
            Interest::never()
        }
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        LISTENING.with_borrow(|journal| {
            let Some(journal) = journal else { return };
            let mut logged = Logged::default();
            event.record(&mut logged);
            journal.count(&logged.message);
            if journal.detailed {
                journal.pages.lock().unwrap().unsigned.push(logged);
            }
        });
    }
}
