//! A request's body, streamed to the worker and kept meanwhile, so that it can be sent again.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use axum::BoxError;
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::outgoing::remove_reserved_headers;
use crate::runtime::lock;

/// What keeping a frame costs besides its data.
const FRAME_OVERHEAD: usize = 128;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct ReplayLimits {
    per_request: usize,
    total: usize,
    /// One permit for each byte.
    free: Arc<Semaphore>,
}

impl ReplayLimits {
    pub fn new(per_request: u32, total: u32) -> Self {
        let (per_request, total) = (per_request as usize, total as usize);
        Self { per_request, total, free: Arc::new(Semaphore::new(total)) }
    }

    pub fn bytes_in_use(&self) -> usize {
        self.total - self.free.available_permits()
    }
}

/// A caller's body. Nothing is read from the caller until an attempt asks for it.
pub(super) struct RecordedBody(Option<Arc<Mutex<Recording>>>);

struct Recording {
    source: Incoming,
    has_ended: bool,
    size: SizeHint,
    limits: ReplayLimits,
    /// While this is set, `frames` has all that was read.
    is_complete: bool,
    frames: Vec<(KeptFrame, OwnedSemaphorePermit)>,
    data_bytes: usize,
    /// Only the latest attempt may read.
    attempt: u32,
    /// That attempt's, while it waits for the caller.
    waker: Option<Waker>,
}

#[derive(Clone)]
enum KeptFrame {
    Data(Bytes),
    Trailers(Box<HeaderMap>),
}

/// The body of one attempt.
pub(super) struct Replay {
    recording: Option<Arc<Mutex<Recording>>>,
    attempt: u32,
    position: usize,
}

impl RecordedBody {
    pub fn new(source: Incoming, limits: &ReplayLimits) -> Self {
        let recording = |source: Incoming| Recording {
            size: source.size_hint(),
            source,
            has_ended: false,
            limits: limits.clone(),
            is_complete: true,
            frames: Vec::new(),
            data_bytes: 0,
            attempt: 0,
            waker: None,
        };
        Self((!source.is_end_stream()).then(|| Arc::new(Mutex::new(recording(source)))))
    }

    /// Ends the earlier attempt, and gives the body from its start. `None` if some was not kept.
    pub fn replay(&self) -> Option<Replay> {
        let (replay, is_complete) = self.next_attempt();
        is_complete.then_some(replay)
    }

    /// Reads the rest in the background. A connection with an unread body would be reset, and the
    /// caller might miss its answer.
    pub fn discard(self) {
        let (mut rest, _) = self.next_attempt();
        drop(self);
        if !rest.is_end_stream() {
            let reading = async move { while let Some(Ok(_)) = rest.frame().await {} };
            tokio::spawn(tokio::time::timeout(DISCARD_TIMEOUT, reading));
        }
    }

    fn next_attempt(&self) -> (Replay, bool) {
        let (attempt, is_complete) = self.0.as_ref().map_or((0, true), |recording| {
            let mut recording = lock(recording);
            recording.attempt += 1;
            recording.waker.take().into_iter().for_each(Waker::wake);
            (recording.attempt, recording.is_complete)
        });
        (Replay { recording: self.0.clone(), attempt, position: 0 }, is_complete)
    }
}

/// No further attempt will be made, so nothing more is kept.
impl Drop for RecordedBody {
    fn drop(&mut self) {
        if let Some(recording) = &self.0 {
            lock(recording).is_complete = false;
        }
    }
}

impl Recording {
    fn keep(&mut self, frame: &Frame<Bytes>) {
        let (kept, bytes) = match (frame.data_ref(), frame.trailers_ref()) {
            (Some(data), _) => (KeptFrame::Data(data.clone()), data.len()),
            (_, trailers) => {
                let trailers = trailers.cloned().unwrap_or_default();
                let bytes = trailers.values().map(|value| value.len() + FRAME_OVERHEAD).sum();
                (KeptFrame::Trailers(Box::new(trailers)), bytes)
            }
        };
        self.data_bytes += bytes;
        let room = || {
            let cost = (bytes + FRAME_OVERHEAD).try_into().ok()?;
            Arc::clone(&self.limits.free).try_acquire_many_owned(cost).ok()
        };
        match (self.data_bytes <= self.limits.per_request).then(room).flatten() {
            Some(room) => self.frames.push((kept, room)),
            None => self.is_complete = false,
        }
    }

    fn poll_source(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        self.waker = Some(context.waker().clone());
        let mut next = ready!(Pin::new(&mut self.source).poll_frame(context));
        match &mut next {
            Some(Ok(frame)) => {
                frame.trailers_mut().into_iter().for_each(remove_reserved_headers);
                if self.is_complete {
                    self.keep(frame);
                }
            }
            Some(Err(_)) => self.is_complete = false,
            None => self.has_ended = true,
        }
        Poll::Ready(next)
    }
}

impl Body for Replay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { recording: Some(recording), attempt, position } = self.get_mut() else {
            return Poll::Ready(None);
        };
        let mut recording = lock(recording);
        if recording.attempt != *attempt {
            return Poll::Ready(Some(Err("the request is being sent elsewhere".into())));
        }
        if let Some((frame, _)) = recording.frames.get(*position) {
            *position += 1;
            return Poll::Ready(Some(Ok(match frame.clone() {
                KeptFrame::Data(data) => Frame::data(data),
                KeptFrame::Trailers(trailers) => Frame::trailers(*trailers),
            })));
        }
        if !recording.is_complete {
            recording.frames = Vec::new();
        }
        let next = ready!(recording.poll_source(context));
        *position = recording.frames.len();
        Poll::Ready(next.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.recording.as_ref().is_none_or(|recording| {
            let recording = lock(recording);
            recording.attempt == self.attempt
                && self.position >= recording.frames.len()
                && (recording.has_ended || recording.source.is_end_stream())
        })
    }

    /// That of the whole body. hyper asks only before the first frame.
    fn size_hint(&self) -> SizeHint {
        self.recording.as_ref().map_or(SizeHint::with_exact(0), |it| lock(it).size)
    }
}
