//! The dashboard in a real browser. Screenshots are left in `target/tmp/`.

mod webdriver;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;

use self::webdriver::Browser;
use super::demo::{follow_advice, start_demo};
use crate::support::site::Site;
use crate::support::wait::{wait_for, wait_until};

const LEASES: usize = 48;

/// The worker on whose card each lease's tile lies.
fn map(browser: &Browser) -> BTreeMap<String, String> {
    let places = "Object.fromEntries([...document.querySelectorAll('[data-key]')]
        .map((tile) => [tile.dataset.key, tile.closest('[data-worker]').dataset.worker]))";
    serde_json::from_value(browser.evaluate(places)).unwrap()
}

#[test]
#[ignore = "needs chromium and chromedriver on PATH"]
fn the_live_map_follows_a_crash_and_its_control_swaps_the_policy() {
    let site = Site::sqlite();
    let (demo, api) = start_demo(&site, &format!("--workers 4 --leases {LEASES}"));
    let browser = Browser::open(&site, &api.url);
    browser.evaluate("window.neverReloaded = true");
    let await_map = |what, with_the_victim: bool| {
        wait_for(what, || {
            let map = map(&browser);
            let shows_it = map.values().any(|worker| worker == "worker-1");
            (map.len() == LEASES && shows_it == with_the_victim).then_some(map)
        })
    };
    await_map("every lease has a tile, and worker-1 has some", true);
    wait_until("loads are shown", || !browser.text(".legend").is_null());
    assert_eq!(browser.text("#connection"), "Live");

    for (name, width, height, scheme) in
        [("phone", 360, 1500, "light"), ("dark", 1280, 800, "dark"), ("light", 1280, 800, "light")]
    {
        browser.emulate(width, height, scheme);
        let fits = "document.documentElement.scrollWidth <= document.documentElement.clientWidth";
        wait_until("the page fits the screen's width", || browser.evaluate(fits) == true);
        let file = format!("dashboard-{name}.png");
        browser.save_screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(file));
    }

    assert_eq!(follow_advice(&site, &demo, "watch its leases move").exit_code(), Some(0));
    await_map("worker-1's tiles lie on other cards", false);

    let await_policy = |name: &str| {
        wait_until("the map names the policy", || browser.text("#active-policy") == name);
        wait_until("the form confirms it", || {
            browser.text("#policy-outcome") == format!("{name} is now active.")
        });
        assert_eq!(api.get("/api/v1/policy").json()["name"], name);
    };
    wait_until("the form lists the policies", || browser.text("option") == "count-based");
    browser.click("option");
    browser.click("#policy button");
    await_policy("count-based");
    browser.click("[name=rollback]");
    await_policy("utilization-aware");

    assert_eq!(browser.evaluate("window.neverReloaded"), true);
    assert_eq!(browser.complaints(), json!([]));
    browser.evaluate("console.error('on purpose')");
    assert_ne!(browser.complaints(), json!([]), "the console is not being read");
}
