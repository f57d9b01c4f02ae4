//! Which leases to move between two workers.

use crate::plan::{EPSILON, Plan, Ranked};

/// One lease for the receiver, and any lighter ones that come back in exchange.
pub struct Trade {
    pub give: Ranked,
    pub take_back: Vec<Ranked>,
}

/// A giver and a receiver, and the weight that may pass between them.
pub struct Pair<'a, F> {
    plan: &'a Plan<'a>,
    from: usize,
    pub to: usize,
    may_move: F,
    /// This much makes their levels equal.
    ideal: f64,
    /// Halfway from there to merely swapping which is the busier. A lease that stays below this
    /// leaves the two so much closer that noise will not send it back.
    limit: f64,
}

impl<'a, F: Fn(Ranked, usize, usize) -> bool> Pair<'a, F> {
    pub fn new(plan: &'a Plan<'a>, from: usize, to: usize, may_move: F) -> Self {
        let (giver, receiver) = (&plan.workers[from], &plan.workers[to]);
        let gap = giver.level() - receiver.level();
        let ideal = gap / (1.0 / giver.speed + 1.0 / receiver.speed);
        Self { plan, from, to, may_move, ideal, limit: ideal.midpoint(gap * receiver.speed) }
    }

    pub fn with_at_most(self, weight: f64) -> Self {
        Self { limit: self.limit.min(weight), ..self }
    }

    /// Of the leases that help, the heaviest that leaves the giver the busier and at its share. If
    /// that weighs less than `enough`, the lightest that is enough, or else the heaviest.
    pub fn single(&self, enough: f64) -> Option<Trade> {
        let giver = &self.plan.workers[self.from];
        let helpful = up_to(&giver.spare, self.limit);
        let modest = up_to(helpful, self.ideal.min(giver.load - giver.share) + EPSILON);
        let (too_light, sufficient) = helpful.split_at(up_to(helpful, enough - EPSILON).len());
        let may_give = |lease: &&Ranked| (self.may_move)(**lease, self.from, self.to);
        let give = (modest.get(too_light.len()..).unwrap_or_default().iter().rfind(may_give))
            .or_else(|| sufficient.iter().find(may_give))
            .or_else(|| too_light.iter().rfind(may_give))?;
        Some(Trade { give: *give, take_back: Vec::new() })
    }

    /// The lightest lease that is too heavy to go alone, for lighter ones, within the budget.
    pub fn exchange(&self) -> Option<Trade> {
        let (giver, receiver) = (&self.plan.workers[self.from], &self.plan.workers[self.to]);
        let too_heavy = &giver.spare[up_to(&giver.spare, self.limit).len()..];
        let give = *too_heavy.iter().find(|&&lease| (self.may_move)(lease, self.from, self.to))?;
        let most_back = (giver.room + 1).min(self.plan.budget as i64 - 1);

        let group = |lease: Ranked| self.plan.rules.group(lease.index);
        let mut net = give.value();
        let mut take_back = Vec::new();
        let mut offered = receiver.spare.as_slice();
        while net > self.limit && (take_back.len() as i64) < most_back {
            // The net weight stays above half the ideal, or the exchange would not be worth its moves.
            let light = up_to(offered, net - self.ideal / 2.0);
            // Each move is judged alone, so no two may be of one group.
            let is_peer =
                |it| group(it).is_some() && take_back.iter().any(|&back| group(back) == group(it));
            let may_return = |&it: &Ranked| (self.may_move)(it, self.to, self.from) && !is_peer(it);
            let back = light.iter().rposition(may_return)?;
            net -= light[back].value();
            take_back.push(light[back]);
            offered = &light[..back];
        }
        (self.ideal > EPSILON && net <= self.limit).then_some(Trade { give, take_back })
    }
}

fn up_to(leases: &[Ranked], weight: f64) -> &[Ranked] {
    &leases[..leases.partition_point(|lease| lease.value() <= weight)]
}
