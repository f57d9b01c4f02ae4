//! Which leases to move between two workers.

use crate::board::{Ranked, Seat};

/// One lease for the receiver, and any lighter ones that come back in exchange.
pub struct Trade {
    pub give: Ranked,
    pub take_back: Vec<Ranked>,
}

/// The weight that may pass from one worker to another.
struct Window {
    /// This much makes their levels equal.
    ideal: f64,
    /// Halfway from there to merely swapping which is the busier. A lease that stays below this
    /// leaves the two so much closer that noise will not send it back.
    limit: f64,
}

impl Window {
    fn between(giver: &Seat, receiver: &Seat) -> Self {
        let gap = giver.level() - receiver.level();
        let ideal = gap / (giver.cost + receiver.cost);
        let limit = ideal.midpoint(gap / receiver.cost);
        Self { ideal, limit }
    }
}

/// The heaviest lease that weighs no more than `wanted`, or else the lightest, if it helps.
pub fn single(giver: &Seat, receiver: &Seat, wanted: f64) -> Option<Trade> {
    let limit = Window::between(giver, receiver).limit;
    let fitting = up_to(&giver.spare, wanted.min(limit));
    let give = *fitting.last().or(giver.spare.first())?;
    let take_back = Vec::new();
    (give.value() <= limit).then_some(Trade { give, take_back })
}

/// The lightest lease that is too heavy to go alone, for lighter ones, in at most `budget` moves.
pub fn exchange(giver: &Seat, receiver: &Seat, budget: usize) -> Option<Trade> {
    let Window { ideal, limit } = Window::between(giver, receiver);
    let give = *giver.spare.get(up_to(&giver.spare, limit).len())?;
    let most_back = (giver.room + 1).min(budget as i64 - 1);

    let mut net = give.value();
    let mut take_back = Vec::new();
    let mut offered = receiver.spare.as_slice();
    while net > limit && (take_back.len() as i64) < most_back {
        // The net weight stays above half the ideal, or the exchange would not be worth its moves.
        let (&lease, lighter) = up_to(offered, net - ideal / 2.0).split_last()?;
        net -= lease.value();
        take_back.push(lease);
        offered = lighter;
    }
    (ideal > 0.0 && net <= limit).then_some(Trade { give, take_back })
}

fn up_to(leases: &[Ranked], weight: f64) -> &[Ranked] {
    &leases[..leases.partition_point(|lease| lease.value() <= weight)]
}
