//! A store's rows and its schema as PostgreSQL's own dump.

use std::path::Path;

use super::items::{Stored, put_all};
use crate::postgres::{Cluster, program};
use crate::support::process::Process;
use crate::support::site::Site;

pub fn dump(rows: &[Stored]) -> String {
    let cluster = Cluster::start();
    put_all(&cluster.site(), rows);
    run(&cluster, "pg_dump", &["--schema=leasehold"])
}

/// The server is another than the one that wrote it, so its workers meet a new epoch.
pub fn restore(dump: &Path) -> Site {
    let cluster = Cluster::without_schema();
    run(&cluster, "psql", &["--set=ON_ERROR_STOP=1", "--file", dump.to_str().unwrap()]);
    cluster.site()
}

fn run(cluster: &Cluster, name: &str, flags: &[&str]) -> String {
    let site = Site::sqlite();
    let mut command = site.command(program(name).to_str().unwrap());
    let mut process = Process::start(command.args(flags).arg(cluster.url_for("postgres")));
    assert_eq!(process.exit_code(), Some(0), "{name}");
    process.stdout()
}
