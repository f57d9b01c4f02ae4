//! Building a decision.

use crate::{Decision, Move};

impl Decision {
    /// Gives a lease to a worker, both by index. Make the most important moves first.
    ///
    /// The reason is a short phrase for operators; use only a few different ones.
    pub fn assign(&mut self, lease: usize, to: usize, reason: &str) {
        let known = self.reasons.iter().rposition(|known| known == reason);
        let reason = known.unwrap_or_else(|| {
            self.reasons.push(reason.into());
            self.reasons.len() - 1
        });
        self.moves.push(Move { lease: lease as u32, to: to as u32, reason: reason as u32 });
    }
}

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Decision {
    fn default() -> Self {
        Self { moves: Vec::new(), reasons: Vec::new(), state: Vec::new() }
    }
}

/// Lets a policy that cannot fail return a bare decision.
impl From<Decision> for Result<Decision, String> {
    fn from(decision: Decision) -> Self {
        Ok(decision)
    }
}
