//! The layer admits a request only while its lease is served, and a handoff waits for it.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Path, Request};
use axum::routing::get;
use axum::{Extension, Router};
use futures_util::stream;
use leasehold::serve::{Admitted, ServeLayer};
use leasehold::unstable::Executor;
use leasehold::{HandlerResult, Lease};
use tower_service::Service;

use super::{Notes, world_with};
use crate::simulation::network::{Outage, Weather};
use crate::simulation::scheduler::ProcessId;
use crate::simulation::work::Work;
use crate::simulation::world::{Pending, World};
use crate::simulation::{BEAT, D};

const KEY: &str = "key-0";
const HANDOFF_TIMEOUT: Duration = Duration::from_secs(20);

struct Server {
    world: World,
    process: ProcessId,
    app: Router,
    /// When each request has done its work, and when the handler has stored its last checkpoint.
    events: Notes<&'static str>,
}

impl Server {
    /// `/work/N` takes N beats, and `/stream/N` takes them in its body.
    fn start() -> Self {
        let (mut world, layer, events) = (world_with(1), ServeLayer::<&str>::new(), Notes::new());
        let (scheduler, notes) = (world.scheduler.clone(), events.clone());
        let work = move |beats: u32| {
            let (sleep, notes) = (scheduler.sleep(BEAT * beats), notes.clone());
            async move {
                sleep.await;
                notes.add("request");
            }
        };
        let in_body = work.clone();
        let answer = async move |Path(beats),
                                 lease: Extension<Lease>,
                                 admitted: Extension<Admitted<&'static str>>| {
            work(beats).await;
            format!("{} of {}", admitted.state(), lease.key())
        };
        let streamed = async move |Path(beats)| {
            let working = in_body(beats);
            Body::from_stream(stream::once(async {
                working.await;
                Ok::<_, Infallible>("streamed")
            }))
        };
        let app = Router::new()
            .route("/work/{beats}", get(answer))
            .route("/stream/{beats}", get(streamed));
        let (app, notes) = (app.layer(layer.clone()), events.clone());
        let handler = move |work| hold(work, layer.clone(), notes.clone());
        let process = world.start_with("server", |it| it, handler);
        world.run_until("it holds the lease", D, |world| world.holder(KEY).is_some());
        Self { world, process, app, events }
    }

    fn ready() -> Self {
        let server = Self::start();
        server.world.run_for(BEAT * 2);
        server
    }

    /// The status, and the body unless it breaks off.
    fn send(&self, path: &str, headers: &[(&str, &str)]) -> Pending<(u16, Option<String>)> {
        let request =
            headers.iter().fold(Request::get(path), |it, &(name, value)| it.header(name, value));
        let response = self.app.clone().call(request.body(Body::empty()).unwrap());
        self.world.call(self.process, async {
            let (head, body) = response.await.unwrap().into_parts();
            let text = to_bytes(body, 1_000).await.map(|it| String::from_utf8(it.into()).unwrap());
            (head.status.as_u16(), text.ok())
        })
    }

    fn status_of(&self, headers: &[(&str, &str)]) -> u16 {
        self.world.answer(&self.send("/work/0", headers), "it answers", BEAT).0
    }

    fn pause(&self) {
        self.world.operate(async |admin| admin.pause(KEY).await).unwrap();
        let is_stopping =
            |world: &World| world.coordinator(self.process).lease(KEY).unwrap().is_stop_requested();
        self.world.run_until("it is asked to stop", BEAT * 4, is_stopping);
    }
}

/// It takes a beat to load its state.
async fn hold(
    mut work: Work,
    layer: ServeLayer<&'static str>,
    events: Notes<&'static str>,
) -> HandlerResult {
    work.sleep(BEAT).await;
    layer.serve(&work.lease, "the state").await;
    work.advance().await?;
    events.add("checkpoint");
    Ok(())
}

const FOR_THE_KEY: &[(&str, &str)] = &[("leasehold-key", KEY)];

#[test]
fn a_request_is_admitted_only_for_a_lease_that_is_served_under_that_token() {
    let server = Server::start();
    assert_eq!(server.status_of(FOR_THE_KEY), 421);
    server.world.run_for(BEAT * 2);
    let token = server.world.holder(KEY).unwrap().1;
    let with_token =
        |token: u64| server.status_of(&[FOR_THE_KEY[0], ("leasehold-token", &token.to_string())]);

    let refused = [
        server.status_of(&[]),
        server.status_of(&[("leasehold-key", "other")]),
        with_token(token + 1),
    ];

    assert_eq!((refused, server.events.all()), ([421; 3], vec![]));
    assert_eq!(with_token(token), 200);
    let answer = server.world.answer(&server.send("/work/0", FOR_THE_KEY), "it answers", BEAT);
    assert_eq!(answer.1.unwrap(), "the state of key-0");
}

#[test]
fn a_handoff_admits_no_more_and_waits_for_the_requests_in_flight() {
    for path in ["/work/8", "/stream/8"] {
        let server = Server::ready();
        let in_flight = server.send(path, FOR_THE_KEY);

        server.pause();

        assert_eq!(server.status_of(FOR_THE_KEY), 421);
        let (status, body) = server.world.answer(&in_flight, "it answers", D);
        server.world.run_for(BEAT / 4);
        assert_eq!(
            (status, body.is_some(), server.events.all()),
            (200, true, vec!["request", "checkpoint"])
        );
    }
}

#[test]
fn a_request_that_does_not_end_is_dropped_in_time_for_the_last_checkpoint() {
    for (path, wanted) in [("/work/100", (500, true)), ("/stream/100", (200, false))] {
        let server = Server::ready();
        let in_flight = server.send(path, FOR_THE_KEY);

        server.pause();

        let (status, body) = server.world.answer(&in_flight, "it ends", HANDOFF_TIMEOUT / 2 + BEAT);
        server.world.run_for(D * 10);
        assert_eq!(((status, body.is_some()), server.events.all()), (wanted, vec!["checkpoint"]));
    }
}

#[test]
fn after_a_lapse_nothing_is_admitted_or_reported_as_done_even_before_any_timer_has_run() {
    for (path, wanted) in [("/work/12", (500, true)), ("/stream/12", (200, false))] {
        let server = Server::ready();
        let (world, in_flight) = (&server.world, server.send(path, FOR_THE_KEY));
        world.set_weather(
            server.process,
            Weather { outage: Some(Outage::Silence), ..Weather::default() },
        );

        world.stall(server.process, &[Executor::Heartbeat, Executor::Protocol]);

        let (status, body) = world.answer(&in_flight, "it ends", D * 2);
        assert_eq!(((status, body.is_some()), server.status_of(FOR_THE_KEY)), (wanted, 421));
    }
}
