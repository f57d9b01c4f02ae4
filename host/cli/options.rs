//! The flags that every command shares.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use super::output::note;
use crate::kinesis::StreamsOnDemand;
use crate::member::{DEFAULT_LEASE_DURATION, Timing};
use crate::names::AppName;
use crate::store::open::Location;
use crate::{Admin, Error, Result, Store};

#[derive(Clone, clap::Args)]
pub(super) struct FleetOptions {
    /// sqlite:PATH, postgres://USER@HOST:PORT/DB, dynamodb:TABLE or zookeeper://HOST:PORT/PATH
    ///
    /// PostgreSQL's URL and the PG* variables mean what they do to libpq. DynamoDB's region,
    /// credentials and endpoint come from the standard AWS settings.
    #[arg(long, env = "LEASEHOLD_STORE", hide_env_values = true, global = true)]
    pub store: Option<Location>,

    /// Tells apart the fleets that share a store
    #[arg(
        long,
        env = "LEASEHOLD_APP",
        global = true,
        value_name = "NAME",
        default_value = "default"
    )]
    pub app: AppName,

    /// How long a worker must be silent before its leases move [default: 10s; in the demo, 3s]
    #[arg(long, env = "LEASEHOLD_LEASE_DURATION", global = true, value_name = "TIME", value_parser = duration)]
    pub lease_duration: Option<Duration>,

    /// Your name in the history [default: your account's]
    #[arg(
        long,
        env = "LEASEHOLD_OPERATOR",
        global = true,
        value_name = "NAME",
        hide_short_help = true
    )]
    operator: Option<String>,

    /// Create a missing DynamoDB table with this read capacity, and not on demand
    #[arg(
        long,
        env = "LEASEHOLD_READ_CAPACITY",
        global = true,
        value_name = "UNITS",
        hide_short_help = true
    )]
    read_capacity: Option<u32>,

    /// Create a missing DynamoDB table with this write capacity, and not on demand
    #[arg(
        long,
        env = "LEASEHOLD_WRITE_CAPACITY",
        global = true,
        value_name = "UNITS",
        hide_short_help = true
    )]
    write_capacity: Option<u32>,

    #[command(flatten)]
    pub kcl: super::kcl_table::TableOptions,
}

/// What to do about a store that does not exist.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfMissing {
    Create,
    /// Create it and print a note, in case its name was misspelt.
    Announce,
    /// A read-only command must not show an empty fleet for a misspelt name.
    Refuse,
}

impl FleetOptions {
    pub fn timing(&self, stop_margin: Option<Duration>) -> Result<Timing> {
        Timing::new(self.lease_duration.unwrap_or(DEFAULT_LEASE_DURATION), stop_margin)
    }

    pub fn location(&self) -> Result<&Location> {
        if self.kcl.kcl_table.is_some() {
            let fault = "this command does not work on a KCL table; leave out --kcl-table";
            return Err(Error::Invalid(fault.into()));
        }
        self.store.as_ref().ok_or_else(|| {
            Error::Invalid(format!(
                "no store is named; add --store {}, or set LEASEHOLD_STORE. To look around first, \
                 try `leasehold demo`",
                Location::FORMS
            ))
        })
    }

    pub async fn open(&self, if_missing: IfMissing) -> Result<Store> {
        if if_missing != IfMissing::Announce {
            return self.open_or_create(if_missing == IfMissing::Create).await;
        } else if let Ok(store) = self.open_or_create(false).await {
            return Ok(store);
        }
        let store = self.open_or_create(true).await?;
        note(format!("{} did not exist, and has been created.", self.location()?));
        Ok(store)
    }

    async fn open_or_create(&self, create: bool) -> Result<Store> {
        match (self.location()?, self.read_capacity.or(self.write_capacity)) {
            (location @ Location::DynamoDb(_), _) | (location, None) => {
                self.open_at(location, create).await
            }
            (_, Some(_)) => Err(invalid_capacity()),
        }
    }

    pub async fn open_at(&self, location: &Location, create: bool) -> Result<Store> {
        let store = match location {
            Location::DynamoDb(name) => Store::dynamodb(self.dynamodb_table(name, create)?).await?,
            _ => Store::open_location(location, create).await?,
        };
        store.app(&self.app)
    }

    pub fn dynamodb_table(&self, name: &str, create: bool) -> Result<crate::DynamoDbTable> {
        let table = crate::DynamoDbTable::new(name);
        let table = if create { table } else { table.must_exist() };
        match (self.read_capacity, self.write_capacity) {
            (None, None) => Ok(table),
            (Some(read), Some(write)) => Ok(table.provisioned(read, write)),
            _ => Err(invalid_capacity()),
        }
    }

    pub async fn admin(&self, if_missing: IfMissing) -> Result<Admin> {
        if self.kcl.kcl_table.is_some() {
            return Ok(self.kcl_admin(if_missing).await?.acting_as(&self.operator()));
        }
        let timing = self.timing(None)?;
        let admin = Admin::open_with(self.open(if_missing).await?, timing).await?;
        let streams = Arc::new(StreamsOnDemand::new(Vec::new()));
        Ok(admin.with_catalog(Some(streams)).acting_as(&self.operator()))
    }

    fn operator(&self) -> String {
        let variable = |name| std::env::var(name).ok().filter(|it| !it.is_empty());
        let account =
            || variable("SUDO_USER").or(variable("USER")).or_else(|| whoami::username().ok());
        let given = self.operator.clone().filter(|it| !it.trim().is_empty());
        let name = given.or_else(account).unwrap_or_else(|| "someone".into());
        format!("{name} on {}", rustix::system::uname().nodename().to_string_lossy())
    }
}

fn invalid_capacity() -> Error {
    let fault = "--read-capacity and --write-capacity go together, and with a DynamoDB store \
                 alone; give both or neither";
    Error::Invalid(fault.into())
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(&text.to_lowercase().replace(' ', ""))
        .map_err(|_| "write a number and a unit, such as 500ms, 10s or 2m".into())
}

/// Prefers IPv4 if the name resolves to several addresses.
pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let chosen =
        text.trim().to_socket_addrs().into_iter().flatten().min_by_key(SocketAddr::is_ipv6);
    chosen.ok_or("write a host and a port, such as 127.0.0.1:8080")
}
