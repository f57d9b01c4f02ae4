//! The body of an admitted request's response. The request is in flight until this is dropped.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::Admitted;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) const CLOSED: &str =
    "the lease left this worker while the request ran, so it may or may not have taken effect";

pub(super) struct AdmittedBody<B, T> {
    inner: Pin<Box<B>>,
    closed: Pin<Box<WaitForCancellationFutureOwned>>,
    admitted: Admitted<T>,
}

impl<B, T> AdmittedBody<B, T> {
    pub fn new(inner: B, admitted: Admitted<T>) -> Self {
        let closed = Box::pin(admitted.served.closed.clone().cancelled_owned());
        Self { inner: Box::pin(inner), closed, admitted }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>, T> Body for AdmittedBody<B, T> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.closed.as_mut().poll(context).is_pending() {
            let frame = ready!(self.inner.as_mut().poll_frame(context));
            if self.admitted.may_answer() {
                return Poll::Ready(frame.map(|frame| frame.map_err(Into::into)));
            }
        }
        Poll::Ready(Some(Err(CLOSED.into())))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
