//! Becoming the leader, and giving way.
//!
//! Standbys read the whole fleet at every beat, so they can lead at once. Every other worker looks at
//! leadership once in a lease duration, in case the leader and its standbys die together.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::policy_loader::PolicyLoader;
use super::{KeySource, Leader};
use crate::fleet::rows::{LEADER, PolicyHealth, Report};
use crate::fleet::view::{FleetView, Leadership, Reflector};
use crate::lease::{HeldLease, LeaseRef, LeaseRow};
use crate::member::{Member, Observation};
use crate::names::{Incarnation, Labels, MemberId};
use crate::policy::Sandbox;
use crate::runtime::lock;
use crate::store::{Client, Condition, Kind, StoreResult, Unreadable, Written};

/// A leader that completes no round for this many lease durations gives way.
const STALL_LIMIT: u32 = 3;
/// In beats. In a large fleet some other worker would see a vacancy first, and would then have to
/// read every lease before it could lead.
const STANDBYS_HEAD_START: u32 = 2;

/// What a process needs in order to lead. It outlasts a lapse.
pub(crate) struct Elector {
    pub client: Client,
    pub sandbox: Arc<Sandbox>,
    pub restart_grace: Duration,
    pub key_source: Option<Arc<dyn KeySource>>,
    pub leaving: CancellationToken,
    /// The default while this process does not lead.
    pub policy_health: Mutex<PolicyHealth>,
}

/// One member that may lead.
pub(super) struct Candidate<'a> {
    pub elector: &'a Elector,
    pub client: &'a Client,
    pub member: &'a Arc<Member>,
    pub expect_assignment: &'a Notify,
}

impl Elector {
    /// Never returns. It notifies `expect_assignment` when the member's own assignment may change.
    pub async fn campaign(&self, member: &Arc<Member>, expect_assignment: &Notify) {
        campaign(&Candidate { elector: self, client: &self.client, member, expect_assignment })
            .await;
    }

    pub fn add_to(&self, report: &mut Report) {
        report.policy = lock(&self.policy_health).clone();
        report.warnings = self.key_source.iter().flat_map(|source| source.warnings()).collect();
    }
}

async fn campaign(candidate: &Candidate<'_>) {
    let (env, timing) = (&candidate.client.env, candidate.member.timing);
    let mut own_row = candidate.member.own_row();
    let mut reflector = Reflector::new(candidate.client.clone(), timing);
    let mut policies =
        PolicyLoader::new(candidate.client.clone(), Arc::clone(&candidate.elector.sandbox), timing);
    // A leader that was seen at work has appointed standbys.
    let mut expects_standbys = false;
    loop {
        let (standby, started) = (own_row.borrow().row.standby, env.now());
        if !standby && reflector.view.leases.is_loaded() {
            reflector = Reflector::new(candidate.client.clone(), timing);
        }
        let looked = if standby {
            watch_fleet(candidate, &mut reflector, &mut policies).await
        } else {
            watch_leader(candidate, &mut reflector).await
        };
        let view = &reflector.view;
        let vacant = vacancy(view, candidate.member.id).is_some();
        if vacant && std::mem::take(&mut expects_standbys) && !standby {
            env.sleep(timing.beat() * STANDBYS_HEAD_START).await;
            continue;
        }
        let leader = view.leadership.holder().and_then(|id| view.members.get(id));
        expects_standbys |= !vacant && leader.is_some_and(Observation::was_seen_beating);
        let claimed = match looked {
            Ok(()) => claim(candidate, &reflector.view).await,
            Err(error) => Err(error),
        };
        match claimed {
            Ok(Some(held)) => {
                lead(candidate, held, &mut reflector, &mut policies).await;
                // If it gave way because its rounds stalled, someone else should go first.
                env.sleep(timing.lease).await;
                reflector = Reflector::new(candidate.client.clone(), timing);
            }
            Ok(None) if standby => {
                let (next_beat, next_ending) =
                    (started + timing.beat(), reflector.view.members.next_due());
                env.sleep_until(next_ending.map_or(next_beat, |due| due.min(next_beat))).await;
            }
            Ok(None) => {
                let known = reflector.view.leadership.holder().is_some();
                let pause = if known { timing.lease } else { timing.beat() };
                env.within(pause, own_row.wait_for(|own| own.row.standby)).await;
            }
            Err(error) => {
                tracing::debug!(%error, "could not check on the leader");
                env.sleep(env.jitter(timing.beat())).await;
            }
        }
    }
}

pub(super) async fn watch_fleet(
    candidate: &Candidate<'_>,
    reflector: &mut Reflector,
    policies: &mut PolicyLoader,
) -> StoreResult<()> {
    reflector.read_members().await?;
    if reflector
        .view
        .members
        .declare_silent_members_dead(&candidate.client, candidate.member.timing.retry())
        .await
        > 0
    {
        candidate.expect_assignment.notify_one();
    }
    reflector.read_the_rest().await?;
    policies.follow(&reflector.view.settings);
    Ok(())
}

async fn watch_leader(candidate: &Candidate<'_>, reflector: &mut Reflector) -> StoreResult<()> {
    reflector.read_leader().await?;
    reflector
        .view
        .members
        .declare_silent_members_dead(&candidate.client, candidate.member.timing.retry())
        .await;
    Ok(())
}

async fn claim(candidate: &Candidate<'_>, view: &FleetView) -> StoreResult<Option<HeldLease>> {
    let row = match &view.leadership {
        _ if candidate.elector.leaving.is_cancelled() => None,
        Leadership::Row(_) => vacancy(view, candidate.member.id).cloned(),
        Leadership::Absent => create(candidate, Condition::absent()).await?,
        // No promise rests on there being one leader, so a damaged row can simply be replaced.
        Leadership::Unreadable(Unreadable::Malformed(_)) => {
            create(candidate, Condition::present()).await?
        }
        Leadership::Unreadable(Unreadable::Newer(_)) => None,
    };
    let Some(row) = row else { return Ok(None) };
    let (member, client) = (Arc::clone(candidate.member), candidate.client.clone());
    Ok(LeaseRef { member, client, kind: Kind::Control, key: LEADER.to_owned() }.take(row, 0).await)
}

/// The row of leadership, if this member may take it.
fn vacancy(view: &FleetView, me: MemberId) -> Option<&LeaseRow> {
    let Leadership::Row(row) = &view.leadership else { return None };
    let has_ended = |id| view.members.has_ended(id, row.holder_duration());
    row.holder.is_none_or(|id| id == me || has_ended(id)).then_some(row)
}

async fn create(candidate: &Candidate<'_>, condition: Condition) -> StoreResult<Option<LeaseRow>> {
    let row = LeaseRow::new(Incarnation(candidate.client.env.random()), Vec::new(), Labels::new());
    let outcome =
        candidate.client.write(Kind::Control, LEADER, &condition, &row.creation().change).await?;
    Ok(matches!(outcome, Written::Applied(_)).then_some(row))
}

async fn lead(
    candidate: &Candidate<'_>,
    mut held: HeldLease,
    reflector: &mut Reflector,
    policies: &mut PolicyLoader,
) {
    tracing::info!("this worker is now the leader");
    let (env, timing) = (&candidate.client.env, candidate.member.timing);
    let (rounds, mut progress) = watch::channel(());
    let leading = async {
        if !reflector.view.leases.is_loaded() {
            // Workers that start together should all be there for the first placement.
            env.sleep(timing.beat() / 2).await;
        }
        Leader::new(candidate, reflector, policies).run(rounds).await;
    };
    let stalled = async {
        while let Some(Ok(())) = env.within(timing.lease * STALL_LIMIT, progress.changed()).await {}
    };
    tokio::select! {
        biased;
        () = leading => {}
        () = stalled => tracing::warn!("the leader's rounds have stalled, so it gives way"),
    }
    held.release().await;
}
