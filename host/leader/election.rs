//! Becoming the leader, and giving way.
//!
//! Standbys keep a view of the whole fleet, so they can lead at once. Every other worker looks at
//! leadership once in a lease duration, in case the leader and its standbys die together.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::pacer::Pacer;
use super::policy_loader::PolicyLoader;
use super::{KeySource, Leader, resting};
use crate::fleet::rows::{LEADER, PolicyHealth, Report};
use crate::fleet::view::{FleetView, Leadership, Reflector};
use crate::lease::{HeldLease, LeaseRef, LeaseRow};
use crate::member::{Member, Observation, end_topic};
use crate::names::{Incarnation, Labels, MemberId};
use crate::policy::Sandbox;
use crate::runtime::lock;
use crate::store::{Client, Condition, Hints, Kind, StoreResult, Unreadable, Written};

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
    let own_row = candidate.member.own_row();
    let mut reflector = Reflector::new(candidate.client.clone(), timing);
    let mut policies =
        PolicyLoader::new(candidate.client.clone(), Arc::clone(&candidate.elector.sandbox), timing);
    // A leader that was seen at work has appointed standbys.
    let mut expects_standbys = false;
    let (mut pacer, mut leader_end) = (None, None);
    loop {
        let (standby, started) = (own_row.borrow().row.standby, env.now());
        if !standby && reflector.view.leases.is_loaded() {
            reflector = Reflector::new(candidate.client.clone(), timing);
        }
        pacer.take_if(|_| !standby);
        let looked = if standby {
            let pacer = pacer.get_or_insert_with(|| Pacer::new(candidate));
            watch_fleet(candidate, &mut reflector, &mut policies, pacer).await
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
                let pacer = pacer.take().unwrap_or_else(|| Pacer::new(candidate));
                lead(candidate, held, &mut reflector, &mut policies, pacer).await;
                // If it gave way because its rounds stalled, someone else should go first.
                env.sleep(timing.lease).await;
                reflector = Reflector::new(candidate.client.clone(), timing);
            }
            Ok(None) if let Some(pacer) = &mut pacer => {
                if !resting::rest(candidate, &mut reflector.view).await {
                    pacer.wait(started, &reflector.view).await;
                }
            }
            Ok(None) => {
                let pause = if expects_standbys { timing.lease } else { timing.beat() };
                let leader = reflector.view.leadership.holder();
                env.within(pause, await_promotion(candidate, leader, &mut leader_end)).await;
            }
            Err(error) => {
                tracing::debug!(%error, "could not check on the leader");
                env.sleep(env.jitter(timing.beat())).await;
            }
        }
    }
}

/// Completes when this worker is made a standby, or on a hint that the leader has ended.
async fn await_promotion(
    candidate: &Candidate<'_>,
    leader: Option<MemberId>,
    leader_end: &mut Option<(MemberId, Hints)>,
) {
    if leader != leader_end.as_ref().map(|(watched, _)| *watched) {
        *leader_end = leader.map(|id| (id, candidate.client.watch(&end_topic(id))));
    }
    let mut own_row = candidate.member.own_row();
    let hint = OptionFuture::from(leader_end.as_mut().map(|(_, hints)| hints.next()));
    tokio::select! {
        biased;
        _ = own_row.wait_for(|own| own.row.standby) => {}
        Some(_) = hint => {}
    }
}

pub(super) async fn watch_fleet(
    candidate: &Candidate<'_>,
    reflector: &mut Reflector,
    policies: &mut PolicyLoader,
    pacer: &Pacer,
) -> StoreResult<()> {
    let bills_reads = candidate.client.limits().bills_reads;
    let leads = reflector.view.leadership.holder() == Some(candidate.member.id);
    if bills_reads && leads {
        reflector.reread_members(candidate.member).await?;
    } else {
        reflector.read_members().await?;
    }
    if reflector
        .view
        .members
        .declare_silent_members_dead(candidate.client, candidate.member.timing.retry())
        .await
        > 0
    {
        candidate.expect_assignment.notify_one();
    }
    reflector.sweep_interval = pacer.sweep_interval();
    reflector.read_the_rest().await?;
    // A standby that has rested is never the first to declare a death, and must not learn last.
    if bills_reads && !leads && resting::has_silent_worker(&reflector.view) {
        candidate.expect_assignment.notify_one();
    }
    policies.follow(&reflector.view.settings);
    Ok(())
}

async fn watch_leader(candidate: &Candidate<'_>, reflector: &mut Reflector) -> StoreResult<()> {
    reflector.read_leader().await?;
    reflector
        .view
        .members
        .declare_silent_members_dead(candidate.client, candidate.member.timing.retry())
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
    let leadership = LeaseRef { member, client, kind: Kind::Control, key: LEADER.to_owned() };
    Ok(leadership.take(row, 0, None).await)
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
    pacer: Pacer,
) {
    tracing::info!("this worker is now the leader");
    let (env, timing) = (&candidate.client.env, candidate.member.timing);
    let (rounds, mut progress) = watch::channel(());
    let leading = async {
        let view = &reflector.view;
        let last_leader = view.leadership.holder().and_then(|id| view.members.row(id));
        let is_failover = last_leader.is_some_and(|row| !row.leaving);
        if !view.leases.is_loaded() && !is_failover {
            // Workers that start together should all be there for the first placement.
            env.sleep(timing.beat() / 2).await;
        }
        Leader::new(candidate, reflector, policies, pacer).run(rounds).await;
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
