//! The [`Store`] handle, and opening one from a location such as `sqlite:PATH`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use super::Backend;
#[cfg(feature = "dynamodb")]
use super::dynamodb::DynamoDbTable;
use crate::names::AppName;
use crate::{Error, Result};

/// The rows that a fleet shares. Clones reach the same rows.
#[derive(Clone)]
pub struct Store {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) app: AppName,
}

impl Store {
    /// Opens `sqlite:PATH` or `dynamodb:TABLE`, and creates the file or the table if it is missing.
    ///
    /// DynamoDB's region, credentials and endpoint come from the standard AWS settings.
    pub async fn open(location: &str) -> Result<Self> {
        Self::open_location(&location.parse()?, true).await
    }

    #[cfg_attr(not(any(feature = "sqlite", feature = "dynamodb")), expect(unused_variables))]
    pub(crate) async fn open_location(location: &Location, create: bool) -> Result<Self> {
        match location {
            #[cfg(feature = "sqlite")]
            Location::Sqlite(path) => {
                Ok(Self::new(super::sqlite::Sqlite::open(path, create).await?))
            }
            #[cfg(feature = "dynamodb")]
            Location::DynamoDb(name) => {
                let table = DynamoDbTable::new(name);
                Self::dynamodb(if create { table } else { table.must_exist() }).await
            }
            #[cfg(not(all(feature = "sqlite", feature = "dynamodb")))]
            _ => Err(Error::Invalid(format!(
                "this build cannot open {location}; turn on the cargo feature of that name"
            ))),
        }
    }

    /// A store in this process's memory, for tests.
    pub fn memory() -> Self {
        Self::new(super::memory::Memory::default())
    }

    /// An SQLite file on a local disk, created if it is missing.
    #[cfg(feature = "sqlite")]
    pub async fn sqlite(path: impl Into<PathBuf>) -> Result<Self> {
        Self::open_location(&Location::Sqlite(path.into()), true).await
    }

    /// A DynamoDB table. This returns once the table is ready for use.
    #[cfg(feature = "dynamodb")]
    pub async fn dynamodb(table: DynamoDbTable) -> Result<Self> {
        Ok(Self::new(table.open().await?))
    }

    /// The rows of the named application, in place of those of `default`.
    /// Applications that share a file or a table see nothing of each other.
    pub fn app(self, name: &str) -> Result<Self> {
        Ok(Self { app: AppName::new(name)?, ..self })
    }

    /// A store of your own. See [`store`](crate::store).
    pub fn new(backend: impl Backend) -> Self {
        Self { backend: Arc::new(backend), app: AppName::new("default").expect("it is a slug") }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Store").field("app", &self.app).finish_non_exhaustive()
    }
}

/// Where a store is, as written in `--store`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Sqlite(PathBuf),
    DynamoDb(String),
}

impl Location {
    pub const FORMS: &str = "sqlite:PATH (such as sqlite:fleet.db) or dynamodb:TABLE";

    #[cfg(feature = "dynamodb")]
    pub async fn exists(&self) -> Result<bool> {
        match self {
            Self::Sqlite(path) => Ok(path.exists()),
            Self::DynamoDb(name) => DynamoDbTable::new(name).exists().await,
        }
    }
}

impl FromStr for Location {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let (kind, name) = text.split_once(':').unwrap_or_default();
        match (kind.trim().to_lowercase().as_str(), name.trim()) {
            ("sqlite", path) if !path.is_empty() => Ok(Self::Sqlite(path.into())),
            ("dynamodb", table) if !table.is_empty() => Ok(Self::DynamoDb(table.into())),
            _ => {
                Err(Error::Invalid(format!("{text:?} is not a valid store; write {}", Self::FORMS)))
            }
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(out, "sqlite:{}", path.display()),
            Self::DynamoDb(table) => write!(out, "dynamodb:{table}"),
        }
    }
}
