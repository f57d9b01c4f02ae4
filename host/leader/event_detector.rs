//! Noticing what belongs in the history: who came and went, what moved, and how even the fleet is.

use std::collections::BTreeSet;

use super::Candidate;
use super::delayed_moves::DelayedMoves;
use crate::fleet::rows::PolicyHealth;
use crate::fleet::view::FleetView;
use crate::history::{Event, EventItem, EventKind, HistoryWriter};
use crate::member::{MemberRole, MemberRow};
use crate::names::MemberId;
use crate::placement::PlacementState;
use crate::runtime::Env;

/// A worker that joined more than this many of its lease durations ago is not recorded by a new leader.
const RECENT: u64 = 6;

pub(super) struct EventDetector {
    env: Env,
    history: HistoryWriter,
    /// Each member, with whether it had ended.
    seen: BTreeSet<(MemberId, bool)>,
    delayed_moves: DelayedMoves,
    set_aside: bool,
    ratio: Option<f64>,
    /// This round's events, which are written as one page.
    events: Vec<Event>,
}

impl EventDetector {
    pub fn new(candidate: &Candidate<'_>) -> Self {
        let env = candidate.client.env.clone();
        let leader = vec![EventItem::of(&candidate.member.own_row().borrow().row.name)];
        Self {
            history: HistoryWriter::new(candidate.client.clone(), candidate.member.timing.lease),
            events: vec![Event::new(env.wall_ms(), EventKind::Elected, leader)],
            env,
            seen: BTreeSet::new(),
            delayed_moves: DelayedMoves::default(),
            set_aside: false,
            ratio: None,
        }
    }

    pub fn note_plan(
        &mut self,
        placement: &PlacementState,
        view: &FleetView,
        policy: &PolicyHealth,
    ) {
        self.delayed_moves.advance(placement);
        self.events.extend(
            self.history.by_reason(EventKind::WarmUpFailed, self.delayed_moves.failed(view)),
        );
        self.events.extend(self.history.moves(self.delayed_moves.made(placement)));
        let balance = placement.resulting_balance();
        self.ratio = balance.load_ratio.or(balance.count_ratio);
        if !std::mem::replace(&mut self.set_aside, policy.set_aside) && policy.set_aside {
            let name = policy.of.iter().map(|it| EventItem::of(&it.name)).collect();
            let reason = policy.failure.as_ref().map(|failure| failure.cause.clone());
            let event = Event::new(self.env.wall_ms(), EventKind::SetAside, name);
            self.events.push(Event { reason, ..event });
        }
    }

    /// Only the moves whose assignments were written.
    pub fn note_moves(
        &mut self,
        placement: &PlacementState,
        view: &FleetView,
        written: &BTreeSet<MemberId>,
    ) {
        let immediate = placement.moves().filter(|step| !self.delayed_moves.includes(&step.key));
        let made = immediate.filter(|step| {
            let assignees = view.leases.assignees(&step.key);
            match step.to {
                Some(_) => assignees.iter().any(|id| written.contains(id)),
                None => assignees.is_empty(),
            }
        });
        let items = made.map(|step| {
            let last_holder =
                || Some(view.members.row(view.leases.row(&step.key)?.holder?)?.name.clone());
            let item = EventItem::of(&step.key).was(step.from.clone().or_else(last_holder));
            (step.reason, item.now(step.to))
        });
        self.events.extend(self.history.moves(items));
    }

    pub fn end_round(&mut self, view: &FleetView) {
        let now_ms = self.env.wall_ms();
        let mut seen = BTreeSet::new();
        for (id, row) in view.members.rows().filter(|(_, row)| row.role == MemberRole::Worker) {
            let recent = now_ms.saturating_sub(row.joined_at_ms) / RECENT < row.duration_ms;
            let changes = [(false, recent), (true, row.ended)];
            for (ended, _) in changes.into_iter().filter(|&(_, happened)| happened) {
                seen.insert((id, ended));
                if !self.seen.contains(&(id, ended)) {
                    let (kind, at_ms) = if ended { ending(row) } else { joining(row) };
                    let event = Event::new(at_ms.min(now_ms), kind, vec![EventItem::of(&row.name)]);
                    self.events.push(Event { worker_id: Some(id.into()), ..event });
                }
            }
        }
        self.seen = seen;
        self.history.record(std::mem::take(&mut self.events));
        if let Some(ratio) = self.ratio {
            self.history.sample_balance(ratio);
        }
    }
}

fn joining(row: &MemberRow) -> (EventKind, u64) {
    let kind = if row.predecessor.is_some() { EventKind::Rejoined } else { EventKind::Joined };
    (kind, row.joined_at_ms)
}

fn ending(row: &MemberRow) -> (EventKind, u64) {
    let ran_out_ms = row.beat_at_ms.saturating_add(row.duration_ms);
    match row.successor {
        Some(_) => (EventKind::Lapsed, row.beat_at_ms),
        None if row.leaving => (EventKind::Left, row.beat_at_ms),
        None => (EventKind::Died, ran_out_ms),
    }
}
