//! The pages that the server renders.

use serde_json::json;

use super::stream::Stream;
use super::{AWKWARD_KEY, about};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

#[test]
fn markup_in_keys_names_labels_and_checkpoints_stays_text_on_every_page() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let markup = |id: &str| format!(r#"{id}"'><img/src=x>"#);
    let [held, paused, name] = ["held", "paused", "name"].map(markup);
    let labels = json!({ "a": markup("tag") });
    api.post("/api/v1/leases", &json!({ "keys": [held, paused], "labels": labels })).json();
    api.post(&about("lease/pause", &paused), &json!({})).json();
    api.post(&about("lease/rewind", &paused), &json!({ "checkpoint": markup("saved") })).json();
    let mut worker = site.leasehold("run -- sleep 600");
    worker.env("LEASEHOLD_NAME", &name).env("LEASEHOLD_LABEL", format!("zone={}", markup("zone")));
    let _worker = Process::start(&mut worker);

    for (page, query, shown) in [
        ("overview", ("search", ""), &["held", "paused", "name", "zone"][..]),
        ("overview", ("search", &markup("sought")), &["sought"]),
        ("leases", ("worker", &name), &["held", "name", "tag"]),
        ("lease", ("key", &paused), &["paused", "saved", "tag", "name"]),
        ("lease", ("key", &markup("absent")), &[]),
        ("worker", ("worker", &name), &["held", "name", "zone"]),
        ("history", ("key", &paused), &["paused", "saved"]),
    ] {
        let route = format!("/{page}?{}", serde_urlencoded::to_string([query]).unwrap());
        wait_until(&format!("{route} shows {shown:?}, escaped"), || {
            let page = api.get(&route);
            assert!(!page.text.contains("<img/") && !page.text.contains("\"'"), "{}", page.text);
            let policy = page.headers["content-security-policy"].to_str().unwrap();
            assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
            shown
                .iter()
                .all(|id| page.text.contains(&format!("{id}&#34;&#39;&#62;&#60;img/src=x&#62;")))
        });
    }
}

#[test]
fn a_stream_sends_a_page_once_and_again_only_when_it_changes() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let mut stream = Stream::open(&api.url, "/leases");
    assert!(stream.next_update()["body"].as_str().unwrap().contains("There are no leases"));
    assert!(stream.next_update()["body"].is_null());

    site.output(&format!("lease add '{AWKWARD_KEY}'"));

    wait_until("the key is sent", || stream.next_update()["body"].to_string().contains("東京"));
}

#[test]
fn thousands_of_leases_are_counted_and_each_is_in_the_history() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let keys: Vec<_> = (0..3_000).map(|number| format!("key-{number:04}")).collect();
    api.post("/api/v1/leases", &json!({ "keys": keys })).json();

    let page = api.get("/").text;
    assert_eq!(page.matches(r#"<a class="tile"#).count(), 12);
    assert!(page.contains(r#"href="leases?state=unheld">3,000 unheld"#), "{page}");
    let added = api.get(&about("history", "key-2999")).json()["items"][0].take();
    assert_eq!(added["items"][0]["subject"], "key-2999");
    let in_full = api.get(&format!("/history?at={}", added["at_ms"])).text;
    assert!(keys.iter().step_by(100).all(|key| in_full.contains(&format!(">{key}<"))));
}

#[test]
fn a_url_as_people_type_it_gives_a_page() {
    let site = Site::sqlite();
    site.output("lease add red");
    let (_server, api) = site.serve();
    let open = |route| api.send("GET", route, &[("accept", "text/html")], "");

    for (route, status, words) in [
        ("/leases?state=Unheld", 200, ">red<"),
        ("/leases?pinned=1", 200, "No lease matches"),
        ("/overview?state=bogus", 400, "choose from held"),
        ("/a/b", 404, r#"href="../overview""#),
    ] {
        let page = open(route);
        assert!(page.text.starts_with("<!doctype") && page.text.contains(words), "{}", page.text);
        assert_eq!(page.status, status);
    }
    assert_eq!(open("/leases/?search=red").headers["location"], "../leases?search=red");
    open("/api/v1/lease?key=blue").assert_problem(404, "no lease");
}

#[test]
fn a_busy_pool_comes_before_many_idle_ones_which_can_be_searched_and_paged() {
    let site = Site::sqlite();
    for number in 10..32 {
        site.output(&format!("permit --pool idle-{number} --size 1 -- true"));
    }
    let _holder = Process::start(&mut site.leasehold("permit --pool zebra --size 1 -- sleep 600"));
    let (_server, api) = site.serve();
    let pools = |route| {
        let page = api.get(route).text;
        let names = page.split(r#"name="pool" value=""#).skip(1);
        Vec::from_iter(names.map(|it| it.split('"').next().unwrap().to_owned()))
    };

    wait_until("the busy one is first", || pools("/permits")[0] == "zebra");
    assert_eq!(pools("/permits?cursor=20"), ["idle-29", "idle-30", "idle-31"]);
    assert_eq!(pools("/permits?search=IDLE-3"), ["idle-30", "idle-31"]);
}

#[test]
fn two_live_workers_of_one_name_are_pointed_out() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let _twins = [(); 2].map(|()| Process::start(&mut site.leasehold("run --name twin -- true")));

    wait_until("the pages say so", || {
        api.get("/worker?worker=twin").text.contains("2 workers have this name")
            && api.get("/").text.contains("2 live workers share a name")
    });
}
