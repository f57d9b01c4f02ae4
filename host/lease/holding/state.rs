//! The states of a holding. It only moves forward through them.

use crate::LossReason;
use crate::runtime::Instant;

/// A deadline that has passed ends a holding too, whether or not this has been updated yet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum HoldingState {
    #[default]
    Running,
    /// The handler has been asked to stop, and may still checkpoint.
    Stopping { given_back: bool },
    /// Nothing more is written for the handler.
    Ended { reason: LossReason, at: Instant, given_back: bool },
}

impl HoldingState {
    pub fn after_stop_request(self, give_back: bool) -> Self {
        let given_back = give_back || self.was_given_back();
        match self {
            Self::Ended { reason, at, .. } => Self::Ended { reason, at, given_back },
            _ => Self::Stopping { given_back },
        }
    }

    pub fn was_given_back(self) -> bool {
        matches!(self, Self::Stopping { given_back: true } | Self::Ended { given_back: true, .. })
    }

    pub fn loss(self) -> Option<(LossReason, Instant)> {
        if let Self::Ended { reason, at, .. } = self { Some((reason, at)) } else { None }
    }
}
