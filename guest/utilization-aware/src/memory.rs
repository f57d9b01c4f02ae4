//! What the policy remembers about each worker from call to call.

use leasehold_policy::Snapshot;

/// Five words: a hash of the worker's id, then the fields of [`Memory`].
type Record = [[u8; 8]; 5];

/// The host keeps 1 MiB. Workers past this many are balanced by load.
const MAX_RECORDS: usize = (1 << 20) / size_of::<Record>();

/// Where a worker's reading lies, against the band around the mean.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Within,
    Above,
    Below,
}

#[derive(Clone, Copy)]
pub struct Memory {
    /// How much a unit of load raises its metric, relative to a typical worker of its capacity.
    pub slowness: f64,
    /// The reading that `slowness` came from; NaN if none has.
    pub learned_from: f64,
    /// When its side or its share of the leases last changed.
    pub steady_since_ms: u64,
    pub side: Side,
    /// Whether it has stayed outside the band for too long to be noise or lag.
    pub confirmed: bool,
}

impl Memory {
    fn blank(now_ms: u64) -> Self {
        Self {
            slowness: 1.0,
            learned_from: f64::NAN,
            steady_since_ms: now_ms,
            side: Side::Within,
            confirmed: false,
        }
    }

    fn encode(&self, key: u64) -> Record {
        [
            key.to_le_bytes(),
            self.slowness.to_le_bytes(),
            self.learned_from.to_le_bytes(),
            self.steady_since_ms.to_le_bytes(),
            [self.side as u8, self.confirmed.into(), 0, 0, 0, 0, 0, 0],
        ]
    }

    fn decode(&[_, slowness, learned_from, since, flags]: &Record) -> Option<Self> {
        Some(Self {
            slowness: Some(f64::from_le_bytes(slowness)).filter(|s| s.is_normal() && *s > 0.0)?,
            learned_from: f64::from_le_bytes(learned_from),
            steady_since_ms: u64::from_le_bytes(since),
            side: *[Side::Within, Side::Above, Side::Below].get(usize::from(flags[0]))?,
            confirmed: flags[1] != 0,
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
    let records = order.iter().map(|&(key, worker)| memories[worker].encode(key));
    records.flatten().flatten().collect()
}

/// FNV-1a, which gives an id of any length a key of one size.
fn key(id: &str) -> u64 {
    id.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
