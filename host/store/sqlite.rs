//! Rows in an SQLite file, which the processes of one machine share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, TransactionBehavior};
use tokio::sync::Mutex;

use super::{Backend, Change, Collection, Condition, Page, Row, StoreError, StoreResult, Written};

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS leasehold_rows (
        collection TEXT NOT NULL,
        key        TEXT NOT NULL,
        attributes TEXT NOT NULL,
        PRIMARY KEY (collection, key)
    ) WITHOUT ROWID;";

/// A commit returns only once it would survive a power cut.
const DURABILITY: &str = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;";

/// SQLite's own wait backs off to 100 ms, which would let busy writers starve a beat.
const LOCK_POLL: Duration = Duration::from_millis(1);
const LOCK_POLLS: i32 = 2_000;

/// A write that waits for the file's lock holds up no read.
pub(super) struct Sqlite {
    path: PathBuf,
    reader: Arc<Mutex<Connection>>,
    writer: Arc<Mutex<Connection>>,
}

impl Sqlite {
    pub async fn open(path: &Path, create: bool) -> StoreResult<Self> {
        let path = resolve(path, create)?;
        if !path.exists() {
            tracing::info!(?path, "creating a new SQLite store");
        }
        off_thread(move || {
            let connections = (|| {
                let writer = connect(&path)?;
                if create {
                    create_schema(&writer)?;
                }
                writer.prepare("SELECT collection, key, attributes FROM leasehold_rows")?;
                Ok((connect(&path)?, writer))
            })();
            let (reader, writer) = connections.map_err(|error| explain(&path, &error))?;
            let [reader, writer] = [reader, writer].map(|each| Arc::new(Mutex::new(each)));
            Ok(Self { path, reader, writer })
        })
        .await
    }

    /// A call that is given up while it queues for the connection never runs.
    async fn run<T: Send + 'static>(
        &self,
        connection: &Arc<Mutex<Connection>>,
        call: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreResult<T> {
        let mut connection = Arc::clone(connection).lock_owned().await;
        let outcome = off_thread(move || Ok(call(&mut connection))).await?;
        outcome.map_err(|error| explain(&self.path, &error))
    }
}

#[async_trait]
impl Backend for Sqlite {
    async fn connect(&self) -> StoreResult<Arc<dyn Backend>> {
        Ok(Arc::new(Self::open(&self.path, false).await?))
    }

    async fn get(&self, from: &Collection, key: &str) -> StoreResult<Option<Row>> {
        let (from, key) = (from.to_string(), key.to_owned());
        self.run(&self.reader, move |db| select(db, &from, &key)).await
    }

    async fn get_many(
        &self,
        from: &Collection,
        keys: &[String],
    ) -> StoreResult<BTreeMap<String, Row>> {
        let (from, keys) = (from.to_string(), keys.to_vec());
        self.run(&self.reader, move |db| {
            let read = db.transaction()?;
            let found =
                keys.into_iter().map(|key| Ok(select(&read, &from, &key)?.map(|row| (key, row))));
            found.filter_map(Result::transpose).collect()
        })
        .await
    }

    async fn list(
        &self,
        from: &Collection,
        cursor: Option<&str>,
        limit: usize,
    ) -> StoreResult<Page> {
        let (from, after) = (from.to_string(), cursor.unwrap_or_default().to_owned());
        self.run(&self.reader, move |db| {
            let mut query = db.prepare_cached(
                "SELECT key, attributes FROM leasehold_rows
                 WHERE collection = ? AND key > ? ORDER BY key",
            )?;
            // A key that is not UTF-8 text is none of ours, and must not hide those that are.
            let rows = query.query_map((from, after), |found| {
                let attributes = found.get_ref(1)?;
                Ok(found.get(0).ok().map(|key| (key, parse(attributes))))
            })?;
            let rows = rows.filter_map(Result::transpose).take(limit);
            Ok(Page::in_key_order(rows.collect::<Result<_, _>>()?, limit))
        })
        .await
    }

    async fn write(
        &self,
        to: &Collection,
        key: &str,
        condition: &Condition,
        change: &Change,
    ) -> StoreResult<Written> {
        let (to, key) = (to.to_string(), key.to_owned());
        let (condition, change) = (condition.clone(), change.clone());
        self.run(&self.writer, move |db| {
            let _unstoppable = crate::runtime::job_control::defer_stops();
            let write = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let present = select(&write, &to, &key)?;
            if !condition.holds_for(present.as_ref()) {
                return Ok(Ok(Written::Refused(present)));
            }
            let changed = change.applied_to(present.unwrap_or_default());
            if let Ok(row) = &changed {
                let attributes = serde_json::Value::Object(row.0.clone()).to_string();
                write
                    .prepare_cached("INSERT OR REPLACE INTO leasehold_rows VALUES (?, ?, ?)")?
                    .execute((to, key, attributes))?;
                write.commit()?;
            }
            Ok(changed.map(Written::Applied))
        })
        .await?
    }

    async fn delete(
        &self,
        from: &Collection,
        key: &str,
        condition: &Condition,
    ) -> StoreResult<bool> {
        let (from, key, condition) = (from.to_string(), key.to_owned(), condition.clone());
        self.run(&self.writer, move |db| {
            let _unstoppable = crate::runtime::job_control::defer_stops();
            let write = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let holds = condition.holds_for(select(&write, &from, &key)?.as_ref());
            if holds {
                write
                    .prepare_cached("DELETE FROM leasehold_rows WHERE collection = ? AND key = ?")?
                    .execute((from, key))?;
                write.commit()?;
            }
            Ok(holds)
        })
        .await
    }
}

/// The absolute path, so that later connections reach the same file from any directory.
fn resolve(path: &Path, create: bool) -> StoreResult<PathBuf> {
    let unusable = |fault: &str| StoreError::Unusable(format!("{}: {fault}", path.display()));
    let absolute = std::path::absolute(path).map_err(|error| unusable(&error.to_string()))?;
    if path == Path::new(":memory:") {
        Err(unusable("processes cannot share such a database; name a file"))
    } else if absolute.is_dir() {
        Err(unusable("this is a directory; name a file inside it"))
    } else if !absolute.parent().is_some_and(Path::is_dir) {
        Err(unusable("its directory does not exist; create it, or correct the path"))
    } else if !create && !absolute.exists() {
        Err(unusable("there is no such file; correct the path, or start a worker to create it"))
    } else {
        Ok(absolute)
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_URI);
    let mut db = Connection::open_with_flags(path, flags)?;
    db.busy_handler(Some(|polls| {
        std::thread::sleep(LOCK_POLL);
        polls < LOCK_POLLS
    }))?;
    db.execute_batch(DURABILITY)?;
    Ok(db)
}

/// When several processes switch a new file to WAL at once, the losers fail without waiting.
fn create_schema(db: &Connection) -> rusqlite::Result<()> {
    let give_up = std::time::Instant::now() + Duration::from_secs(5);
    loop {
        let _unstoppable = crate::runtime::job_control::defer_stops();
        match db.execute_batch(SCHEMA) {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && std::time::Instant::now() < give_up =>
            {
                std::thread::sleep(LOCK_POLL * fastrand::u32(1..20));
            }
            outcome => return outcome,
        }
    }
}

fn select(db: &Connection, collection: &str, key: &str) -> rusqlite::Result<Option<Row>> {
    db.prepare_cached("SELECT attributes FROM leasehold_rows WHERE collection = ? AND key = ?")?
        .query_row((collection, key), |found| Ok(parse(found.get_ref(0)?)))
        .optional()
}

/// Anything but a JSON object becomes a row with no attributes, which no reader accepts.
fn parse(attributes: rusqlite::types::ValueRef<'_>) -> Row {
    Row(serde_json::from_slice(attributes.as_bytes().unwrap_or_default()).unwrap_or_default())
}

async fn off_thread<T: Send + 'static>(
    call: impl FnOnce() -> StoreResult<T> + Send + 'static,
) -> StoreResult<T> {
    let outcome = tokio::task::spawn_blocking(call).await;
    outcome.map_err(|error| StoreError::Unavailable(error.to_string()))?
}

fn explain(path: &Path, error: &rusqlite::Error) -> StoreError {
    let told = |remedy: &str| format!("{}: {error}; {remedy}", path.display());
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            StoreError::Unavailable(told("another process holds its write lock"))
        }
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
            StoreError::Unavailable(told("check that its disk has room"))
        }
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            StoreError::Unusable(told("this user must be able to write it and its directory"))
        }
        _ => StoreError::Unusable(told("name a Leasehold file, or one that does not exist yet")),
    }
}
