//! One request: sent to its holder, held while there is none, and repeated only if no worker has
//! acted on it.

use std::pin::pin;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use http::request::Parts;
use http::{HeaderValue, Request, StatusCode, Version};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, timeout, timeout_at};

use super::Proxy;
use super::outgoing::{Outgoing, ask_for_websocket, is_grpc, remove_hop_by_hop_headers};
use super::refusal::{Reason, Refusal};
use super::replay::RecordedBody;
use super::upstream::{SendError, Upstreams, WorkerBody};
use crate::routing::{Holder, Route};
use crate::{Error, Key};

/// Between attempts at one holding, the pause is a quarter of the wait so far, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How often a request that has no answer yet looks whether its lease has moved.
const HOLDER_CHECK: Duration = Duration::from_secs(1);

/// A request that waits.
struct Hold<'a> {
    proxy: &'a Proxy,
    since: Instant,
    _slot: SemaphorePermit<'a>,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.proxy.metrics.waited(self.since.elapsed());
    }
}

enum Attempt {
    Answered(Response<WorkerBody>),
    /// With the cause.
    NotCarriedOut(String),
}

impl Proxy {
    pub(super) async fn answer(
        &self,
        request: Request<Incoming>,
        caller: HeaderValue,
        upstreams: &Upstreams,
    ) -> Response {
        let (head, body) = request.into_parts();
        let (is_grpc, body) = (is_grpc(&head), RecordedBody::new(body, &self.replay_limits));
        match self.forward(head, &body, caller, upstreams).await {
            Ok(response) => {
                self.metrics.forwarded.inc();
                response
            }
            Err(refusal) => {
                self.metrics.refused(refusal.0);
                self.refusal_log.note(&refusal);
                body.discard();
                refusal.into_response(is_grpc)
            }
        }
    }

    async fn forward(
        &self,
        head: Parts,
        body: &RecordedBody,
        caller: HeaderValue,
        upstreams: &Upstreams,
    ) -> Result<Response, Refusal> {
        let bad_request = |detail| Refusal(Reason::BadRequest, detail);
        let (text, is_grpc) = (self.settings.key.find(&head).map_err(bad_request)?, is_grpc(&head));
        let outgoing = Outgoing::new(head, caller);
        let outgoing = outgoing.ok_or_else(|| bad_request("this request names no path".into()))?;
        if outgoing.has_looped() {
            let detail = "this request has passed too many proxies, as when a worker's address \
                          leads back to a router; nothing was done";
            return Err(Refusal(Reason::BadAddress, detail.into()));
        }
        let (mut hold, mut was_attempted) = (None, false);
        let find_key = || {
            self.key_of(&text).map_err(|error| match error {
                Error::Invalid(fault) => bad_request(fault),
                error => Refusal(Reason::ShardsDiffer, error.to_string()),
            })
        };
        let key = find_key()?;
        loop {
            let (route, mut obstacle) = (self.directory.lookup(&key), None);
            // After the lookup, since a new holder may come with another count of shards.
            find_key()?;
            if let Some(holder) = route.holder() {
                if std::mem::replace(&mut was_attempted, true) {
                    self.metrics.repeated.inc();
                }
                match self.attempt(&key, holder, &outgoing, body, is_grpc, upstreams).await? {
                    Attempt::Answered(response) => {
                        return Ok(self.relay(response, outgoing.upgrade));
                    }
                    Attempt::NotCarriedOut(cause) => obstacle = Some(cause),
                }
            }
            let hold = match &hold {
                Some(hold) => hold,
                None => hold.insert(self.begin_hold()?),
            };
            // Boxed, so that the many requests which never wait keep no room for it.
            Box::pin(self.wait(hold, &key, &route, obstacle)).await?;
        }
    }

    async fn attempt(
        &self,
        key: &Key,
        holder: &Holder,
        outgoing: &Outgoing,
        body: &RecordedBody,
        is_grpc: bool,
        upstreams: &Upstreams,
    ) -> Result<Attempt, Refusal> {
        let replay = body.replay().ok_or_else(|| {
            let detail = "the lease moved, and this body was too large to keep for the next holder; \
                          nothing was done, so send it again";
            Refusal(Reason::BodyTooLarge, detail.into())
        })?;
        let request = outgoing.to_holder(key, holder, replay);
        let mut sending = pin!(upstreams.send(&holder.address, request, is_grpc));
        // A frozen worker, or a lost machine, would never answer. One that has just handed over
        // gets until the next look.
        let mut has_moved = false;
        let outcome = loop {
            match timeout(HOLDER_CHECK, &mut sending).await {
                Ok(outcome) => break outcome,
                Err(_) if has_moved => break Err(SendError::Broken("its lease has moved".into())),
                Err(_) => {
                    let present = self.directory.lookup(key);
                    has_moved = present.holder().is_some_and(|it| it.token != holder.token);
                }
            }
        };
        match outcome {
            Ok(response) if response.status() == StatusCode::MISDIRECTED_REQUEST => {
                Ok(Attempt::NotCarriedOut("it answers 421".into()))
            }
            Ok(response) => Ok(Attempt::Answered(response)),
            Err(SendError::NotSent(cause)) => Ok(Attempt::NotCarriedOut(cause)),
            Err(SendError::UnknownScheme) => {
                let detail = format!(
                    "the holder of {key:?} has an address that is neither http nor h2c; nothing was done"
                );
                Err(Refusal(Reason::BadAddress, detail))
            }
            Err(SendError::Broken(cause)) => {
                tracing::debug!(?key, address = %holder.address, cause, "a worker did not answer");
                let detail = format!(
                    "the holder of {key:?} did not answer ({cause}); the request may or may not have been carried out"
                );
                Err(Refusal(Reason::WorkerFailed, detail))
            }
        }
    }

    fn begin_hold(&self) -> Result<Hold<'_>, Refusal> {
        let _slot = self.hold_slots.try_acquire().map_err(|_| {
            let limit = self.settings.max_held;
            let detail = format!(
                "this router holds its limit of {limit} requests; nothing was done, so try again"
            );
            Refusal(Reason::TooManyHeld, detail)
        })?;
        Ok(Hold { proxy: self, since: Instant::now(), _slot })
    }

    /// Returns when the key is worth looking up again. `obstacle` is what the holder's attempt met.
    async fn wait(
        &self,
        hold: &Hold<'_>,
        key: &Key,
        route: &Route,
        obstacle: Option<String>,
    ) -> Result<(), Refusal> {
        let change = self.directory.wait_for_change(key, route);
        let waiting = async {
            match route {
                Route::Held(_) => {
                    let pause = (hold.since.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                    let _ = timeout(pause, change).await;
                }
                Route::Unheld => drop(change.await),
                _ => self.refuse_if_confirmed(key, route).await?,
            }
            Ok(())
        };
        let deadline = hold.since + self.settings.max_wait;
        match timeout_at(deadline, waiting).await {
            Ok(outcome) if outcome.is_err() || Instant::now() < deadline => outcome,
            _ => {
                let waited = humantime::format_duration(self.settings.max_wait);
                let cause = match obstacle {
                    Some(cause) => format!("its holder did not take it ({cause})"),
                    None => "no holder with an address was found".to_owned(),
                };
                let detail = format!(
                    "the request for {key:?} waited {waited}, and {cause}; nothing was done"
                );
                Err(Refusal(Reason::WaitRanOut, detail))
            }
        }
    }

    /// The key may have been added or resumed a moment ago.
    async fn refuse_if_confirmed(&self, key: &Key, route: &Route) -> Result<(), Refusal> {
        Err(match (self.directory.refresh(key).await, route) {
            (Ok(present), _) if present != *route => return Ok(()),
            (_, Route::Paused) => Refusal(Reason::Paused, format!("the lease {key:?} is paused")),
            (_, Route::Finished) => {
                Refusal(Reason::Finished, format!("the lease {key:?} is finished"))
            }
            (Ok(_), _) => Refusal(Reason::UnknownKey, format!("there is no lease {key:?}")),
            (Err(_), _) => {
                let detail =
                    format!("{key:?} is not in the router's map, and the store cannot be read");
                Refusal(Reason::StoreUnavailable, detail)
            }
        })
    }

    fn relay(&self, mut response: Response<WorkerBody>, caller: Option<OnUpgrade>) -> Response {
        *response.version_mut() = Version::HTTP_11;
        remove_hop_by_hop_headers(response.headers_mut());
        if let Some(caller) =
            caller.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS)
        {
            ask_for_websocket(response.headers_mut());
            self.connections.spawn(tunnel(caller, hyper::upgrade::on(&mut response)));
        }
        response.map(Body::new)
    }
}

async fn tunnel(caller: OnUpgrade, worker: OnUpgrade) {
    if let Ok((caller, worker)) = tokio::try_join!(caller, worker) {
        let (mut caller, mut worker) = (TokioIo::new(caller), TokioIo::new(worker));
        // Either side's error ends the WebSocket for both, and there is no one else to tell.
        let _ = tokio::io::copy_bidirectional(&mut caller, &mut worker).await;
    }
}
