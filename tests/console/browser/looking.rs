//! The map, the history and a KCL table's pages, as they are read.

use serde_json::json;

use super::Browser;
use crate::kcl::command_line::leasehold;
use crate::kcl::rig::Rig;
use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, Site};
use crate::support::wait::wait_until;

on_sqlite_and_postgres! {
    tiles_tell_keys_apart_and_a_removed_checkpoint_can_be_copied_back,
    a_hot_lease_and_a_failing_one_have_tiles_among_thousands,
}

fn tiles_tell_keys_apart_and_a_removed_checkpoint_can_be_copied_back(site: Site) {
    site.output("lease add acme/orders globex/orders green 東京都千代田区丸の内一丁目");
    let work = format!("{LEASEHOLD} load 1e308; exec sleep 600");
    let _worker = Process::start(site.leasehold("run --name Worker-A -- sh -c").arg(work));
    let (_server, api) = site.serve();
    let browser = Browser::open(&site, &api.url);
    let tiles = "[...document.querySelectorAll('[data-worker] a.tile span')]
        .map((it) => it.scrollWidth > it.clientWidth ? 'cut off' : it.textContent)";
    wait_until("each tile can be read", || {
        browser.evaluate(tiles)
            == json!(["acme/orders", "globex/orders", "green", "東京都千…内一丁目"])
    });
    browser.assert_fits_every_screen("named-keys");

    browser.click("nav [href=leases]");
    browser.type_into("[name=worker]", "worker-a ");
    browser.type_into("[name=search]", "ＯＲＤＥＲＳ");
    browser.await_text("h1", "2");

    let checkpoint = format!("{{\n  \"a\":  \"{}\"\n}}", "x".repeat(400));
    site.output("lease pause green");
    site.output(&format!("lease rewind green '{checkpoint}' --yes"));
    site.output("lease remove green --yes");
    browser.click("nav [href=history]");
    browser.type_into("#look-up input", "green\n");
    browser.await_text("#topics", "green");
    assert_eq!(browser.evaluate("document.querySelector('.events .value').innerText"), checkpoint);
    browser.assert_no_complaints();
}

fn a_hot_lease_and_a_failing_one_have_tiles_among_thousands(site: Site) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let handler = async |lease: leasehold::Lease| {
        if lease.key().as_str() == "tenant-3456" {
            return Err("out of luck".into());
        }
        let load = if lease.key().as_str() == "tenant-2345" { 5.0 } else { 1.0 };
        let pause = std::time::Duration::from_secs(1);
        while tokio::time::timeout(pause, lease.stop_requested()).await.is_err() {
            lease.record_load(load);
        }
        Ok(())
    };
    let _worker = runtime.block_on(async {
        let keys = (0..5_000).map(|number| format!("tenant-{number:04}"));
        site.admin().await.add_keys(keys).await.unwrap();
        leasehold::Coordinator::builder(site.store().await).start(handler).await.unwrap()
    });
    let (_server, api) = site.serve();
    let browser = Browser::open(&site, &api.url);

    browser.await_text(".counts", "4,999 held");
    browser.await_text("a.tile.failing", "3456");
    browser.await_text("a.tile.h4", "2345");
    browser.assert_fits_every_screen("thousands");
    browser.click(".counts .held");
    browser.await_text("h1", "4,999");
}

#[test]
#[ignore = "needs chromium and chromedriver on PATH"]
fn the_pages_of_a_kcl_table_show_its_leases_and_offer_no_change() {
    let (site, runtime) = (Site::dynamodb(), tokio::runtime::Runtime::new().unwrap());
    let rig = runtime.block_on(async {
        let rig = Rig::new().await;
        let held = json!({ "checkpoint": "41", "leaseOwner": "java-1" });
        rig.put_lease("shardId-000000000000", held).await;
        rig.put_lease("shardId-000000000001", json!({ "checkpoint": "7" })).await;
        rig
    });
    let server = Process::start(&mut leasehold(&site, &rig, "serve --listen 127.0.0.1:0"));
    let api = Http::new(server.printed_after("Dashboard:"));
    let browser = Browser::open(&site, &api.url);
    let offered = "[...document.querySelectorAll('main button[name=operation]')]
        .filter((it) => it.checkVisibility()).map((it) => it.value)";

    for (page, query, words) in [
        ("overview", "", "2 leases"),
        ("leases", "", "shardId-000000000001"),
        ("lease", "?key=shardId-000000000000", "41"),
        ("worker", "?worker=java-1", "Recent events"),
        ("policies", "", "No leader runs it"),
        ("history", "", "Nothing has been recorded"),
    ] {
        browser.go_to(&format!("{}/{page}{query}", api.url));
        browser.await_text("#connection", "Live");
        browser.await_text("main", words);
        assert_eq!(browser.evaluate(offered), json!([]), "on {page}");
        browser.assert_fits_every_screen(&format!("kcl-{page}"));
    }
    browser.assert_no_complaints();
}
