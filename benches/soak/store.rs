//! The store under the fleets, and how much it holds.

use std::sync::Arc;

use crate::postgres::cluster::Cluster;
use crate::support::site::{SQLITE_FILE, Site};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum StoreKind {
    Sqlite,
    Postgres,
}

pub struct Store {
    pub site: Site,
    cluster: Option<Arc<Cluster>>,
}

impl Store {
    pub fn start(kind: StoreKind) -> Self {
        let cluster = matches!(kind, StoreKind::Postgres).then(Cluster::start);
        Self { site: cluster.as_ref().map_or_else(Site::sqlite, Cluster::site), cluster }
    }

    /// The history's rings take long to fill. They count towards the size.
    pub fn rows_but_for_history(&self) -> f64 {
        let count =
            |table| format!("SELECT count(*) FROM {table} WHERE collection NOT LIKE '%#history'");
        match &self.cluster {
            Some(cluster) => number(cluster, &count("leasehold.rows")),
            None => {
                let database = rusqlite::Connection::open(self.site.path(SQLITE_FILE)).unwrap();
                database.query_row(&count("leasehold_rows"), [], |row| row.get(0)).unwrap()
            }
        }
    }

    pub fn mib(&self) -> f64 {
        let tables = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class \
                      WHERE relnamespace = 'leasehold'::regnamespace AND relkind = 'r'";
        let file = |suffix| self.site.path(&format!("{SQLITE_FILE}{suffix}")).metadata().unwrap();
        let bytes = match &self.cluster {
            Some(cluster) => number(cluster, tables),
            None => (file("").len() + file("-wal").len()) as f64,
        };
        bytes / 1024.0 / 1024.0
    }

    pub fn connections(&self) -> Option<f64> {
        let count = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'worker'";
        self.cluster.as_ref().map(|cluster| number(cluster, count))
    }
}

fn number(cluster: &Cluster, query: &str) -> f64 {
    cluster.sql(query)[0].parse().unwrap()
}
