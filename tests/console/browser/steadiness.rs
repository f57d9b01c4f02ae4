//! Controls stay under the pointer, and keep the keyboard's focus.

use super::Browser;
use crate::console::command_line::json_of;
use crate::console::start_fleet;
use crate::support::site::Site;

on_sqlite_and_postgres! {
    a_double_click_is_one_change_and_nothing_moves_or_loses_the_focus,
}

fn a_double_click_is_one_change_and_nothing_moves_or_loses_the_focus(site: Site) {
    let [_a, b] = start_fleet(&site, ["a", "b"], 4);
    let (_server, api) = site.serve();
    let browser = Browser::open(&site, &api.url);
    browser.emulate(1280, 900, "light");
    browser.await_text("#connection", "Live");
    let changes = || json_of(&site, "history --operators").as_array().unwrap().len();
    let focus = || browser.evaluate("document.activeElement.textContent");
    let top_of = |it: &str| {
        browser.evaluate(&format!("document.querySelector({it:?}).getBoundingClientRect().top"))
    };
    let (before, map_top) = (changes(), top_of("#groups"));

    browser.point_and_click("#freeze button", &[0, 250]);
    browser.await_text("#frozen", "Rebalancing is frozen");
    browser.await_settled();
    browser.await_text("#outcome", "Rebalancing is frozen until");
    assert_eq!((changes(), focus()), (before + 1, "Freeze rebalancing".into()));

    browser.evaluate("document.querySelector('[data-worker=b] a.tile').focus()");
    site.freeze_between_writes(&b);
    browser.await_text("#attention", "gone silent");
    assert_eq!(top_of("#groups"), map_top);
    browser.await_text("[data-worker=a]", "4 leases");
    assert_eq!(browser.evaluate("document.activeElement.closest('#map') !== null"), true);

    browser.go_to(&format!("{}/lease?key=shard-0", api.url));
    browser.await_text("#connection", "Live");
    let places = || {
        browser.evaluate(
            "[...document.querySelectorAll('main button')]
                .map((it) => [it.value, it.getBoundingClientRect().x, it.getBoundingClientRect().y])",
        )
    };
    let places_before = places();
    browser.point_and_click("#pause button", &[0, 80, 300]);
    browser.await_text("#state", "paused");
    browser.await_settled();
    assert_eq!((changes(), focus()), (before + 2, "Pause".into()));
    assert_eq!(places(), places_before);

    site.output("worker drain a");
    browser.go_to(&api.url);
    browser.type_into("[data-id='drain a'] button", "\n");
    browser.await_text("#outcome", "a may have leases again");
    let undrained = "!document.querySelector(\"[data-id='drain a']\")";
    crate::support::wait::wait_until("its button is gone", || browser.evaluate(undrained) == true);
    assert_eq!(browser.evaluate("document.activeElement.closest('#attention') !== null"), true);
}
