//! What is done is what was confirmed, and the page says what that was.

use serde_json::json;

use super::Browser;
use crate::console::command_line::{json_of, keys};
use crate::console::{ADMIN_TOKEN, serve_with_tokens};
use crate::support::site::Site;
use crate::support::wait::wait_until;

on_sqlite_and_postgres! {
    a_dialog_that_has_gone_stale_asks_again_or_changes_nothing,
    signing_out_ends_that_sign_in_in_every_window,
}

const YES: &str = "#confirm [value=yes]";

fn a_dialog_that_has_gone_stale_asks_again_or_changes_nothing(site: Site) {
    site.output("lease add kept old");
    site.output("permit --pool crawlers --size 2 -- true");
    let (_server, api) = site.serve();
    let browser = Browser::open(&site, &format!("{}/leases", api.url));

    browser.click("#keys summary");
    browser.type_into("#key-list textarea", "kept");
    browser.click("#key-list [value=sync]");
    browser.await_text("#details-shown", "- old");
    site.output("lease remove old --yes");
    site.output("lease add new");
    browser.click(YES);
    browser.await_text("#details-shown", "- new");
    assert_eq!(browser.evaluate("document.getElementById('changed-meanwhile').hidden"), false);
    assert_eq!(keys(&site), ["kept", "new"]);
    browser.click(YES);
    browser.await_text("#outcome", "Added 0, removed 1 and kept 1.");

    browser.click("#give-name");
    browser.type_into("[name=name]", "night shift\n");
    browser.await_text("#operator", "night shift");
    browser.go_to(&format!("{}/lease?key=kept", api.url));
    browser.type_into("#label [name=labels]", "zone=a, team=b\n");
    browser.await_text("#outcome", "kept is labelled team=b, zone=a.");
    assert_eq!(json_of(&site, "lease list")[0]["labels"], json!({ "team": "b", "zone": "a" }));
    browser.await_text("#past", "by night shift");
    browser.await_settled();
    browser.type_into("#label [name=labels]", "absent=\n");
    browser.await_text("#outcome", "Nothing changed");

    browser.go_to(&format!("{}/permits", api.url));
    browser.type_into("[name=size]", "04\n");
    browser.await_text("#confirm", "Resize crawlers from 2 to 4?");

    site.output(r#"policy shadow utilization-aware --settings '{"idle-below":20.0}'"#);
    browser.go_to(&format!("{}/policies", api.url));
    browser.await_text("#shadow", "No leader is there");
    browser.click("#promote button");
    browser.await_text("#details-shown", r#"{"idle-below":20.0}"#);
    browser.click(YES);
    browser.await_text("#active-policy", "utilization-aware");
    assert_eq!(site.status()["policy"]["settings"], json!({ "idle-below": 20.0 }));

    browser.click("#rollback button");
    browser.await_text("#confirm", "Return the whole fleet to count-based?");
    site.output("policy rollback");
    browser.click(YES);
    browser.await_text("#outcome", "Nothing changed: count-based@");
    assert_eq!(site.status()["policy"]["name"], "count-based");

    browser.type_into("#choice textarea", "typed");
    let typed =
        || browser.evaluate("document.querySelector('#choice textarea').value.includes('typed')");
    for (policy, is_kept) in [("utilization-aware", false), ("count-based", true)] {
        browser.click(&format!("#choice option[value^={policy}]"));
        assert_eq!(typed(), is_kept);
    }
}

fn signing_out_ends_that_sign_in_in_every_window(site: Site) {
    site.output("lease add red");
    let (_server, api) = serve_with_tokens(&site);
    let browser = Browser::open(&site, &format!("{}/lease?key=red", api.url));
    let sign_in = || {
        browser.type_into("[name=token]", &format!("{ADMIN_TOKEN}\n"));
        browser.await_text("#connection", "Live");
    };
    let sign_out_elsewhere = "fetch('sign-out', { method: 'POST' })";
    let await_form = || {
        wait_until("the form is back", || browser.evaluate("location.pathname") == "/sign-in");
    };

    sign_in();
    browser.evaluate(&format!("void {sign_out_elsewhere}"));
    await_form();

    sign_in();
    let pause = "document.querySelector('#pause button').click()";
    browser.evaluate(&format!("void {sign_out_elsewhere}.then(() => {pause})"));
    await_form();
    assert_eq!(site.status()["leases"]["paused"], 0);
}
