//! The router inside someone else's app, and behind a reverse proxy.

use axum::Router;
use leasehold::{Access, Admin, Store};
use serde_json::json;

use super::stream::Stream;
use crate::support::emulator::Endpoint;
use crate::support::http::Http;

fn mounted_under(path: &'static str, access: Access) -> (Endpoint, Http) {
    let endpoint = Endpoint::serve(move |listener| async move {
        let admin = Admin::open(Store::memory()).await.unwrap();
        let app = Router::new().nest(path, leasehold::router(admin, access));
        axum::serve(listener, app.fallback(async || "the app's own")).await.unwrap();
    });
    let http = Http::new(endpoint.url.clone());
    (endpoint, http)
}

#[test]
fn it_works_under_a_path_because_every_link_is_relative() {
    let (_endpoint, app) = mounted_under("/ops/leases", Access::default());
    assert_eq!(
        app.post("/ops/leases/api/v1/leases", &json!({ "keys": ["red"] })).json()["added"],
        1
    );
    assert_eq!(app.get("/ops/leases").headers["location"], "./leases/overview");
    assert_eq!(app.get("/elsewhere").text, "the app's own");

    for page in ["overview", "leases", "lease?key=red", "policies", "permits", "history"] {
        let html = app.get(&format!("/ops/leases/{page}")).text;
        let links = ["href=\"", "src=\""].into_iter().flat_map(|start| html.split(start).skip(1));
        let links: Vec<_> = links.map(|rest| rest.split('"').next().unwrap()).collect();
        assert!(links.contains(&"assets/live.js"));
        for link in links.into_iter().filter(|link| !link.contains("/component")) {
            let reply = app.get(&format!("/ops/leases/{}", link.replace("#main", page)));
            assert!(reply.status == 200 && reply.text != "the app's own", "{page} links to {link}");
        }
    }
    let update = Stream::open(&app.url, "/ops/leases/leases").next_update();
    assert!(update["body"].as_str().unwrap().contains("lease?key=red"));
}

#[test]
fn it_works_behind_a_proxy_that_keeps_or_rewrites_the_host() {
    let access = Access::default().allow_host("Leases.test").unwrap();
    let (_endpoint, app) = mounted_under("/fleet", access);
    let freeze = |header| {
        app.send("POST", "/fleet/api/v1/freeze", &[("origin", "https://leases.test"), header], "")
    };
    freeze(("host", "leases.test")).assert_done();
    freeze(("x-forwarded-host", "leases.test")).assert_done();
    freeze(("x-forwarded-host", "other.test")).assert_problem(403, "another origin");
    freeze(("host", "other.test")).assert_problem(403, "--allowed-host");
}
