//! Signing in and out.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::routing::any;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use leasehold::Access;
use serde_json::json;

use super::{ADMIN_TOKEN, VIEWER_TOKEN, serve_with_tokens};
use crate::simulation::world::World;
use crate::support::emulator::Endpoint;
use crate::support::http::{Http, Reply};
use crate::support::site::Site;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn submit(api: &Http, headers: &[(&str, &str)], fields: &[(&str, &str)]) -> Reply {
    api.send("POST", "/sign-in", headers, &serde_urlencoded::to_string(fields).unwrap())
}

fn set_cookie(reply: &Reply) -> &str {
    reply.headers["set-cookie"].to_str().unwrap()
}

/// As a browser sends it back.
fn cookie_of(reply: &Reply) -> String {
    set_cookie(reply).split(';').next().unwrap().to_owned()
}

fn name_of(cookie: &str) -> &str {
    cookie.split('=').next().unwrap()
}

fn sign_in(api: &Http, token: &str) -> String {
    cookie_of(&submit(api, &[], &[("token", token)]))
}

fn post(api: &Http, route: &str, cookie: &str) -> Reply {
    api.send("POST", route, &[("cookie", cookie)], "")
}

/// It asks for a route that needs no store.
fn is_signed_in(api: &Http, cookie: &str) -> bool {
    match api.send("GET", "/api/v1/openapi.json", &[("cookie", cookie)], "").status {
        200 => true,
        401 => false,
        other => panic!("the status is {other}"),
    }
}

/// The lines of an event stream. It panics if the stream is still open after 20 s.
fn open_stream(api: &Http, route: &str, cookie: &str) -> impl Iterator<Item = String> + use<> {
    let request = ureq::get(format!("{}{route}", api.url)).config().proxy(None);
    let request = request.timeout_global(Some(Duration::from_secs(20))).build();
    let reply = request.header("accept", "text/event-stream").header("cookie", cookie).call();
    let (head, body) = reply.unwrap().into_parts();
    assert_eq!(head.headers["content-type"], "text/event-stream");
    BufReader::new(body.into_reader()).lines().map(|line| line.expect("the stream should end"))
}

/// A console whose clock is the world's.
fn console_in(world: &World) -> (Endpoint, Http) {
    let admin = world.operate(async |admin| admin);
    let access = Access::default().admin_token(ADMIN_TOKEN).unwrap();
    let router = leasehold::router::<()>(admin, access.viewer_token(VIEWER_TOKEN).unwrap());
    let endpoint = Endpoint::serve(async |listener| axum::serve(listener, router).await);
    let api = Http::new(endpoint.url.clone());
    (endpoint, api)
}

/// Strips `path`, and replaces the host with the server's.
fn proxy_under(path: &'static str, server: String) -> Endpoint {
    Endpoint::serve(async move |listener| {
        let client = Client::builder(TokioExecutor::new()).build_http();
        let forward = async move |mut request: Request| {
            *request.uri_mut() = format!("{server}{}", request.uri()).parse().unwrap();
            let host = request.headers_mut().remove("host").unwrap();
            request.headers_mut().insert("x-forwarded-host", host);
            client.request(request).await.unwrap()
        };
        axum::serve(listener, Router::new().nest_service(path, any(forward))).await
    })
}

#[test]
fn signing_out_ends_that_cookie_and_its_streams_and_no_other() {
    let site = Site::sqlite();
    let (_server, api) = serve_with_tokens(&site);
    let [leaving, staying] = [(); 2].map(|()| sign_in(&api, ADMIN_TOKEN));
    let ending = ["/leases", "/api/v1/routes"].map(|route| open_stream(&api, route, &leaving));
    let mut going_on = open_stream(&api, "/leases", &staying);

    assert_eq!(post(&api, "/sign-out", &leaving).headers["location"], "sign-in");

    post(&api, "/api/v1/freeze", &leaving).assert_problem(401, "token");
    let keys = json!({ "keys": ["added-later"] }).to_string();
    api.send("POST", "/api/v1/leases", &[("cookie", &staying)], &keys).json();
    for mut stream in ending {
        assert!(!stream.any(|line| line.contains("added-later")));
    }
    assert!(going_on.any(|line| line.contains("added-later")));
}

#[test]
fn signing_in_again_ends_the_cookie_that_it_replaces() {
    let world = World::new(1, false);
    let (_endpoint, api) = console_in(&world);
    let admin = sign_in(&api, ADMIN_TOKEN);
    assert_eq!(submit(&api, &[("cookie", &admin)], &[("token", "wrong")]).status, 403);
    assert!(is_signed_in(&api, &admin));

    let viewer = cookie_of(&submit(&api, &[("cookie", &admin)], &[("token", VIEWER_TOKEN)]));
    assert!(!is_signed_in(&api, &admin));
    post(&api, "/api/v1/freeze", &viewer).assert_problem(403, "may only look");
}

#[test]
fn a_sign_in_expires_after_thirty_days() {
    let world = World::new(1, false);
    let (_endpoint, api) = console_in(&world);
    let cookie = sign_in(&api, ADMIN_TOKEN);
    world.run_for(DAY * 29);
    assert!(is_signed_in(&api, &cookie));
    world.run_for(DAY * 2);
    assert!(!is_signed_in(&api, &cookie));
}

#[test]
fn too_many_sign_ins_end_the_oldest_of_the_same_role() {
    let world = World::new(1, false);
    let (_endpoint, api) = console_in(&world);
    let [admin, first, second] = [ADMIN_TOKEN, VIEWER_TOKEN, VIEWER_TOKEN].map(|token| {
        let cookie = sign_in(&api, token);
        world.run_for(DAY);
        cookie
    });
    (0..999).for_each(|_| drop(sign_in(&api, VIEWER_TOKEN)));
    assert_eq!([admin, first, second].map(|it| is_signed_in(&api, &it)), [true, false, true]);
}

#[test]
fn two_consoles_of_one_fleet_on_one_host_share_no_sign_in() {
    let site = Site::sqlite();
    let [(_first, one), (_second, other)] = [(); 2].map(|()| serve_with_tokens(&site));
    let for_one = sign_in(&one, ADMIN_TOKEN);
    assert!(!is_signed_in(&other, &for_one));
    let for_other = cookie_of(&submit(&other, &[("cookie", &for_one)], &[("token", ADMIN_TOKEN)]));
    assert_ne!(name_of(&for_one), name_of(&for_other));

    let both = format!("{for_one}; {for_other}");
    assert!(is_signed_in(&one, &both) && is_signed_in(&other, &both));
    assert_eq!(name_of(set_cookie(&post(&one, "/sign-out", &both))), name_of(&for_one));
    assert!(!is_signed_in(&one, &both) && is_signed_in(&other, &both));
}

#[test]
fn with_no_token_the_form_asks_for_a_name_alone_and_the_history_records_it() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let form = api.get("/sign-in").text;
    assert!(form.contains(r#"name="name""#) && !form.contains(r#"name="token""#), "{form}");

    let cookie = cookie_of(&submit(&api, &[], &[("name", " Zoë ")]));
    post(&api, "/api/v1/freeze", &cookie).assert_done();
    let history = site.output("history");
    assert!(history.contains("Zoë over HTTP") && !history.contains("someone"), "{history}");

    assert_eq!(post(&api, "/sign-out", &cookie).headers["location"], "overview");
    post(&api, "/api/v1/thaw", &cookie).assert_done();
    assert!(site.output("history").contains("someone over HTTP"));
}

#[test]
fn a_browser_signs_in_and_out_behind_a_proxy_under_a_path() {
    let site = Site::sqlite();
    let (_server, direct) = serve_with_tokens(&site);
    let proxy = proxy_under("/ops/fleet", direct.url);
    let api = Http::new(format!("{}/ops/fleet", proxy.url));
    let origin = proxy.url.replace("http:", "https:");
    let visit =
        |cookie| api.send("GET", "/leases", &[("accept", "text/html"), ("cookie", cookie)], "");

    assert_eq!(visit("a=1").headers["location"], "sign-in?next=leases");
    let form = api.get("/sign-in?next=leases").text;
    assert!(form.contains(r#"action="sign-in""#) && form.contains(r#"name="token""#), "{form}");
    let admitted =
        submit(&api, &[("origin", &origin)], &[("token", ADMIN_TOKEN), ("next", "leases")]);
    assert_eq!(admitted.headers["location"], "leases");
    let cookie = cookie_of(&admitted);
    assert!(name_of(&cookie).ends_with(&format!("-{}", proxy.port())), "{cookie}");
    assert!(visit(&cookie).text.contains(r#"action="sign-out""#));
    let stream = open_stream(&api, "/leases", &cookie);

    let sign_out =
        |origin| api.send("POST", "/sign-out", &[("origin", origin), ("cookie", &cookie)], "");
    sign_out("https://elsewhere.test").assert_problem(403, "another origin");
    assert!(is_signed_in(&api, &cookie));
    let left = sign_out(&origin);
    assert_eq!(left.headers["location"], "sign-in");
    assert_eq!(cookie_of(&left), format!("{}=", name_of(&cookie)));
    // With no path, a browser keeps the cookie for the proxy's folder alone.
    for header in [set_cookie(&admitted), set_cookie(&left)] {
        assert!(header.contains("Secure") && !header.contains("Path"), "{header}");
    }
    stream.for_each(drop);
    assert_eq!(visit(&cookie).headers["location"], "sign-in?next=leases");
}
