//! Requirements and preferences, with each label's value replaced by a number.

use leasehold_policy::{Label, Snapshot};

use crate::LabelSettings;

type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// Being on a worker that it does not prefer counts for more than any number of peers.
const NOT_PREFERRED: i64 = 1 << 32;

/// Leases of one kind may run on the same workers, and prefer the same ones.
#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    /// An index into [`LabelRules::classes`].
    pub class: u32,
    /// `None` also if no worker has the value that it prefers.
    pub preferred: Option<u32>,
}

/// The leases that have the same required labels.
pub struct Class {
    /// A value for each required label, where these leases have one.
    needs: Vec<Option<u32>>,
    /// The workers that have them all.
    pub workers: Vec<usize>,
}

struct WorkerLabels {
    required: Vec<Option<u32>>,
    preferred: Option<u32>,
    /// What leases are spread over: its zone, or the worker itself.
    domain: u32,
}

pub struct LabelRules {
    pub classes: Vec<Class>,
    workers: Vec<WorkerLabels>,
    /// For each lease, its kind and the group with which it is spread.
    leases: Vec<(Kind, Option<u32>)>,
    domains: u32,
    /// How many leases of each group each domain has. They are one another's *peers*.
    members: HashMap<(u32, u32), u32>,
    /// How many leases of each group have a worker.
    group_sizes: Vec<u32>,
}

/// Numbers texts from 0.
#[derive(Default)]
struct Numbering<'a>(HashMap<&'a str, u32>);

impl<'a> Numbering<'a> {
    fn add(&mut self, text: &'a str) -> u32 {
        let next = self.len();
        *self.0.entry(text).or_insert(next)
    }

    fn get(&self, text: &str) -> Option<u32> {
        self.0.get(text).copied()
    }

    fn len(&self) -> u32 {
        self.0.len() as u32
    }
}

fn value_of<'a>(labels: &'a [Label], name: Option<&str>) -> Option<&'a str> {
    let name = name?;
    labels.iter().find(|label| label.name == name).map(|label| label.value.as_str())
}

fn meets(has: &[Option<u32>], needs: &[Option<u32>]) -> bool {
    needs.iter().zip(has).all(|(need, has)| need.is_none() || need == has)
}

impl LabelRules {
    pub fn new(fleet: &Snapshot, settings: &LabelSettings) -> Self {
        let required = Vec::from_iter(fleet.required_labels());
        let prefer = settings.prefer_label.as_deref();
        let [mut values, mut domains, mut groups] = <[Numbering; 3]>::default();

        let workers = Vec::from_iter(fleet.workers.iter().map(|worker| {
            let mut number = |name| value_of(&worker.labels, name).map(|value| values.add(value));
            WorkerLabels {
                required: required.iter().map(|&name| number(Some(name))).collect(),
                preferred: number(prefer),
                domain: domains.add(match &settings.spread_over {
                    Some(name) => worker.label(name).unwrap_or_default(),
                    None => &worker.id,
                }),
            }
        }));

        let (mut classes, mut known) = (Vec::new(), HashMap::default());
        let mut describe = |labels| {
            // All the values that no worker has get one number, which matches none.
            let need = |&name| Some(values.get(value_of(labels, Some(name))?).unwrap_or(u32::MAX));
            let needs = Vec::from_iter(required.iter().map(need));
            let class = *known.entry(needs).or_insert_with_key(|needs| {
                let eligible = (0..workers.len()).filter(|&it| meets(&workers[it].required, needs));
                classes.push(Class { needs: needs.clone(), workers: eligible.collect() });
                classes.len() as u32 - 1
            });
            let preferred = value_of(labels, prefer).and_then(|value| values.get(value));
            let group = value_of(labels, settings.spread_label.as_deref());
            (Kind { class, preferred }, group.map(|value| groups.add(value)))
        };
        let unlabelled = describe(&[]);
        let label_sets = Vec::from_iter(fleet.label_sets.iter().map(|labels| describe(labels)));
        let of_set = |index: u32| label_sets.get(index as usize).copied().unwrap_or(unlabelled);

        let mut members = HashMap::default();
        members.reserve(fleet.leases.len().min(groups.0.len().saturating_mul(domains.0.len())));
        Self {
            classes,
            workers,
            leases: fleet.leases.iter().map(|lease| of_set(lease.label_set)).collect(),
            domains: domains.len(),
            members,
            group_sizes: vec![0; groups.0.len()],
        }
    }

    pub fn kind(&self, lease: usize) -> Kind {
        self.leases[lease].0
    }

    pub fn group(&self, lease: usize) -> Option<u32> {
        self.leases[lease].1
    }

    pub fn may_run(&self, kind: Kind, worker: usize) -> bool {
        meets(&self.workers[worker].required, &self.classes[kind.class as usize].needs)
    }

    /// True also if this kind prefers none.
    pub fn prefers(&self, kind: Kind, worker: usize) -> bool {
        kind.preferred.is_none() || kind.preferred == self.workers[worker].preferred
    }

    pub fn note_arrival(&mut self, lease: usize, worker: usize) {
        if let Some(group) = self.group(lease) {
            *self.members.entry((group, self.workers[worker].domain)).or_default() += 1;
            self.group_sizes[group as usize] += 1;
        }
    }

    pub fn note_departure(&mut self, lease: usize, worker: usize) {
        if let Some(group) = self.group(lease) {
            self.members.entry((group, self.workers[worker].domain)).and_modify(|it| *it -= 1);
            self.group_sizes[group as usize] -= 1;
        }
    }

    /// How many leases of its group the worker's domain has, with itself if it is there.
    pub fn members_at(&self, lease: usize, worker: usize) -> u32 {
        let count = |group| self.members.get(&(group, self.workers[worker].domain)).copied();
        self.group(lease).and_then(count).unwrap_or(0)
    }

    pub fn are_apart(&self, one: usize, other: usize) -> bool {
        self.workers[one].domain != self.workers[other].domain
    }

    /// Some domain has no more of its group than this.
    pub fn mean_members(&self, lease: usize) -> u32 {
        self.group(lease).map_or(0, |group| self.group_sizes[group as usize] / self.domains)
    }

    /// For each group, the fewest leases that any domain has.
    pub fn fewest_members(&self) -> Vec<u32> {
        let mut seen = vec![(0, u32::MAX); self.group_sizes.len()];
        for (&(group, _), &count) in &self.members {
            let (domains, fewest) = &mut seen[group as usize];
            (*domains, *fewest) = (*domains + 1, count.min(*fewest));
        }
        let fewest = |(domains, fewest)| if domains < self.domains { 0 } else { fewest };
        seen.into_iter().map(fewest).collect()
    }

    /// How much better a move would meet the lease's preferences; below 0 if worse. `None` if it
    /// may not run there.
    pub fn gain(&self, lease: usize, from: usize, to: usize) -> Option<i64> {
        let kind = self.kind(lease);
        if !self.may_run(kind, to) {
            return None;
        }
        let preference = i64::from(self.prefers(kind, to)) - i64::from(self.prefers(kind, from));
        let fewer_peers = match self.group(lease) {
            Some(_) if self.are_apart(from, to) => {
                i64::from(self.members_at(lease, from)) - 1 - i64::from(self.members_at(lease, to))
            }
            _ => 0,
        };
        Some(preference * NOT_PREFERRED + fewer_peers)
    }
}
