//! One seed's mix of faults and changes, played on a fleet.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use leasehold::store::Kind;
use leasehold::unstable::Executor;
use tokio_util::sync::CancellationToken;

use super::hints::HintFaults;
use super::locks::Place;
use super::network::{Outage, Weather};
use super::operator::{self, Command, KEYS, NAMES};
use super::scheduler::{EXECUTORS, ProcessId};
use super::snapshot::Snapshot;
use super::work::{Mischief, Work};
use super::world::World;
use super::{BEAT, D, claimants, kcl, requirements, services};

#[derive(Clone, Copy, Debug)]
enum Event {
    Join,
    Leave,
    Crash,
    CrashAndRestart,
    Freeze,
    StallOneLane,
    Outage(Outage),
    OutageForAll,
    /// Replies slow to the edge of their timeout, and then stop.
    FadeOut,
    /// The leader is given work, and its writes land long after it has been replaced.
    DeposeLeader,
    /// A worker misses some beats, and the leader dozes off just as it is told so.
    StaleSighting,
    Machine(MachineFault),
    Operator(Command),
    Resize,
    Kcl(kcl::Change),
    /// These last beyond the storm.
    BreakWorker,
    PoisonKey,
    StickProtocol,
    /// The store is put back to how it was a while ago.
    Restore,
    /// A lease is moved, and the store loses the release that follows.
    LoseRelease,
    EmptyStore,
    LoseMemberRow,
}

/// For processes that share machines.
#[derive(Clone, Copy, Debug)]
enum MachineFault {
    Reboot,
    CrashAndLeaveDescendant,
    DeleteLockFile,
    ReplaceLockFile,
}

#[derive(Clone, Copy, PartialEq)]
enum Fleet {
    /// Up to 11 leases, on workers whose durations are alike.
    Small,
    /// The same, with lease durations from a fifth of D to [`LONGEST_DURATION`].
    Mixed,
    /// Hundreds of leases, on dozens of such workers.
    Large,
    Claimants,
    Kcl,
}

pub const LONGEST_DURATION: Duration = D.saturating_mul(3);

static MANY_NAMES: LazyLock<Vec<String>> =
    LazyLock::new(|| (0..40).map(|number| format!("worker-{number}")).collect());

#[derive(Clone, Copy)]
enum Sequel {
    Thaw(ProcessId),
    Weather(ProcessId, Weather),
    Start(&'static str),
    Crash(ProcessId),
    EndDescendants(ProcessId),
}

pub struct Storm {
    rng: Rng,
    fleet: Fleet,
    requires_labels: bool,
    snapshot: Snapshot,
    /// The machines that processes share. With none, each has its own.
    machines: Vec<Place>,
    /// Each seed leaves some kinds of fault out, so that the others come thick enough to meet.
    events: Vec<Event>,
    mischief: Vec<Mischief>,
    weather: Weather,
    gap: Duration,
    length: Duration,
    calm: CancellationToken,
    sequels: BTreeMap<(Duration, u64), Sequel>,
}

fn some_of<T>(rng: &mut Rng, all: impl IntoIterator<Item = T>) -> Vec<T> {
    let share = [0.25, 0.5, 0.9][rng.usize(..3)];
    all.into_iter().filter(|_| rng.f64() < share).collect()
}

impl Storm {
    pub fn new(world: &mut World) -> Self {
        let mut rng = world.scheduler.rng();
        world.skewed_clocks = rng.u8(..4) > 0;
        world.wrong_dates = world.skewed_clocks;
        let faults = [
            Event::Leave,
            Event::Crash,
            Event::CrashAndRestart,
            Event::Freeze,
            Event::StallOneLane,
            Event::Outage(Outage::Errors),
            Event::Outage(Outage::Silence),
            Event::Outage(Outage::Rounds),
            Event::OutageForAll,
            Event::FadeOut,
            Event::DeposeLeader,
            Event::StaleSighting,
        ];
        let mut events = some_of(&mut rng, faults);
        events.extend(some_of(&mut rng, Command::ALL).into_iter().map(Event::Operator));
        events.push(Event::Join);
        let mut chance = |most: f64| if rng.bool() { most * rng.f64() } else { 0.0 };
        let weather = Weather {
            slow: chance(0.2),
            lose_request: chance(0.05),
            lose_reply: chance(0.15),
            land_late: chance(0.2),
            throttle: chance(0.5),
            short_pages: chance(1.0) > 0.3,
            ..Weather::default()
        };
        let hint_faults = HintFaults {
            lose: chance(0.5),
            delay: chance(0.3),
            repeat: chance(0.3),
            forge: chance(0.3),
        };
        match rng.u8(..4) {
            0 => {}
            1 => world.bill_reads(),
            _ => world.hints().pass(hint_faults),
        }
        // A long and gentle storm gives the collector time to work.
        let (length, gap) =
            if rng.u8(..4) == 0 { (D * 20, D / 2) } else { (D * 6, BEAT * rng.u32(1..5)) };
        let mischief = some_of(&mut rng, Mischief::ALL);
        let mut machines = Vec::new();
        if rng.clone().u8(..3) == 0 {
            use MachineFault::*;
            machines.extend((0..rng.u32(1..=2)).map(|folder| Place { folder, ..Place::default() }));
            let faults = [Reboot, CrashAndLeaveDescendant, DeleteLockFile, ReplaceLockFile];
            events.extend(some_of(&mut rng, faults).into_iter().map(Event::Machine));
        }
        let storm = Self {
            rng,
            machines,
            fleet: Fleet::Small,
            requires_labels: false,
            snapshot: Snapshot::default(),
            events,
            mischief,
            weather,
            gap,
            length,
            calm: CancellationToken::new(),
            sequels: BTreeMap::new(),
        };
        world.journal.write("storm", None, || {
            format!("{:?} {:?} {:?}", storm.events, storm.mischief, storm.weather)
        });
        storm
    }

    /// The same faults, for processes that use permits.
    pub fn among_claimants(world: &mut World) -> Self {
        let mut storm = Self { fleet: Fleet::Claimants, length: D * 6, ..Self::new(world) };
        storm.events.retain(|event| !matches!(event, Event::Operator(_)));
        storm.events.extend(storm.rng.bool().then_some(Event::Resize));
        // A fleet's leader ends and collects the claimants of its application too.
        if storm.rng.u8(..8) == 0 {
            world.start("worker");
        }
        storm
    }

    /// The same faults, for workers that prepare and give addresses.
    pub fn among_services(world: &mut World) -> Self {
        let mut storm = Self::new(world);
        services::set_up(world, storm.calm.clone());
        storm.events.extend([Event::Join, Event::Leave, Event::Crash]);
        storm
    }

    /// The same faults, under policies that are mostly hostile, with labels that change.
    pub fn with_required_labels(world: &mut World) -> Self {
        use Command::{ActivateBad, ChangeRequirements, Relabel};
        let mut storm = Self { requires_labels: true, ..Self::new(world) };
        requirements::set_up(world, &mut storm.rng);
        let commands = [ActivateBad, ActivateBad, Relabel, Relabel, ChangeRequirements];
        storm.events.extend(commands.map(Event::Operator));
        storm.events.push(Event::DeposeLeader);
        storm
    }

    /// The same faults, for workers and leaders on a KCL table.
    pub fn on_a_kcl_table(world: &mut World) -> Self {
        let mut storm = Self { fleet: Fleet::Kcl, length: D * 12, ..Self::new(world) };
        storm.gap = BEAT * storm.rng.u32(2..8);
        storm.machines.clear();
        storm.events.retain(|event| {
            !matches!(event, Event::Operator(_) | Event::StaleSighting | Event::Machine(_))
        });
        storm.events.extend(some_of(&mut storm.rng, [Event::Outage(Outage::Delay(kcl::DELAY))]));
        storm.events.extend(some_of(&mut storm.rng, kcl::Change::ALL).into_iter().map(Event::Kcl));
        kcl::set_up_at_random(world, &mut storm.rng);
        storm
    }

    /// Also faults that last, and stores that lose writes.
    pub fn with_lasting_faults(world: &mut World) -> Self {
        let mut storm = Self { fleet: Fleet::Mixed, length: D * 8, ..Self::new(world) };
        let lasting = [
            Event::BreakWorker,
            Event::PoisonKey,
            Event::StickProtocol,
            Event::LoseMemberRow,
            Event::Outage(Outage::Delay(D * 14)),
        ];
        storm.events.extend(some_of(&mut storm.rng, [lasting, lasting].concat()));
        if storm.rng.bool() {
            // Tokens outlast such a loss only if dates are about right.
            world.wrong_dates = false;
            storm.events.extend([
                Event::Restore,
                Event::Restore,
                Event::LoseRelease,
                Event::EmptyStore,
            ]);
        }
        storm
    }

    pub fn on_a_large_fleet(world: &mut World) -> Self {
        let mut storm =
            Self { fleet: Fleet::Large, gap: BEAT * 2, ..Self::with_lasting_faults(world) };
        storm.length = D * 5;
        storm.events.extend([Event::BreakWorker, Event::PoisonKey, Event::StickProtocol]);
        storm
    }

    pub fn rage(mut self, world: &mut World) {
        let keys = &KEYS[..self.rng.usize(1..=KEYS.len())];
        if self.fleet != Fleet::Kcl {
            world.operate(async move |admin| admin.add_keys(keys).await).unwrap();
        }
        for name in &NAMES[..self.rng.usize(1..=4)] {
            self.start(world, name);
        }
        if self.fleet == Fleet::Large {
            let keys = (KEYS.len()..self.rng.usize(200..500)).map(|number| format!("key-{number}"));
            world.operate(async move |admin| admin.add_keys(keys).await).unwrap();
            for name in &MANY_NAMES[..self.rng.usize(24..=MANY_NAMES.len())] {
                self.start(world, name);
            }
        }
        world.set_all_weather(self.weather);
        let end = world.now() + self.length;
        while world.now() < end {
            let next_event = world.now() + (self.gap * 2).mul_f64(self.rng.f64());
            while let Some(due) = self.sequels.first_entry().filter(|it| it.key().0 <= next_event) {
                world.run_for(due.key().0.saturating_sub(world.now()));
                let sequel = due.remove();
                self.follow_up(world, sequel);
            }
            world.run_for(next_event.saturating_sub(world.now()));
            let event = self.events[self.rng.usize(..self.events.len())];
            self.strike(world, event);
        }
        self.calm.cancel();
        world.set_all_weather(Weather::default());
        world.workers.keys().for_each(|&process| world.thaw(process));
        let stuck = world.checker.facts().stuck.clone();
        stuck.into_iter().for_each(|process| world.stall(process, &[Executor::Protocol]));
    }

    fn start(&mut self, world: &mut World, name: &'static str) {
        if !self.machines.is_empty() {
            let machine = self.machines[self.rng.usize(..self.machines.len())];
            world.place = Some(match self.rng.u8(..10) {
                0 => Place { namespace: 1, ..machine },
                1 => Place { boot: u32::MAX, ..machine },
                _ => machine,
            });
        }
        if self.fleet == Fleet::Claimants {
            let process = claimants::start(world, name, self.rng.fork(), self.calm.clone());
            return world.set_weather(process, self.weather);
        }
        let rng = &mut self.rng;
        let cap = (rng.u8(..5) == 0).then(|| rng.u32(1..4));
        let durations = match self.fleet {
            Fleet::Small => [D, D, D, D / 2],
            _ => [D, D, D / 5, LONGEST_DURATION],
        };
        let duration = durations[rng.usize(..4)];
        let margin = duration / [10, 10, 100, 3][rng.usize(..4)];
        let handoff = [BEAT, D / 2, D * 2][rng.usize(..3)];
        let grace = if rng.u8(..5) == 0 { D / 2 } else { Duration::ZERO };
        let (requires_labels, checker) = (self.requires_labels, world.checker.clone());
        let configure = move |mut builder: leasehold::Builder| {
            if requires_labels {
                builder = requirements::with_labels(builder, name);
            }
            let builder = builder.lease_duration(duration).stop_margin(margin);
            let builder = builder.prepare_timeout(duration).max_warm_ups(cap.unwrap_or(4));
            cap.into_iter()
                .fold(builder.handoff_timeout(handoff).restart_grace(grace), |it, cap| {
                    it.max_leases(cap)
                })
        };
        let (scheduler, mischief, calm) =
            (world.scheduler.clone(), self.mischief.clone(), self.calm.clone());
        let handler = move |work: Work| {
            requirements::check_start(&checker, name, &work.lease);
            let (mut rng, calm) = (scheduler.rng(), calm.clone());
            let mischief = rng.choice(&mischief).copied().filter(|_| rng.bool());
            async move {
                match mischief {
                    Some(it) => {
                        it.play(work, D.mul_f64(rng.f64().powi(2)), || calm.is_cancelled()).await
                    }
                    None => work.steadily().await,
                }
            }
        };
        if self.fleet == Fleet::Kcl {
            return kcl::join(world, name, rng, self.weather, handler);
        }
        let process = world.start_with(name, configure, handler);
        world.checker.facts().caps.extend(cap.map(|cap| (process, cap as usize)));
        world.set_weather(process, self.weather);
    }

    fn strike(&mut self, world: &mut World, event: Event) {
        let staying: Vec<_> =
            world.workers.iter().filter(|(_, it)| it.is_staying()).map(|(&id, _)| id).collect();
        let leader = world.leader().filter(|_| self.rng.u8(..3) == 0);
        let name = NAMES[self.rng.usize(..NAMES.len())];
        let Some(victim) = leader.or(self.rng.choice(&staying).copied()) else {
            return self.start(world, name);
        };
        // Often about as long as a term, which is where the races are.
        let lasting = D.mul_f64(if self.rng.bool() {
            0.7 + 0.6 * self.rng.f64()
        } else {
            4.0 * self.rng.f64()
        });
        let usual = self.weather;
        let recovery = |process| Sequel::Weather(process, usual);
        match event {
            Event::Join if staying.len() < NAMES.len() || self.fleet == Fleet::Large => {
                self.start(world, name)
            }
            Event::Join => {}
            Event::Leave => world.leave(victim),
            Event::Crash | Event::CrashAndRestart => {
                self.reach_some_await(world, victim);
                world.crash(victim);
                if let Some(name) = NAMES.iter().find(|&name| *name == world.workers[&victim].name)
                    && matches!(event, Event::CrashAndRestart)
                {
                    self.later(world, lasting / 4, Sequel::Start(name));
                }
            }
            Event::Freeze | Event::StallOneLane => {
                self.reach_some_await(world, victim);
                let one: [Executor; 1] = [EXECUTORS[self.rng.usize(..EXECUTORS.len())]];
                world.stall(victim, if matches!(event, Event::Freeze) { &EXECUTORS } else { &one });
                self.later(world, lasting, Sequel::Thaw(victim));
            }
            Event::Outage(outage) => {
                world.set_weather(victim, Weather { outage: Some(outage), ..self.weather });
                self.later(world, lasting, recovery(victim));
            }
            Event::OutageForAll => {
                world.set_all_weather(Weather { outage: Some(Outage::Errors), ..self.weather });
                let recoveries: Vec<_> =
                    world.workers.keys().chain([&world.operator]).map(|&it| recovery(it)).collect();
                recoveries.into_iter().for_each(|recovery| self.later(world, lasting, recovery));
            }
            Event::FadeOut => {
                let (silence, recovery) =
                    (Weather { outage: Some(Outage::Silence), ..self.weather }, recovery(victim));
                world.set_weather(victim, Weather { fading: true, ..Weather::default() });
                self.later(world, BEAT * 3, Sequel::Weather(victim, silence));
                self.later(world, D + lasting, recovery);
            }
            Event::DeposeLeader => {
                let leader = world.leader().unwrap_or(victim);
                world.set_weather(leader, Weather { land_late: 0.6, ..Weather::default() });
                let other = self.rng.choice(&staying).filter(|&&other| other != leader);
                other.into_iter().for_each(|&other| world.leave(other));
                self.later(world, BEAT * 3, Sequel::Crash(leader));
            }
            Event::StaleSighting => {
                let Some(leader) = world.leader().filter(|it| staying.contains(it)) else { return };
                let Some(&victim) = staying.iter().find(|&&it| it != leader) else { return };
                world.set_weather(leader, Weather::default());
                world.set_weather(victim, Weather { outage: Some(Outage::Errors), ..usual });
                world.run_for(BEAT * 2);
                let seen = world.member_listings(leader);
                world.run_while(BEAT * 2, |world| world.member_listings(leader) == seen);
                world.stall(leader, &[Executor::Protocol]);
                world.set_weather(victim, usual);
                // Nothing else strikes meanwhile, or few of these would be played to the end.
                world.run_for(D);
                world.thaw(leader);
                self.later(world, BEAT, recovery(leader));
            }
            Event::BreakWorker => {
                world.say(victim, "BREAKS");
                world.checker.facts().faults.broken_workers.insert(victim, self.time_to_fail());
            }
            Event::PoisonKey => {
                let key = KEYS[self.rng.usize(..KEYS.len())];
                world.journal.write("storm", Some(key), || "is POISONED".into());
                world.checker.facts().faults.poisoned_keys.insert(key.into(), self.time_to_fail());
            }
            Event::StickProtocol => {
                self.reach_some_await(world, victim);
                world.stall(victim, &[Executor::Protocol]);
                world.checker.facts().stuck.insert(victim);
            }
            Event::Restore => {
                if self.rng.bool() {
                    self.snapshot = world.snapshot();
                    // Often a take is lost, and no beat with it.
                    let unrest = |world: &World| world.checker.facts().writes.unrest;
                    let (before, longest) = (unrest(world), D.mul_f64(self.rng.f64()));
                    let whole_time = self.rng.bool();
                    world.run_while(longest, |world| whole_time || unrest(world) == before);
                }
                self.lose_writes(world);
            }
            Event::LoseRelease => self.lose_a_release(world),
            Event::EmptyStore => {
                self.snapshot = Snapshot::default();
                self.lose_writes(world);
            }
            Event::LoseMemberRow => {
                let rows = world.rows(Kind::Members);
                if let Some(key) = self.rng.choice(Vec::from_iter(rows.keys())) {
                    world.say(victim, &format!("sees the row of {key} go MISSING"));
                    world.erase_row(Kind::Members, key);
                }
            }
            Event::Machine(MachineFault::Reboot) => {
                let folder = |world: &World, it| world.locks.place_of(it).map(|it| it.folder);
                let lost = folder(world, victim);
                for process in staying {
                    if folder(world, process) == lost {
                        world.crash(process);
                    }
                }
                let machines = self.machines.iter_mut();
                machines.filter(|it| Some(it.folder) == lost).for_each(|it| it.boot += 1);
            }
            Event::Machine(MachineFault::CrashAndLeaveDescendant) => {
                world.crash_alone(victim);
                self.later(world, lasting / 2, Sequel::EndDescendants(victim));
            }
            Event::Machine(MachineFault::DeleteLockFile) => world.locks.delete(victim),
            Event::Machine(MachineFault::ReplaceLockFile) => world.locks.replace(victim),
            Event::Resize => claimants::resize(world, self.rng.fork(), self.calm.clone()),
            Event::Kcl(change) => change.make(world, &mut self.rng, usual, self.calm.clone()),
            Event::Operator(command) => {
                operator::issue(world, command, self.rng.fork(), self.calm.clone())
            }
        }
    }

    fn time_to_fail(&mut self) -> Duration {
        [Duration::ZERO, Duration::ZERO, BEAT, D * 2][self.rng.usize(..4)]
    }

    /// A holder notices within its duration, or within two if its protocol thread is stuck.
    fn lose_a_release(&mut self, world: &mut World) {
        operator::issue(world, Command::Move, self.rng.fork(), self.calm.clone());
        let unrest = |world: &World| world.checker.facts().writes.unrest;
        let held = |world: &World| {
            world.rows(Kind::Leases).values().filter(|row| row.0.contains_key("holder")).count()
        };
        for _ in 0..16 {
            let (snapshot, before) = (world.snapshot(), (unrest(world), held(world)));
            world.run_while(BEAT / 4, |world| unrest(world) == before.0);
            if held(world) < before.1 {
                self.snapshot = snapshot;
                return self.lose_writes(world);
            }
        }
    }

    fn lose_writes(&mut self, world: &World) {
        world.restore(&self.snapshot, LONGEST_DURATION * 2);
        let admin = world.admin.clone();
        if world.rows(Kind::Leases).is_empty() {
            world.call(world.operator, async move { admin.add_keys(KEYS).await });
        }
    }

    /// Lets the victim take a few more steps, so that it is struck in the middle of something.
    fn reach_some_await(&mut self, world: &World, victim: ProcessId) {
        let (mut steps, limit) = (self.rng.u32(..40), world.now() + BEAT * 2);
        while steps > 0
            && let Some(ran) = world.step(limit)
        {
            steps -= u32::from(ran == victim);
        }
    }

    fn later(&mut self, world: &World, delay: Duration, sequel: Sequel) {
        self.sequels.insert((world.now() + delay, self.rng.u64(..)), sequel);
    }

    fn follow_up(&mut self, world: &mut World, sequel: Sequel) {
        match sequel {
            Sequel::Thaw(process) => world.thaw(process),
            Sequel::Weather(process, weather) => world.set_weather(process, weather),
            Sequel::Start(name) => self.start(world, name),
            Sequel::Crash(process) => world.crash(process),
            Sequel::EndDescendants(process) => world.end_descendants(process),
        }
    }
}
