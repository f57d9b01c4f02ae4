//! A fleet of processes on a real PostgreSQL, in real time: `cargo bench --bench postgres`.
//!
//! It starts its own server on loopback, and needs Linux and the package `postgresql`.
//!
//! `pgbench` first runs with no fleet, and its best rate with 4, 16, 64 or 200 clients is the one
//! to compare with; the target for checkpoints is half of it. A worker's waiting checkpoints share
//! a commit, and `pgbench`'s updates do not. `leasehold.checkpoint` is called by 16 clients beside
//! the fleet at rest. A failover runs from the loss of a worker's machine until all its leases have
//! other holders.

#[path = "../../tests/postgres/programs.rs"]
mod programs;
mod server;
mod worker;

use std::io::Write;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use leasehold::{Admin, Store};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

use self::server::Server;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const WORKERS: usize = 100;
const LEASES: usize = 10_000;
const WINDOW: Duration = Duration::from_secs(20);
const PATIENCE: Duration = Duration::from_secs(180);
/// Of the best rate that pgbench gets.
const TARGET: f64 = 0.5;

/// Each lease, with its holder's name.
const HOLDINGS: &str = "SELECT member.attributes ->> 'name' AS name, lease.* FROM leasehold.rows lease
    JOIN leasehold.rows member ON (member.collection, member.key) = ('default#members', lease.attributes ->> 'holder')";
const ONE_ROW_UPDATE: &str =
    "\\set id random(1, 10000)\nUPDATE counters SET n = n + 1 WHERE id = :id";
const IN_A_TRANSACTION: &str = "\\set id random(1, 10000)
    SELECT leasehold.checkpoint('default', key, token, 'page 7') FROM counters WHERE id = :id";

struct Fleet(Vec<Child>);

impl Drop for Fleet {
    fn drop(&mut self) {
        for worker in &mut self.0 {
            let _ = worker.kill();
            let _ = worker.wait();
        }
    }
}

impl Fleet {
    fn start(url: &str) -> Result<Self> {
        let mut fleet = Self(Vec::new());
        for number in 0..WORKERS {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["worker", url, &number.to_string()]).stdin(Stdio::piped());
            fleet.0.push(command.spawn()?);
        }
        Ok(fleet)
    }

    fn toggle_checkpoints(&mut self) -> Result<()> {
        let mut inputs = self.0.iter_mut().filter_map(|worker| worker.stdin.as_mut());
        Ok(inputs.try_for_each(|input| writeln!(input))?)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    if let [_, role, url, name] = &Vec::from_iter(std::env::args())[..]
        && role == "worker"
    {
        return worker::run(url, name).await.map(|()| ExitCode::SUCCESS);
    }
    let server = Server::start().await?;
    let admin = Admin::open(Store::open(&server.url).await?).await?;
    admin.add_keys((1..=LEASES).map(|number| format!("tenant-{number:05}"))).await?;
    server
        .execute("CREATE TABLE counters (id int PRIMARY KEY, n bigint, key text, token bigint)")
        .await?;
    server
        .execute(&format!("INSERT INTO counters SELECT generate_series(1, {LEASES}), 0; ANALYZE"))
        .await?;
    let mut best = 0.0_f64;
    println!("| Measure | |\n|---|---|");
    for clients in [4, 16, 64, 200] {
        let rate = server.pgbench(ONE_ROW_UPDATE, clients)?;
        println!("| pgbench, one-row updates a second, {clients} clients | {rate:.0} |");
        best = best.max(rate);
    }

    let began = Instant::now();
    let mut fleet = Fleet::start(&server.url)?;
    await_all_held(&server, "true").await?;
    println!("| Cold start, until every lease is held | {:.1?} |", began.elapsed());
    await_balance(&server).await?;
    println!("| Until each worker has its share | {:.1?} |", began.elapsed());

    sleep(WINDOW).await;
    report_load_at_rest(&server).await?;

    fleet.toggle_checkpoints()?;
    sleep(WINDOW / 4).await;
    let (tokens, rate) = checkpoints_a_second(&server).await?;
    fleet.toggle_checkpoints()?;
    println!("| Checkpoints a second | {rate:.0}, or {:.2} of pgbench's best |", rate / best);
    println!("| Leases that changed hands meanwhile | {tokens} |");
    sleep(WINDOW / 4).await;

    server.execute(
        "UPDATE counters SET key = r.key, token = (r.attributes -> 'token')::bigint FROM leasehold.rows r
         WHERE r.collection = 'default#leases' AND r.key = 'tenant-' || lpad(id::text, 5, '0')",
    ).await?;
    let in_sql = server.pgbench(IN_A_TRANSACTION, 16)?;
    println!("| `leasehold.checkpoint` a second, from pgbench with 16 clients | {in_sql:.0} |");

    for (role, is_leader) in [("a worker", "<>"), ("the leader", "=")].repeat(3) {
        let leader =
            format!("SELECT name FROM ({HOLDINGS}) it WHERE collection = 'default#control'");
        let victim = format!(
            "SELECT min(name::float8) FROM ({HOLDINGS}) it WHERE name {is_leader} ({leader})"
        );
        let victim = server.number(&victim).await? as usize;
        // As if its machine were lost. After SIGKILL the others could prove its death at once.
        kill_process(Pid::from_child(&fleet.0[victim]), Signal::STOP)?;
        let began = Instant::now();
        await_all_held(&server, &format!("name <> '{victim}'")).await?;
        println!("| Failover of {role} | {:.1?} |", began.elapsed());
        sleep(WINDOW / 4).await;
    }
    Ok(if rate >= best * TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn await_all_held(server: &Server, by: &str) -> Result<()> {
    let held = format!("FROM ({HOLDINGS}) it WHERE collection = 'default#leases' AND {by}");
    await_true(server, &format!("SELECT count(*) = {LEASES} {held}")).await
}

async fn await_balance(server: &Server) -> Result<()> {
    let shares = format!(
        "SELECT count(*) AS n FROM ({HOLDINGS}) it WHERE collection = 'default#leases' GROUP BY name"
    );
    let share = LEASES / WORKERS;
    await_true(server, &format!("SELECT count(*) = {WORKERS} FROM ({shares}) it WHERE n = {share}"))
        .await
}

async fn await_true(server: &Server, query: &str) -> Result<()> {
    let give_up = Instant::now() + PATIENCE;
    while server.number(&format!("SELECT ({query})::int::float8")).await? == 0.0 {
        if Instant::now() > give_up {
            return Err(format!("gave up waiting for: {query}").into());
        }
        sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

async fn report_load_at_rest(server: &Server) -> Result<()> {
    let readings = async || -> Result<[f64; 3]> {
        Ok([
            server.cpu_seconds().await? * 100.0,
            server.number("SELECT sum(xact_commit)::float8 FROM pg_stat_database").await?,
            server.number("SELECT (pg_current_wal_lsn() - '0/0')::float8 / 1024").await?,
        ])
    };
    let (before, began) = (readings().await?, Instant::now());
    sleep(WINDOW).await;
    let (after, seconds) = (readings().await?, began.elapsed().as_secs_f64());
    let [cpu, transactions, wal] = std::array::from_fn(|at| (after[at] - before[at]) / seconds);
    let open = "SELECT count(*)::float8 FROM pg_stat_activity WHERE application_name = 'leasehold'";
    println!("| At rest: the server's CPU | {cpu:.1}% of a core |");
    println!("| At rest: transactions a second | {transactions:.0} |");
    println!("| At rest: WAL a second | {wal:.0} KiB |");
    println!("| At rest: connections | {} |", server.number(open).await?);
    Ok(())
}

/// Also how many leases got a new token meanwhile. Each handler's checkpoint counts its own.
async fn checkpoints_a_second(server: &Server) -> Result<(f64, f64)> {
    let leases = "FROM leasehold.rows WHERE collection = 'default#leases'";
    let total = format!("SELECT sum((attributes ->> 'checkpoint')::float8) {leases}");
    let latest =
        server.number(&format!("SELECT max((attributes -> 'token')::float8) {leases}")).await?;
    let (began, before) = (Instant::now(), server.number(&total).await?);
    sleep(WINDOW).await;
    let (seconds, after) = (began.elapsed().as_secs_f64(), server.number(&total).await?);
    let taken =
        format!("SELECT count(*)::float8 {leases} AND (attributes -> 'token')::float8 > {latest}");
    Ok((server.number(&taken).await?, (after - before) / seconds))
}
