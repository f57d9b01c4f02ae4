//! Tokens, roles, origins and hosts.

use std::fs;

use serde_json::json;

use super::{ADMIN_TOKEN, VIEWER_TOKEN, serve_with_tokens};
use crate::support::http::{Http, Reply};
use crate::support::process::Process;
use crate::support::site::Site;

const LEASES: &str = "/api/v1/leases";

fn bearing(api: &Http, token: &str, method: &str, route: &str) -> Reply {
    api.send(method, route, &[("authorization", &format!("Bearer {token}"))], "")
}

/// Each method and route that the OpenAPI document lists, which is made from the router itself.
fn described_routes(api: &Http) -> Vec<(String, String)> {
    let description = bearing(api, VIEWER_TOKEN, "GET", "/api/v1/openapi.json").json();
    let paths = description["paths"].as_object().unwrap().iter();
    let routes = paths.flat_map(|(path, methods)| {
        let methods = methods.as_object().unwrap().keys();
        methods.map(|method| (method.to_uppercase(), path.replace("{name}", "count-based")))
    });
    routes.collect()
}

#[test]
fn every_changing_route_is_refused_with_no_token_and_with_a_viewers() {
    let site = Site::sqlite();
    let mut command = site.leasehold("demo --listen 127.0.0.1:0 --workers 0 --leases 2");
    command.env("LEASEHOLD_ADMIN_TOKEN", ADMIN_TOKEN).env("LEASEHOLD_VIEWER_TOKEN", VIEWER_TOKEN);
    let demo = Process::start(&mut command);
    let api = Http::new(demo.printed_after("Dashboard:"));
    let history = site.output("history --json");

    let mut changing = described_routes(&api);
    changing.retain(|(method, _)| method != "GET");
    assert!(changing.len() >= 20, "{changing:?}");
    let of_pages = ["/preview", "/demo/add", "/demo/kill", "/demo/freeze", "/demo/heat"];
    changing.extend(of_pages.map(|route| ("POST".into(), route.into())));
    for (method, route) in changing {
        let route = format!("{route}?key=tenant-0&name=worker-1");
        api.send(&method, &route, &[], "").assert_problem(401, "Bearer");
        bearing(&api, "a guess that is long enough", &method, &route).assert_problem(401, "Bearer");
        bearing(&api, VIEWER_TOKEN, &method, &route).assert_problem(403, "may only look");
    }

    assert_eq!(site.output("history --json"), history);
    bearing(&api, ADMIN_TOKEN, "POST", "/api/v1/freeze").assert_done();
    assert_ne!(site.output("history --json"), history);
}

#[test]
fn looking_needs_a_token_too_but_the_health_checks_do_not_and_no_token_is_logged() {
    let site = Site::sqlite();
    let (server, api) = serve_with_tokens(&site);
    let described = described_routes(&api).into_iter().filter(|(method, _)| method == "GET");
    let others = ["/", "/leases", "/history", "/metrics", "/api/v1/openapi.json"];
    for route in described.map(|(_, route)| route).chain(others.map(String::from)) {
        api.get(&route).assert_problem(401, "Bearer");
        for token in [VIEWER_TOKEN, ADMIN_TOKEN] {
            let status = api.status_for(token, &route);
            assert!([200, 400, 404].contains(&status), "{route} gave {status}");
        }
    }
    for route in ["/healthz", "/readyz"] {
        assert_eq!(api.send("GET", route, &[("host", "balancer.test")], "").status, 200);
    }
    assert!(server.stderr().contains("/api/v1/status"), "requests are not being logged");
    assert!(!(server.stdout() + &server.stderr()).contains("secret"));
}

#[test]
fn a_browser_signs_in_once_and_returns_to_where_it_was_going() {
    let site = Site::sqlite();
    let (_server, api) = serve_with_tokens(&site);
    let sign_in = |token, next| {
        let form = serde_urlencoded::to_string([("token", token), ("name", "Zoë"), ("next", next)]);
        api.send("POST", "/sign-in", &[], &form.unwrap())
    };
    let turned_away = api.send("GET", "/leases?state=paused", &[("accept", "text/html")], "");
    assert_eq!(turned_away.headers["location"], "sign-in?next=leases%3Fstate%3Dpaused");

    let refused = sign_in("wrong", "");
    assert_eq!((refused.status, refused.headers.get("set-cookie")), (403, None));
    assert_eq!(sign_in(VIEWER_TOKEN, "//elsewhere.test/").headers["location"], "overview");
    let admitted = sign_in(ADMIN_TOKEN, "leases?state=paused");
    assert_eq!(admitted.headers["location"], "leases?state=paused");

    let set_cookie = admitted.headers["set-cookie"].to_str().unwrap();
    assert!(set_cookie.contains("HttpOnly") && !set_cookie.contains("secret"));
    let cookie = ("cookie", set_cookie.split(';').next().unwrap());
    let foreign = [cookie, ("origin", "http://elsewhere.test")];
    api.send("POST", "/api/v1/freeze", &foreign, "").assert_problem(403, "another origin");
    api.send("POST", "/api/v1/freeze", &[cookie], "").assert_done();
    assert!(site.output("history").contains("Zoë over HTTP from 127.0.0.1"));
}

#[test]
fn a_token_file_may_be_saved_in_any_usual_way() {
    let site = Site::sqlite();
    fs::write(site.path("token"), format!("\u{feff} {ADMIN_TOKEN} \r\n\r\n")).unwrap();
    let mut command = site.leasehold("serve --listen 127.0.0.1:0 --admin-token-file token");
    let server = Process::start(&mut command);
    let api = Http::new(server.printed_after("Dashboard:"));

    api.get(LEASES).assert_problem(401, "Bearer");
    bearing(&api, ADMIN_TOKEN, "POST", "/api/v1/freeze").assert_done();
}

#[test]
fn a_token_that_would_protect_nothing_is_refused_and_not_repeated() {
    let site = Site::sqlite();
    for (admin, viewer, cause) in [
        ("", VIEWER_TOKEN, "LEASEHOLD_ADMIN_TOKEN is set but empty"),
        (ADMIN_TOKEN, " ", "LEASEHOLD_VIEWER_TOKEN is set but empty"),
        ("short secret", VIEWER_TOKEN, "16 to 1,024"),
        ("a secret that has\ntwo lines", VIEWER_TOKEN, "one line"),
        (ADMIN_TOKEN, ADMIN_TOKEN, "must differ"),
    ] {
        let mut command = site.leasehold("serve --listen 127.0.0.1:0");
        command.env("LEASEHOLD_ADMIN_TOKEN", admin).env("LEASEHOLD_VIEWER_TOKEN", viewer);
        let mut server = Process::start(&mut command);
        assert_eq!(server.exit_code(), Some(2));
        assert!(server.stderr().contains(cause) && !server.stderr().contains("secret"));
    }
}

#[test]
fn only_the_servers_own_pages_and_plain_clients_may_change_the_fleet() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let add = |key, headers: &[_]| {
        api.send("POST", LEASES, headers, &json!({ "keys": [key] }).to_string())
    };
    for foreign in [
        ("origin", "http://elsewhere.test"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        add("foreign", &[foreign]).assert_problem(403, "another origin");
    }
    add("by origin", &[("origin", &api.url)]).json();
    add("by site", &[("sec-fetch-site", "same-origin")]).json();
    add("plain", &[]).json();
    assert_eq!(api.column(LEASES, "key"), ["by origin", "by site", "plain"]);
}

#[test]
fn a_foreign_host_name_reaches_only_the_health_checks() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let get = |route, host| api.send("GET", route, &[("host", host)], "");
    for foreign in ["elsewhere.test", "localhost.elsewhere.test", "127.0.0.1.elsewhere.test:80"] {
        get("/", foreign).assert_problem(403, "localhost alone");
        get(LEASES, foreign).assert_problem(403, "localhost alone");
        assert_eq!(get("/healthz", foreign).status, 200);
    }
    for local in ["localhost:8080", "127.0.0.1", "[::1]:8080"] {
        assert_eq!(get("/", local).status, 200);
    }
}
