//! A leader's memory, which only a process of its own can show.
//!
//! It is given an SQLite copy of a large fleet, whose members have lease durations of an hour and
//! so seem to live on.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use leasehold::store::{Change, Collection, Condition, Kind};
use leasehold::unstable::backend_of;
use leasehold::{Coordinator, Lease, Store};

use crate::rounds::tally;
use crate::table::Table;

const FAILOVERS: usize = 5;

fn collection(kind: Kind) -> Collection {
    Collection { app: "default".into(), kind }
}

/// The most that the leader's process had resident, in MiB.
pub fn of_a_leader_over(table: &Table) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("fleet.db");
    copy(table, &file);
    let mut leader = Command::new(std::env::current_exe().unwrap());
    let said = leader.arg("--lead").arg(&file).output().unwrap();
    assert!(said.status.success(), "{}", String::from_utf8_lossy(&said.stderr));
    String::from_utf8(said.stdout).unwrap().trim().parse().unwrap()
}

fn copy(table: &Table, file: &Path) {
    tokio::runtime::Runtime::new().unwrap().block_on(Store::sqlite(file)).unwrap();
    let mut database = rusqlite::Connection::open(file).unwrap();
    let all = database.transaction().unwrap();
    for kind in [Kind::Members, Kind::Leases, Kind::Blobs, Kind::Chunks] {
        let mut insert = all.prepare("INSERT INTO leasehold_rows VALUES (?, ?, ?)").unwrap();
        for (key, mut row) in table.peek_all(kind) {
            row.0.entry("duration_ms").and_modify(|duration| *duration = 3_600_000.into());
            let attributes = serde_json::to_string(&row.0).unwrap();
            insert.execute((collection(kind).to_string(), key, attributes)).unwrap();
        }
    }
    all.commit().unwrap();
}

/// Leads the copy through some failovers, and prints its peak in MiB.
pub async fn lead(file: &Path) {
    let store = Store::sqlite(file).await.unwrap();
    let (rows, members) = (backend_of(&store), collection(Kind::Members));
    let mut victims = rows.list(&members, None, 100).await.unwrap().rows;
    victims.retain(|(_, row)| row.0["ended"] == false);
    let idle = async |lease: Lease| {
        lease.stop_requested().await;
        Ok(())
    };
    let _leader = Coordinator::builder(store).max_leases(1).start(idle).await.unwrap();
    await_a_call_and_a_round().await;
    for (id, _) in victims.iter().take(FAILOVERS) {
        let ending = Change::default().set("ended", true);
        rows.write(&members, id, &Condition::present(), &ending).await.unwrap();
        await_a_call_and_a_round().await;
    }
    println!("{}", crate::memory::mib("self", "VmHWM"));
}

async fn await_a_call_and_a_round() {
    for operation in ["policy", "round"] {
        let count = || tally(&leasehold::metrics(), operation).0;
        let before = count();
        while count() == before {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
