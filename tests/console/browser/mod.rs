//! The dashboard in a real browser. Screenshots are left in `target/tmp/`.

/// Runs each of these on SQLite and on PostgreSQL.
macro_rules! on_sqlite_and_postgres {
    ($($claim:ident,)*) => {$(
        mod $claim {
            #[test]
            #[ignore = "needs chromium and chromedriver on PATH"]
            fn on_sqlite() {
                super::$claim(crate::support::site::Site::sqlite());
            }

            #[test]
            #[ignore = "needs chromium and chromedriver on PATH, and a PostgreSQL server"]
            fn on_postgres() {
                super::$claim(crate::postgres::Cluster::start().site());
            }
        }
    )*};
}

mod confirming;
mod looking;
mod steadiness;
mod webdriver;

use std::collections::BTreeMap;
use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use self::webdriver::Browser;
use super::demo::start_demo;
use super::{ADMIN_TOKEN, AWKWARD_KEY, about, serve_with_tokens};
use crate::support::component::policy_that;
use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::proxy::{Fault, Proxy};
use crate::support::site::{LEASEHOLD, Site};
use crate::support::wait::wait_until;

const LEASES: usize = 24;

impl Browser {
    /// Until every lease has a tile on some worker's card, and this worker has or has not some.
    #[track_caller]
    fn await_map(&self, worker: &str, has_some: bool) {
        let places = "Object.fromEntries([...document.querySelectorAll('[data-worker] a.tile')]
            .map((tile) => [tile.href, tile.closest('[data-worker]').dataset.worker]))";
        wait_until(&format!("the map is whole, and {worker} has tiles: {has_some}"), || {
            let map: BTreeMap<String, String> =
                serde_json::from_value(self.evaluate(places)).unwrap();
            map.len() == LEASES && map.values().any(|holder| holder == worker) == has_some
        });
    }

    #[track_caller]
    fn click_and_confirm(&self, button: &str) {
        self.click(button);
        self.click("#confirm [value=yes]");
    }

    #[track_caller]
    fn assert_fits_every_screen(&self, page: &str) {
        for (name, width, height, scheme) in [
            ("phone", 360, 1500, "light"),
            ("dark", 1280, 900, "dark"),
            ("light", 1280, 900, "light"),
        ] {
            self.emulate(width, height, scheme);
            let fits =
                "document.documentElement.scrollWidth <= document.documentElement.clientWidth";
            wait_until(&format!("{page} fits a {name} screen"), || self.evaluate(fits) == true);
            self.save_screenshot(
                &Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{page}-{name}.png")),
            );
        }
    }

    #[track_caller]
    fn assert_no_complaints(&self) {
        assert_eq!(self.complaints(), json!([]));
        self.evaluate("console.error('on purpose')");
        assert_ne!(self.complaints(), json!([]), "the console is not being read");
    }
}

#[test]
#[ignore = "needs chromium and chromedriver on PATH"]
fn the_map_follows_a_kill_and_a_drain_and_keeps_what_is_half_typed() {
    let site = Site::sqlite();
    let (_demo, api) =
        start_demo(&site, &format!("--workers 3 --leases {LEASES} --lease-duration 4s"));
    let browser = Browser::open(&site, &api.url);
    browser.evaluate("window.neverReloaded = true");
    browser.await_map("worker-1", true);
    browser.await_text("#connection", "Live");
    browser.await_text("#scale", "heavier");
    browser.assert_fits_every_screen("overview");

    browser.click("[aria-label='Kill worker-1']");
    browser.type_into("[name=search]", "tenant");
    browser.await_map("worker-1", false);
    let kept = "[document.activeElement.value, location.search, window.neverReloaded]";
    wait_until("the search is in the URL", || browser.evaluate("location.search") != "");
    assert_eq!(browser.evaluate(kept), json!(["tenant", "?search=tenant&group=zone", true]));

    browser.click("[data-worker=worker-2] h4 a");
    browser.click_and_confirm("#drain button");
    browser.await_text("#draining", "safe to stop");
    browser.assert_fits_every_screen("worker");
    browser.click("nav [href=history]");
    browser.await_text(".events", "died");
    browser.assert_fits_every_screen("history");
    browser.click("nav [href=overview]");
    browser.await_map("worker-2", false);
    browser.click("[data-id='drain worker-2'] button");
    browser.await_map("worker-2", true);
    browser.assert_no_complaints();
}

#[test]
#[ignore = "needs chromium and chromedriver on PATH"]
fn a_policy_is_uploaded_previewed_activated_and_rolled_back() {
    let site = Site::sqlite();
    let (_demo, api) =
        start_demo(&site, &format!("--workers 2 --leases {LEASES} --lease-duration 10s"));
    std::fs::write(site.path("idle.wasm"), policy_that("")).unwrap();
    let browser = Browser::open(&site, &format!("{}/policies", api.url));
    let await_active = |name| {
        browser.await_text("#active-policy", name);
        assert_eq!(api.get("/api/v1/policy").json()["name"], name);
    };

    browser.type_into("#upload [type=file]", site.path("idle.wasm").to_str().unwrap());
    browser.click("#upload button");
    browser.await_text("#outcome", "is selected above");
    browser.click("#try");
    browser.await_text("#preview", "worker-2");
    await_active("utilization-aware");
    browser.assert_fits_every_screen("policies");

    browser.click_and_confirm("#activate");
    await_active("idle");
    browser.click_and_confirm("#rollback button");
    await_active("utilization-aware");

    let abroad = serde_json::json!({ "keys": ["abroad"], "labels": { "region": "moon" } });
    assert_eq!(api.post("/api/v1/leases", &abroad).json()["added"], 1);
    browser.type_into("#require [name=labels]", "region, gpu");
    browser.click("#require button");
    browser.await_text("#confirm", "abroad waits for region=moon");
    browser.click("#confirm [value=yes]");
    browser.await_text("#requirements", "A lease that has gpu or region runs only");
    browser.assert_no_complaints();
}

#[test]
#[ignore = "needs chromium and chromedriver on PATH"]
fn an_operator_signs_in_and_rewinds_a_lease() {
    let site = Site::sqlite();
    site.output(&format!("lease add '{AWKWARD_KEY}'"));
    let work = "sh -c 'echo \"from [$LEASEHOLD_CHECKPOINT]\"; exec sleep 600'";
    let worker = Process::start(&mut site.leasehold(&format!("run -- {work}")));
    let (_server, api) = serve_with_tokens(&site);
    let page = about("lease", AWKWARD_KEY).replace("/api/v1", &api.url);

    let browser = Browser::open(&site, &page);
    browser.type_into("[name=token]", &format!("{ADMIN_TOKEN}\n"));
    browser.await_text("#state", "held");
    browser.type_into("#rewind textarea", "offset 41");
    browser.click("#pause button");
    browser.await_text("#why", "Not running: it is paused");
    browser.click_and_confirm("#rewind button");
    browser.await_text("#checkpoint", "offset 41");
    browser.assert_fits_every_screen("lease");
    browser.click("#resume button");

    wait_until("its child resumes from there", || worker.stdout().contains("from [offset 41]"));
    browser.assert_no_complaints();
}

#[test]
#[ignore = "needs chromium and chromedriver on PATH"]
fn the_leases_that_a_typed_filter_matches_are_paused_replayed_and_restored() {
    let site = Site::sqlite();
    site.output("lease add red-1 red-2 blue");
    let work = format!("{LEASEHOLD} backlog 1234; exec sleep 600");
    let _worker = Process::start(site.leasehold("run -- sh -c").arg(work));
    site.output("lease pause red-1");
    site.output("lease rewind red-1 'offset 41' --yes");
    let (_server, api) = site.serve();
    let await_column = |field, wanted| {
        wait_until(field, || json!(api.column("/api/v1/leases?search=red", field)) == wanted);
    };

    let browser = Browser::open(&site, &format!("{}/leases", api.url));
    browser.await_text("#list", "1,234");
    browser.type_into("[name=search]", "red");
    browser.await_text("#matching summary", "those that match");
    browser.await_text("h1", "2");
    browser.click("#matching summary");
    browser.assert_fits_every_screen("leases");
    browser.click_and_confirm("#pause-all button");
    await_column("state", json!(["paused", "paused"]));
    assert_ne!(api.get(&about("lease", "blue")).json()["state"], "paused");

    browser.type_into("#replay [name=to]", "oldest");
    browser.click("#replay button");
    browser.await_text("#details-shown", "red-1 (was paused, and is resumed)");
    browser.click("#confirm [value=yes]");
    browser.await_text("#outcome", "Rewound 2 leases");
    await_column("checkpoint", json!([null, null]));
    browser.click("#undo button");
    browser.await_text("#details-shown", "red-1 (paused afterwards)");
    browser.click("#confirm [value=yes]");
    await_column("checkpoint", json!(["offset 41", null]));
    browser.assert_no_complaints();
}

#[test]
#[ignore = "needs chromium and chromedriver on PATH"]
fn the_page_says_when_the_store_or_the_server_is_away_and_recovers() {
    let site = Site::dynamodb();
    let proxy = Proxy::before(site.emulator.as_ref().unwrap());
    let mut command = site.leasehold("serve --listen 127.0.0.1:0");
    let server = Process::start(command.env("AWS_ENDPOINT_URL", proxy.url()));
    let api = Http::new(server.printed_after("Dashboard:"));
    let browser = Browser::open(&site, &api.url);
    browser.await_text("#connection", "Live");

    proxy.inject(|_| Some(Fault::Deny));
    browser.await_text("#trouble", "DynamoDB denied");
    proxy.heal();
    browser.await_text("#connection", "Live");

    server.signal(Signal::STOP);
    browser.await_text("#trouble", "The server does not answer");
    site.output("lease add late");
    server.signal(Signal::CONT);
    browser.await_text("#idle", "late");
    assert_eq!(browser.evaluate("document.getElementById('trouble').hidden"), true);
}
