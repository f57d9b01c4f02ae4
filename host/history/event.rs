//! The events that the history records.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// About what an item takes as JSON besides its text.
pub(super) const ITEM_OVERHEAD: usize = 32;

/// Something that happened to a fleet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Event {
    /// When, in milliseconds since the Unix epoch, by the clock of whoever recorded it.
    pub at_ms: u64,
    /// What happened.
    pub kind: EventKind,
    /// The operator who did it. The name is not verified.
    pub by: Option<String>,
    /// Why the leader did it.
    pub reason: Option<String>,
    /// The member id of the worker concerned.
    pub worker_id: Option<String>,
    /// To how many things it happened.
    pub count: usize,
    /// Those things, or only the first if there are very many. In the history of one lease, an event
    /// with none is a change that was too large to list, and may have included that lease.
    pub items: Vec<EventItem>,
}

/// One thing that an [`Event`] happened to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct EventItem {
    /// A key, or the name of a worker, a policy or a pool.
    pub subject: String,
    /// What was there before: a holder, a checkpoint, a pin, a policy.
    pub old: Option<String>,
    /// What is there now.
    pub new: Option<String>,
}

/// The busiest worker against the mean, from some moment on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BalanceSample {
    pub at_ms: u64,
    pub ratio: f64,
}

/// What the subjects of an event are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Subject {
    Lease,
    Worker,
    Other,
}

macro_rules! kinds {
    ($($variant:ident($subject:ident) = $words:literal,)*) => {
        /// What an [`Event`] was.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
        #[serde(rename_all = "kebab-case")]
        #[non_exhaustive]
        pub enum EventKind {
            $(#[doc = concat!("Its subjects: ", $words, ".")] $variant,)*
            /// A later release recorded it.
            #[serde(other)]
            Unknown,
        }

        impl EventKind {
            pub(crate) fn subject(self) -> Subject {
                match self {
                    $(Self::$variant => Subject::$subject,)*
                    Self::Unknown => Subject::Other,
                }
            }
        }

        impl Display for EventKind {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.pad(match self {
                    $(Self::$variant => $words,)*
                    Self::Unknown => "unknown",
                })
            }
        }
    };
}

kinds! {
    Moved(Lease) = "moved",
    Joined(Worker) = "joined",
    Rejoined(Worker) = "rejoined",
    Left(Worker) = "left",
    Lapsed(Worker) = "lapsed",
    Died(Worker) = "died",
    Elected(Worker) = "became leader",
    SetAside(Other) = "set aside",
    Added(Lease) = "added",
    Imported(Lease) = "imported",
    Removed(Lease) = "removed",
    Labelled(Lease) = "labelled",
    Paused(Lease) = "paused",
    Resumed(Lease) = "resumed",
    Rewound(Lease) = "rewound",
    MoveRequested(Lease) = "asked to move",
    MoveWithdrawn(Lease) = "move withdrawn",
    RunRequested(Lease) = "asked to run",
    RestartRequested(Lease) = "asked to restart",
    Pinned(Lease) = "pinned",
    Unpinned(Lease) = "unpinned",
    Drained(Worker) = "drained",
    Undrained(Worker) = "undrained",
    Frozen(Other) = "frozen",
    Thawed(Other) = "thawed",
    Uploaded(Other) = "uploaded",
    Discarded(Other) = "discarded",
    Shadowed(Other) = "shadowed",
    Activated(Other) = "activated",
    RolledBack(Other) = "rolled back",
    Resized(Other) = "resized",
    Resharded(Other) = "resharded",
    Required(Other) = "required",
    WarmUpFailed(Lease) = "failed to warm up",
}

impl EventKind {
    pub(crate) fn is_operator_action(self) -> bool {
        use EventKind::{
            Died, Elected, Joined, Lapsed, Left, Moved, Rejoined, SetAside, WarmUpFailed,
        };
        !matches!(
            self,
            Moved | Joined | Rejoined | Left | Lapsed | Died | Elected | SetAside | WarmUpFailed
        )
    }
}

impl Event {
    pub(crate) fn new(at_ms: u64, kind: EventKind, items: Vec<EventItem>) -> Self {
        Self { at_ms, kind, by: None, reason: None, worker_id: None, count: items.len(), items }
    }

    /// The part of it that concerns one lease or worker, if any does.
    pub(crate) fn filtered_by(&self, subject: Subject, name: &str) -> Option<Self> {
        let is_it = |side: &Option<String>| side.as_deref() == Some(name);
        let items = self.items.iter().filter(|item| match (subject, self.kind) {
            (Subject::Worker, EventKind::Moved | EventKind::WarmUpFailed) => {
                is_it(&item.old) || is_it(&item.new)
            }
            _ => self.kind.subject() == subject && item.subject == name,
        });
        let items: Vec<_> = items.cloned().collect();
        let unlisted = self.count.saturating_sub(self.items.len());
        let may_concern_it = unlisted > 0
            && (subject, self.kind.subject()) == (Subject::Lease, Subject::Lease)
            && self.kind.is_operator_action();
        (!items.is_empty() || may_concern_it).then(|| Self {
            count: if items.is_empty() { unlisted } else { items.len() },
            by: self.by.clone(),
            reason: self.reason.clone(),
            worker_id: self.worker_id.clone(),
            ..Self::new(self.at_ms, self.kind, items)
        })
    }
}

impl EventItem {
    pub(crate) fn of(subject: impl Display) -> Self {
        Self { subject: subject.to_string(), old: None, new: None }
    }

    pub(crate) fn was(self, old: Option<impl Display>) -> Self {
        Self { old: old.map(|it| it.to_string()), ..self }
    }

    pub(crate) fn now(self, new: Option<impl Display>) -> Self {
        Self { new: new.map(|it| it.to_string()), ..self }
    }

    /// Its approximate size as JSON.
    pub(super) fn bytes(&self) -> usize {
        ITEM_OVERHEAD
            + self.subject.len()
            + self.old.iter().chain(&self.new).map(String::len).sum::<usize>()
    }
}
