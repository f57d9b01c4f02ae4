//! What the policy remembers about each worker from call to call.

use leasehold_policy::Snapshot;

/// How many samples of a worker's error are kept, and how many of its swings.
pub const SAMPLES: usize = 6;

/// A hash of the worker's id, the fields of [`Memory`], and its samples.
type Record = [[u8; 8]; 10 + 2 * SAMPLES];

/// The host keeps 1 MiB. Workers past this many are balanced by load.
const MAX_RECORDS: usize = (1 << 20) / size_of::<Record>();

#[derive(Clone, Copy)]
pub struct Memory {
    /// How much a unit of load raises its metric, relative to a typical worker of its capacity.
    pub slowness: f64,
    /// The reading that `slowness` was last corrected by. NaN while it is only assumed.
    pub learned_from: f64,
    /// Its load when that reading was first used.
    pub learned_at_load: f64,
    /// The reading at the latest sample. NaN before the first.
    pub last_reading: f64,
    pub sampled_at_ms: u64,
    /// When it was last no more than slightly above its share.
    pub even_at_ms: u64,
    /// How many samples have been taken since `slowness` was corrected.
    pub fresh_samples: u64,
    /// The logarithm of the factor by which `slowness` seemed wrong, the latest first. NaN if none.
    pub errors: [f64; SAMPLES],
    /// Its load after the last plan's moves.
    pub planned_load: f64,
    pub swing_began_ms: u64,
    /// The logarithm of the factor by which its load changed without moves, the present one first.
    pub swings: [f64; SAMPLES],
}

impl Memory {
    fn blank(now_ms: u64) -> Self {
        Self {
            slowness: 1.0,
            learned_from: f64::NAN,
            learned_at_load: 0.0,
            last_reading: f64::NAN,
            sampled_at_ms: now_ms,
            even_at_ms: now_ms,
            fresh_samples: 0,
            errors: [f64::NAN; SAMPLES],
            planned_load: f64::NAN,
            swing_began_ms: now_ms,
            swings: [0.0; SAMPLES],
        }
    }

    fn encode(&self, key: u64) -> impl Iterator<Item = u8> {
        let counts =
            [key, self.sampled_at_ms, self.even_at_ms, self.fresh_samples, self.swing_began_ms];
        let numbers = [
            self.slowness,
            self.learned_from,
            self.learned_at_load,
            self.last_reading,
            self.planned_load,
        ];
        let words = counts
            .into_iter()
            .chain(numbers.into_iter().chain(self.errors).chain(self.swings).map(f64::to_bits));
        words.flat_map(u64::to_le_bytes)
    }

    fn decode(record: &Record) -> Option<Self> {
        let [_, sampled_at_ms, even_at_ms, fresh_samples, swing_began_ms, numbers @ ..] =
            record.map(u64::from_le_bytes);
        let [slowness, learned_from, learned_at_load, last_reading, planned_load, samples @ ..] =
            numbers.map(f64::from_bits);
        let (&errors, &swings) = samples.first_chunk().zip(samples.last_chunk())?;
        (1e-3..1e3).contains(&slowness).then_some(Self {
            slowness,
            learned_from,
            learned_at_load,
            last_reading,
            sampled_at_ms,
            even_at_ms,
            fresh_samples,
            errors,
            planned_load,
            swing_began_ms,
            swings,
        })
    }
}

/// One memory for each worker of the snapshot; a blank one for a stranger.
pub fn recall(fleet: &Snapshot) -> Vec<Memory> {
    let records: &[Record] = fleet.state.as_chunks().0.as_chunks().0;
    let find = |id| {
        let found = records.binary_search_by_key(&key(id), |record| u64::from_le_bytes(record[0]));
        Memory::decode(&records[found.ok()?])
    };
    (fleet.workers.iter())
        .map(|worker| find(&worker.id).unwrap_or(Memory::blank(fleet.now_ms)))
        .collect()
}

/// The state from which [`recall`] gets these memories back, in whatever order workers come.
pub fn store(fleet: &Snapshot, memories: &[Memory]) -> Vec<u8> {
    let keys = fleet.workers.iter().map(|worker| key(&worker.id));
    let mut order: Vec<(u64, usize)> = keys.zip(0..MAX_RECORDS).collect();
    order.sort_unstable();
    order.iter().flat_map(|&(key, worker)| memories[worker].encode(key)).collect()
}

/// FNV-1a, which gives an id of any length a key of one size.
fn key(id: &str) -> u64 {
    id.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
