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
fn thousands_of_leases_fall_into_runs_that_each_open_a_list() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let keys: Vec<_> = (0..1_800).map(|number| format!("key-{number:04}")).collect();
    api.post("/api/v1/leases", &json!({ "keys": keys })).json();

    let page = api.get("/").text;
    let runs: Vec<_> = page.split(r#" run" href=""#).skip(1).collect();
    assert_eq!(runs.len(), 18);
    let second = runs[1].split('"').next().unwrap().replace("&#38;", "&");
    let list = api.get(&format!("/{second}")).text;
    assert_eq!(
        ["0099", "0100", "0199"].map(|it| list.contains(&format!("key-{it}"))),
        [false, true, true]
    );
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
