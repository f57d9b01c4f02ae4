//! Which requests the router holds and repeats, and within what limits.

use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use leasehold::serve::ServeLayer;

use super::{RawConnection, Rig};
use crate::support::server::free_port;
use crate::support::wait::wait_until;

const POST: &str =
    "POST /room HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: 5\r\n\r\nhello";

/// It reads each body, answers its first two requests with 421, and then echoes.
fn reluctant(calls: Arc<AtomicUsize>) -> Router {
    let answer = async move |body: String| match calls.fetch_add(1, Ordering::SeqCst) {
        ..2 => Err(StatusCode::MISDIRECTED_REQUEST),
        _ => Ok(body),
    };
    Router::new().fallback(answer).layer(DefaultBodyLimit::disable())
}

/// A server that gives the test each connection, once the request's head has come.
fn by_hand() -> (String, mpsc::Receiver<RawConnection>) {
    let (listener, (sender, connections)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut connection = RawConnection::new(stream.unwrap());
            connection.read_through("\r\n\r\n");
            let Ok(()) = sender.send(connection) else { return };
        }
    });
    (address, connections)
}

#[test]
fn requests_wait_for_a_holder_up_to_a_count_and_are_then_sent_on() {
    let rig = Rig::new();
    let router = rig.router("--max-held 2");
    let held = [(); 2].map(|()| router.send_raw(POST));
    router.await_held(2);

    router.http.get("/room").assert_problem(503, "limit of 2 requests");

    let _worker = rig.worker(Router::new().fallback(async |body: String| body));
    assert!(held.map(RawConnection::read_to_end).iter().all(|it| it.ends_with("\r\n\r\nhello")));
    router.await_held(0);
}

#[test]
fn a_caller_that_hangs_up_is_no_longer_held() {
    let rig = Rig::new();
    let router = rig.router("--max-wait 1h");
    let held = router.send_raw("GET /room HTTP/1.1\r\nHost: a\r\n\r\n");
    router.await_held(1);

    drop(held);

    router.await_held(0);
}

#[test]
fn a_wait_that_runs_out_says_what_it_met() {
    let rig = Rig::new();
    let router = rig.router("--max-wait 1s");
    router
        .http
        .get("/room")
        .assert_problem(503, "waited 1s, and no holder with an address was found");

    let _worker = rig.worker_at(&format!("127.0.0.1:{}", free_port()), ServeLayer::new());

    router.http.get("/room").assert_problem(503, "cannot connect: Connection refused");
    assert!(router.metric("repeated_total") > Some(1.0));
}

#[test]
fn an_address_that_leads_back_to_the_router_or_needs_tls_is_refused_and_logged() {
    for (scheme, cause) in [("http", "leads back to a router"), ("https", "neither http nor h2c")] {
        let rig = Rig::new();
        let router = rig.router("");
        let _worker = rig.worker_at(&format!("{scheme}://{}", router.address()), ServeLayer::new());

        router.http.get("/room").assert_problem(503, cause);

        assert!(router.process.printed_after("requests are being refused").contains(cause));
    }
}

#[test]
fn a_body_is_sent_again_whole_after_a_421_if_it_is_within_the_limits() {
    let (rig, calls) = (Rig::new(), Arc::<AtomicUsize>::default());
    let _worker = rig.worker_at(&rig.listen(reluctant(Arc::clone(&calls))), ServeLayer::new());
    let body = String::from_iter((0..100_000).map(|number| number.to_string()));

    for limit in ["--max-replay-bytes 1000", "--max-held-bytes 1KiB"] {
        calls.store(0, Ordering::SeqCst);
        let router = rig.router(limit);
        router.http.send("POST", "/room", &[], &body).assert_problem(503, "nothing was done");
        assert_eq!(calls.swap(2, Ordering::SeqCst), 1);
        assert!(router.http.send("POST", "/room", &[], &body).text == body);
    }

    calls.store(0, Ordering::SeqCst);
    let router = rig.router("");
    assert!(router.http.send("POST", "/room", &[], &body).text == body);
    assert_eq!(calls.load(Ordering::SeqCst), 3);
    wait_until("the body is given up", || router.metric("held_bytes") == Some(0.0));
}

#[test]
fn a_body_that_is_still_arriving_is_sent_again_on_a_new_connection() {
    let (rig, (address, connections)) = (Rig::new(), by_hand());
    let (_worker, router) = (rig.worker_at(&address, ServeLayer::new()), rig.router(""));
    let mut caller =
        router.send_raw("POST /room HTTP/1.1\r\nHost: a\r\nContent-Length: 8\r\n\r\none\n");
    let mut first = connections.recv().unwrap();
    first.read_through("one");

    first.write("HTTP/1.1 421 Misdirected Request\r\nContent-Length: 0\r\n\r\n");
    let mut second = connections.recv().unwrap();
    caller.write("two\n");

    assert_eq!(second.read_through("two"), "one\ntwo\n");
    assert_eq!(first.read_to_end(), "");
}

#[test]
fn a_connection_whose_body_may_be_unread_is_not_used_again() {
    let (rig, (address, connections)) = (Rig::new(), by_hand());
    let (_worker, router) = (rig.worker_at(&address, ServeLayer::new()), rig.router(""));
    let _caller = router.send_raw(POST);
    let mut first = connections.recv().unwrap();

    first.write("HTTP/1.1 421 Misdirected Request\r\nContent-Length: 0\r\n\r\n");

    assert_eq!(first.read_to_end(), "hello");
}

#[test]
fn a_request_that_may_have_been_carried_out_is_never_repeated() {
    let (rig, (address, connections)) = (Rig::new(), by_hand());
    let (_worker, router) =
        (rig.worker_at(&address, ServeLayer::new()), rig.router("--max-wait 2s"));
    let caller = router.send_raw("GET /room HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");

    drop(connections.recv().unwrap());

    let reply = caller.read_to_end();
    assert!(reply.starts_with("HTTP/1.1 502") && reply.contains("may or may not"), "{reply}");
    assert!(connections.try_recv().is_err());
}

#[test]
fn a_request_to_a_worker_that_never_answers_ends_once_its_lease_has_moved() {
    let (rig, (address, connections)) = (Rig::new(), by_hand());
    let (frozen, router) = (rig.worker_at(&address, ServeLayer::new()), rig.router(""));
    let (caller, _unanswered) = (router.send_raw(POST), connections.recv().unwrap());

    drop(frozen);
    let _successor = rig.worker(Router::new());

    let reply = caller.read_to_end();
    assert!(reply.starts_with("HTTP/1.1 502") && reply.contains("its lease has moved"), "{reply}");
}
