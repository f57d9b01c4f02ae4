//! Requests that are too large, too slow or too many.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;

use super::stream::Stream;
use super::{ADMIN_TOKEN, VIEWER_TOKEN, serve_with_tokens};
use crate::support::http::{Http, more_than_sockets_buffer};
use crate::support::site::Site;
use crate::support::wait::wait_until;

fn begin(api: &Http, request: &str) -> TcpStream {
    let mut socket = TcpStream::connect(api.url.trim_start_matches("http://")).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    socket
}

/// Zero if the server closes the connection without a response.
fn status_of(mut socket: TcpStream) -> u16 {
    let mut start = [0; 12];
    match socket.read(&mut start).unwrap() {
        0 => 0,
        _ => str::from_utf8(&start[9..]).unwrap().parse().unwrap(),
    }
}

#[test]
fn a_body_past_the_limit_is_refused_before_it_is_sent() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let announcing = "POST /api/v1/leases HTTP/1.1\r\ncontent-length: 2097153\r\n\r\n";

    assert_eq!(status_of(begin(&api, announcing)), 413);
    api.post("/api/v1/leases", &json!({ "keys": ["k".repeat(3 << 20)] }))
        .assert_problem(413, "2 MiB");
}

#[test]
fn an_answer_that_needs_no_body_reaches_a_client_that_is_still_sending_one() {
    let site = Site::sqlite();
    let (_server, api) = serve_with_tokens(&site);
    for (token, method, route, status) in [
        ("a guess", "PUT", "/api/v1/policies/mine", 401),
        (VIEWER_TOKEN, "PUT", "/api/v1/policies/mine", 403),
        (ADMIN_TOKEN, "PUT", "/api/v1/no-such-route", 404),
        (ADMIN_TOKEN, "PUT", "/api/v1/status", 405),
        (ADMIN_TOKEN, "POST", "/api/v1/freeze", 204),
    ] {
        let bearer = [("authorization", &*format!("Bearer {token}"))];
        assert_eq!(api.send(method, route, &bearer, &more_than_sockets_buffer()).status, status);
    }
}

#[test]
fn a_connection_outlives_a_refusal_that_came_before_the_body() {
    let site = Site::sqlite();
    let (_server, api) = serve_with_tokens(&site);
    let mut socket = begin(&api, "POST /api/v1/freeze HTTP/1.1\r\ncontent-length: 2\r\n\r\n");
    assert_eq!(status_of(socket.try_clone().unwrap()), 401);

    socket.write_all(b"{}GET /healthz HTTP/1.1\r\nconnection: close\r\n\r\n").unwrap();
    let rest = std::io::read_to_string(socket).unwrap();
    assert!(rest.contains("HTTP/1.1 200 OK"), "{rest}");
}

#[test]
fn a_request_that_trickles_is_cut_off_and_holds_up_no_other() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let slow_head = begin(&api, "GET /api/v1/status HTTP/1.1\r\n");
    let slow_body = begin(&api, "POST /api/v1/leases HTTP/1.1\r\ncontent-length: 9\r\n\r\n{");
    let slow_and_refused = begin(&api, "POST /nowhere HTTP/1.1\r\ncontent-length: 9\r\n\r\n{");

    api.get("/api/v1/status").json();
    assert_eq!([slow_head, slow_body].map(status_of), [0, 408]);
    let until_closed = std::io::read_to_string(slow_and_refused).unwrap();
    assert!(until_closed.starts_with("HTTP/1.1 404"), "{until_closed}");
}

#[test]
fn a_stream_past_the_limit_is_refused_until_another_closes() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let open = || Stream::open(&api.url, "/permits");
    let mut streams: Vec<_> = (0..256).map(|_| open()).collect();
    assert!(streams.iter().all(|stream| stream.status == 200));

    api.send("GET", "/", &[("accept", "text/event-stream")], "")
        .assert_problem(503, "256 live pages");
    api.get("/api/v1/status").json();
    streams.pop();
    wait_until("there is room again", || open().status == 200);
}
