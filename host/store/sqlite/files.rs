//! The three files of a database, and what to do when someone deletes or replaces one.
//!
//! SQLite goes on using unlinked files, while a new process creates others.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const LOCK_POLL: Duration = Duration::from_millis(5);

pub(super) struct Paths {
    pub database: PathBuf,
    wal: PathBuf,
    /// The WAL's index, which also carries its locks.
    pub shm: PathBuf,
}

/// A device and an inode. No other file can have them while this one is open.
type FileId = (u64, u64);

/// Which files the paths lead to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct FileIds {
    database: Option<FileId>,
    /// The database has no bytes. Truncation loses its rows just as deletion does.
    is_truncated: bool,
    wal: Option<FileId>,
    shm: Option<FileId>,
}

impl Paths {
    pub fn new(database: &Path) -> Self {
        // SQLite names the other two after the target of a link.
        let target = fs::canonicalize(database).unwrap_or_else(|_| database.to_owned());
        let [wal, shm] = ["-wal", "-shm"].map(|suffix| {
            let mut path = target.clone().into_os_string();
            path.push(suffix);
            PathBuf::from(path)
        });
        Self { database: database.to_owned(), wal, shm }
    }

    /// This opens none of them, since closing one would drop the process's locks on it.
    pub fn files(&self) -> FileIds {
        let found = [&self.database, &self.wal, &self.shm].map(|path| fs::metadata(path).ok());
        let is_truncated = found[0].as_ref().is_some_and(|it| it.len() == 0);
        let [database, wal, shm] = found.map(|file| file.map(|it| (it.dev(), it.ino())));
        FileIds { database, is_truncated, wal, shm }
    }

    /// Whether a connection to `opened` may move its WAL's commits into its database, although one
    /// of the files is gone. It may not once another WAL is in use for that database.
    pub fn may_checkpoint(&self, opened: FileIds) -> bool {
        let now = self.files();
        if now.database != opened.database {
            return (now.wal, now.shm) == (opened.wal, opened.shm);
        }
        !now.is_truncated && (now.wal.is_none() || (now.shm == opened.shm && is_empty(&self.wal)))
    }

    /// SQLite would apply the WAL of a replaced database to the new one.
    pub fn remove_wal_if_replaced(&self, opened: FileIds) -> io::Result<()> {
        self.remove_wal_if(|now| {
            now.database != opened.database && (now.wal == opened.wal || now.shm == opened.shm)
        })
    }

    /// A new database must not share the index that a deleted one still uses.
    pub fn remove_wal_if_orphaned(&self) -> io::Result<()> {
        self.remove_wal_if(|_| is_empty(&self.database))
    }

    /// Under a lock on the directory, so that no process removes what another has just made.
    fn remove_wal_if(&self, is_stale: impl Fn(FileIds) -> bool) -> io::Result<()> {
        let applies =
            || Some(self.files()).filter(|it| it.wal.or(it.shm).is_some()).is_some_and(&is_stale);
        if !applies() {
            return Ok(());
        }
        let _lock = lock(self.wal.parent().unwrap_or(Path::new("/")))?;
        if applies() {
            for path in [&self.wal, &self.shm] {
                match fs::remove_file(path) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// A missing file counts as empty.
fn is_empty(path: &Path) -> bool {
    match fs::metadata(path) {
        Ok(file) => file.len() == 0,
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

fn lock(directory: &Path) -> io::Result<File> {
    let (directory, deadline) = (File::open(directory)?, Instant::now() + LOCK_TIMEOUT);
    loop {
        match directory.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(LOCK_POLL);
            }
            outcome => return outcome.map(|()| directory).map_err(io::Error::from),
        }
    }
}
