//! What a taker wants, by KCL 2's rules.
//!
//! 1. It takes a lease whose counter has stood still for the lease duration.
//! 2. It takes one that it sees for the first time only if that has no owner.
//! 3. It breaks those two rules for a few leases a pass, to even out the counts.

use std::collections::BTreeMap;
use std::time::Duration;

/// After this many lease durations, a lease is very old.
const VERY_OLD: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub(super) struct TakeRules {
    pub cap: usize,
    pub steals_a_pass: usize,
    /// Very old leases are taken even beyond an even share.
    pub prefer_very_old: bool,
}

#[derive(Clone, Copy)]
pub(super) struct LeaseCandidate<'a> {
    pub holder: Option<&'a str>,
    pub still_for: Duration,
    /// This worker gave it back, or still has it.
    pub declined: bool,
}

/// Indices of candidates.
#[derive(Debug, PartialEq)]
pub(super) enum TakeChoice {
    Take(Vec<usize>),
    Steal(Vec<usize>),
}

impl TakeRules {
    /// Earlier candidates are preferred, so shuffle them, or every worker wants the same ones.
    pub fn choose(
        self,
        me: &str,
        leases: &[LeaseCandidate<'_>],
        lease_duration: Duration,
    ) -> TakeChoice {
        let live_holder =
            |it: &LeaseCandidate<'_>| it.holder.is_some() && it.still_for <= lease_duration;
        let pick = |most: usize, wanted: &dyn Fn(&LeaseCandidate<'_>) -> bool| -> Vec<usize> {
            let indices =
                (0..leases.len()).filter(|&it| !leases[it].declined && wanted(&leases[it]));
            indices.take(most).collect()
        };
        // A worker that holds nothing is invisible to the others.
        let mut counts = BTreeMap::from([(me, 0_usize)]);
        for holder in leases.iter().filter(|it| live_holder(it)).filter_map(|it| it.holder) {
            *counts.entry(holder).or_default() += 1;
        }
        let target = leases.len().div_ceil(counts.len()).min(self.cap);
        let (room, need) = (self.cap.saturating_sub(counts[me]), target.saturating_sub(counts[me]));

        let very_old = pick(room, &|it| it.still_for > lease_duration * VERY_OLD);
        if self.prefer_very_old && !very_old.is_empty() {
            return TakeChoice::Take(very_old);
        }
        let available = pick(need, &|it| !live_holder(it));
        if need == 0 || !available.is_empty() {
            return TakeChoice::Take(available);
        }
        let (victim, held) = counts.into_iter().max_by_key(|it| it.1).unwrap_or((me, 0));
        let fair = match held.checked_sub(target) {
            Some(0) => usize::from(need > 1),
            surplus => surplus.unwrap_or_default().min(need),
        };
        TakeChoice::Steal(pick(fair.min(self.steals_a_pass), &|it| it.holder == Some(victim)))
    }
}

#[cfg(test)]
mod tests {
    use super::TakeChoice::{Steal, Take};
    use super::*;

    const PLAIN: TakeRules =
        TakeRules { cap: usize::MAX, steals_a_pass: 1, prefer_very_old: false };

    /// A word for each lease: its holder or `-`, then `@` and the seconds for which its counter has
    /// stood still, then `!` if it is declined. The lease duration is 10 s.
    fn choose(rules: TakeRules, table: &str) -> TakeChoice {
        let leases = table.split_whitespace().map(|word| {
            let (declined, word) = (word.ends_with('!'), word.trim_end_matches('!'));
            let (holder, seconds) = word.split_once('@').unwrap_or((word, "0"));
            let still_for = Duration::from_secs(seconds.parse().unwrap());
            LeaseCandidate { holder: Some(holder).filter(|it| *it != "-"), still_for, declined }
        });
        rules.choose("me", &leases.collect::<Vec<_>>(), Duration::from_secs(10))
    }

    #[test]
    fn the_three_rules() {
        for (case, table, choice) in [
            ("an empty table", "", Take(vec![])),
            ("alone, it takes all that are free", "- - -", Take(vec![0, 1, 2])),
            ("but only its share among others", "a a - - - -", Take(vec![2, 3, 4])),
            ("the share rounds up", "a a - - -", Take(vec![2, 3, 4])),
            ("an expired lease is taken", "me a@11", Take(vec![1])),
            ("at exactly the duration it has not expired", "me a@10", Take(vec![])),
            ("a dead worker has no share", "me a@11 a@11 a@11", Take(vec![1, 2, 3])),
            ("its own expired lease is taken again", "me@11 a", Take(vec![0])),
            ("it steals nothing while one is free", "a a a a a -", Take(vec![5])),
            ("it steals one from the fullest", "b a a a a a", Steal(vec![1])),
            ("an even split is left alone", "me me a a", Take(vec![])),
            ("so is one that differs by one", "me a a", Steal(vec![])),
            ("two short of the share, it steals from one at it", "a a b b", Steal(vec![2])),
            ("with more workers than leases, it goes without", "a b", Steal(vec![])),
            ("unless another has two", "a a", Steal(vec![0])),
            ("what it gave back is for others", "-! - a a", Take(vec![1])),
            ("also when it steals", "a! a a a", Steal(vec![1])),
        ] {
            assert_eq!(choose(PLAIN, table), choice, "{case}");
        }
    }

    #[test]
    fn the_settings() {
        let capped = TakeRules { cap: 2, ..PLAIN };
        let greedy = TakeRules { steals_a_pass: 9, ..PLAIN };
        let eager = TakeRules { prefer_very_old: true, ..PLAIN };
        for (case, rules, table, choice) in [
            ("the cap limits takes", capped, "me - - -", Take(vec![1])),
            ("and steals", capped, "me me a a a a a a", Take(vec![])),
            ("more steals stop at the share", greedy, "a a a a a a", Steal(vec![0, 1, 2])),
            ("and at the victim's", greedy, "a a a a b b b b b", Steal(vec![4, 5])),
            ("the very old wait for a share", PLAIN, "me me a b@31", Take(vec![])),
            ("unless they are preferred", eager, "me me a b@31", Take(vec![3])),
            ("to those just expired", eager, "b@11 b@31", Take(vec![1])),
            (
                "but not beyond the cap",
                TakeRules { cap: 2, ..eager },
                "me b@31 b@31",
                Take(vec![1]),
            ),
        ] {
            assert_eq!(choose(rules, table), choice, "{case}");
        }
    }
}
