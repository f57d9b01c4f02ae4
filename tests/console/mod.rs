//! The operator's console: pages, REST, the command line and metrics, on real processes.

mod access;
mod accounts;
mod browser;
mod changes;
mod command_line;
mod demo;
mod embedding;
mod key_lists;
mod limits;
mod listing;
mod matching;
mod observing;
mod openapi;
mod operations;
mod pages;
mod rest;
mod sessions;
mod stream;

use crate::support::http::Http;
use crate::support::journal::OBEDIENT;
use crate::support::process::Process;
use crate::support::site::Site;

/// No route or command may trip over this.
const AWKWARD_KEY: &str = "../東京 a/b?c=d&e#f%41+";
const ADMIN_TOKEN: &str = "the admin's secret words";
const VIEWER_TOKEN: &str = "the viewer's secret words";

/// A route under `/api/v1` that concerns one lease.
fn about(route: &str, key: &str) -> String {
    format!("/api/v1/{route}?{}", serde_urlencoded::to_string([("key", key)]).unwrap())
}

/// Workers that share `shard-0` and so on evenly, and keep the site's journal.
fn start_fleet<const N: usize>(site: &Site, names: [&str; N], shards: usize) -> [Process; N] {
    let workers = names.map(|name| Process::start(&mut site.worker(name, shards, OBEDIENT)));
    site.journal().await_even(shards, &names);
    workers
}

fn serve_with_tokens(site: &Site) -> (Process, Http) {
    let mut command = site.leasehold("serve --listen 127.0.0.1:0");
    command.env("LEASEHOLD_ADMIN_TOKEN", ADMIN_TOKEN).env("LEASEHOLD_VIEWER_TOKEN", VIEWER_TOKEN);
    let server = Process::start(command.env("LEASEHOLD_LOG", "leasehold=trace,tower_http=trace"));
    let http = Http::new(server.printed_after("Dashboard:"));
    (server, http)
}
