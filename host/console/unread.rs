//! Finishing a request whose answer did not need its body.
//!
//! The server closes a connection, unannounced, when a body is dropped before its end. A client
//! that is still sending would see a broken pipe in place of the answer, and one that has reused
//! the connection would lose its next request.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use http_body::{Frame, SizeHint};
use tokio::time::Instant;

use super::extract::{BODY_TIME, discard};

/// Middleware. It waits no longer for an unwanted body than for a wanted one.
pub(crate) async fn discard_unread_body(request: Request) -> Request {
    let give_up = Instant::now() + BODY_TIME;
    request.map(|rest| Body::new(DiscardOnDrop { rest, give_up }))
}

struct DiscardOnDrop {
    rest: Body,
    give_up: Instant,
}

impl HttpBody for DiscardOnDrop {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.rest).poll_frame(context));
        // A body that has ended or failed must not be polled again.
        if !matches!(frame, Some(Ok(_))) {
            self.rest = Body::empty();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.rest.size_hint()
    }
}

impl Drop for DiscardOnDrop {
    fn drop(&mut self) {
        if !self.is_end_stream() {
            discard(std::mem::take(&mut self.rest).into_data_stream(), self.give_up);
        }
    }
}
