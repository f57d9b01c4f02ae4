//! Drains a request body that the handler did not read.
//!
//! The server closes a connection, unannounced, when a body is dropped before its end. A client
//! that is still sending would see a broken pipe in place of the response, and one that has reused
//! the connection would lose its next request.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use http_body::{Frame, SizeHint};
use tokio::time::Instant;

use super::extract::{BODY_TIMEOUT, discard};

/// Middleware. An unread body has the same timeout as one that is read.
pub(crate) async fn discard_unread_body(request: Request) -> Request {
    let deadline = Instant::now() + BODY_TIMEOUT;
    request.map(|rest| Body::new(DiscardOnDrop { rest, deadline }))
}

struct DiscardOnDrop {
    rest: Body,
    deadline: Instant,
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
            discard(std::mem::take(&mut self.rest).into_data_stream(), self.deadline);
        }
    }
}
