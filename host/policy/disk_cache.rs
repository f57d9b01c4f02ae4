//! A cache of compiled components on the local disk. Without it, policies only load more slowly.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use wasmtime::Engine;

use crate::store::Digest;

/// Past this, the oldest files are deleted.
const MAX_BYTES: u64 = 512 << 20;

/// Each file is an artifact and then its checksum.
pub(super) struct DiskCache {
    folder: PathBuf,
    /// A hash of this release, and of the compiler's version, target and settings.
    compiler: u64,
}

impl DiskCache {
    pub fn new(folder: PathBuf, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), engine.precompile_compatibility_hash()).hash(&mut hasher);
        Self { folder, compiler: hasher.finish() }
    }

    /// `None` if it is missing, damaged or larger than `max_bytes`.
    pub fn get(&self, digest: Digest, max_bytes: usize) -> Option<Vec<u8>> {
        let mut file = File::open(self.path(digest)).ok()?;
        if file.metadata().ok()?.len() > max_bytes as u64 {
            return None;
        }
        let mut artifact = Vec::new();
        file.read_to_end(&mut artifact).ok()?;
        let stored = artifact.split_off(artifact.len().checked_sub(4)?);
        (stored == checksum(digest, &artifact)).then_some(artifact)
    }

    pub fn put(&self, digest: Digest, artifact: &[u8]) {
        let written = self.write(digest, artifact).and_then(|()| self.evict(MAX_BYTES));
        if let Err(error) = written {
            tracing::debug!(%error, "cannot write to the policy cache");
        }
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.folder.join(format!("{digest}-{:016x}", self.compiler))
    }

    /// Other processes share the folder, so a file gets its name only when it is whole.
    fn write(&self, digest: Digest, artifact: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let path = self.path(digest);
        let partial = path.with_extension(uuid::Uuid::new_v4().to_string());
        let written = File::create_new(&partial).and_then(|mut file| {
            file.write_all(artifact)?;
            file.write_all(&checksum(digest, artifact))?;
            fs::rename(&partial, path)
        });
        written.inspect_err(|_| drop(fs::remove_file(&partial)))
    }

    fn evict(&self, max_bytes: u64) -> io::Result<()> {
        let ours = fs::read_dir(&self.folder)?.flatten().filter_map(|entry| {
            entry.file_name().to_str()?.split_once('-')?.0.parse::<Digest>().ok()?;
            let metadata = entry.metadata().ok()?;
            Some((Reverse(metadata.modified().ok()?), metadata.len(), entry.path()))
        });
        let mut newest_first = Vec::from_iter(ours);
        newest_first.sort();
        let mut total = 0;
        for (_, bytes, path) in newest_first {
            total += bytes;
            if total > max_bytes {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn checksum(digest: Digest, artifact: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(digest.to_string().as_bytes());
    crc.update(artifact);
    crc.finalize().to_le_bytes()
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn eviction_deletes_the_oldest_entries_and_no_other_file() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache { folder: folder.path().into(), compiler: 1 };
        fs::write(folder.path().join("my-notes"), [0; 500]).unwrap();
        let digests = [b"a", b"b", b"c"].map(|it| Digest::of(it));
        for (second, digest) in (0..).zip(digests) {
            cache.put(digest, &[0; 96]);
            let written = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            File::open(cache.path(digest)).unwrap().set_modified(written).unwrap();
        }

        cache.evict(200).unwrap();
        assert_eq!(digests.map(|it| cache.get(it, 100).is_some()), [false, true, true]);
        assert!(folder.path().join("my-notes").exists());
        assert_eq!(cache.get(digests[2], 99), None);
    }
}
