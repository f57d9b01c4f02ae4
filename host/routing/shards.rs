//! Hashing any text to one of a fixed number of shards.

use std::num::NonZeroU32;

use sha2::{Digest, Sha256};

use crate::names::Key;
use crate::{Error, Result};

/// The key of the shard that a text belongs to, from `shard-0` to `shard-(shards - 1)`.
///
/// The number is the first eight bytes of the SHA-256 of the text's UTF-8, as a big-endian unsigned
/// integer, modulo `shards`. No release changes this.
///
/// ```
/// let sixteen = 16.try_into().unwrap();
/// assert_eq!(leasehold::directory::shard_of("abc", sixteen).as_str(), "shard-10");
/// ```
pub fn shard_of(text: &str, shards: NonZeroU32) -> Key {
    let hash = Sha256::digest(text);
    let number = u64::from_be_bytes(std::array::from_fn(|index| hash[index]));
    shard_key((number % u64::from(shards.get())) as u32)
}

pub(crate) fn shard_key(number: u32) -> Key {
    Key::new(format!("shard-{number}")).expect("it is a short line of text")
}

/// With two counts in use, one text would have two holders.
pub(crate) fn check_shard_count(stored: Option<NonZeroU32>, given: u32) -> Result<NonZeroU32> {
    match stored {
        Some(stored) if stored.get() == given => Ok(stored),
        Some(stored) => Err(Error::Conflict(format!(
            "this application has {stored} shards, and not {given}; restart this caller with \
             {stored}, or stop the workers and run `leasehold shards set {given}`"
        ))),
        None => Err(Error::Conflict(format!(
            "this application has no count of shards yet; start a worker with `--shards {given}`, \
             or run `leasehold shards set {given}`"
        ))),
    }
}
