//! The service that [`ServeLayer`] puts in front of another.

use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use tower_layer::Layer;
use tower_service::Service;

use super::body::{AdmittedBody, BoxError, CLOSED};
use super::{Admitted, ServeLayer};
use crate::routing::headers;

const DISCARD_TIMEOUT: Duration = Duration::from_secs(10);

type AnyResponse = Response<UnsyncBoxBody<Bytes, BoxError>>;

/// A service behind a [`ServeLayer`].
#[derive(Debug)]
pub struct ServeService<S, T = ()> {
    inner: S,
    layer: ServeLayer<T>,
}

impl<S, T> Layer<S> for ServeLayer<T> {
    type Service = ServeService<S, T>;

    fn layer(&self, inner: S) -> Self::Service {
        ServeService { inner, layer: self.clone() }
    }
}

impl<S: Clone, T> Clone for ServeService<S, T> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<S, T, In, Out> Service<Request<In>> for ServeService<S, T>
where
    S: Service<Request<In>, Response = Response<Out>, Error: 'static, Future: Send + 'static>,
    T: Send + Sync + 'static,
    In: Body + Send + 'static,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = AnyResponse;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<AnyResponse, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let key = request.headers().get(headers::KEY).and_then(headers::decode_key);
        let token = request.headers().get(headers::TOKEN).map(HeaderValue::as_bytes);
        let Some(admitted) = key.as_ref().and_then(|key| self.layer.admit(key, token)) else {
            let detail = match key {
                Some(_) => {
                    "this worker does not serve that lease now, and has done nothing; ask the directory again"
                }
                None => {
                    "this request has no Leasehold-Key header; send it through `leasehold route`"
                }
            };
            discard(request.into_body());
            return async move { Ok(problem(StatusCode::MISDIRECTED_REQUEST, detail)) }.boxed();
        };
        request.extensions_mut().insert(admitted.lease().clone());
        request.extensions_mut().insert(admitted.clone());
        answer(self.inner.call(request), admitted).boxed()
    }
}

async fn answer<T, Out, E>(
    response: impl Future<Output = Result<Response<Out>, E>>,
    admitted: Admitted<T>,
) -> Result<AnyResponse, E>
where
    T: Send + Sync + 'static,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let response = tokio::select! {
        biased;
        () = admitted.served.closed.cancelled() => None,
        response = response => Some(response?),
    };
    Ok(match response.filter(|_| admitted.may_answer()) {
        Some(response) => response.map(|body| AdmittedBody::new(body, admitted).boxed_unsync()),
        None => problem(StatusCode::INTERNAL_SERVER_ERROR, CLOSED),
    })
}

/// An HTTP/1 server resets a connection whose body is left unread, and the caller may then miss the 421.
fn discard(body: impl Body + Send + 'static) {
    if !body.is_end_stream() {
        tokio::spawn(tokio::time::timeout(DISCARD_TIMEOUT, async move {
            let mut body = Box::pin(body);
            while body.frame().await.is_some_and(|frame| frame.is_ok()) {}
        }));
    }
}

fn problem(status: StatusCode, detail: &str) -> AnyResponse {
    let (title, code) = (status.canonical_reason(), status.as_u16());
    let json = serde_json::json!({ "title": title, "status": code, "detail": detail });
    let mut response =
        Response::new(Full::from(json.to_string()).map_err(Into::into).boxed_unsync());
    *response.status_mut() = status;
    let media_type = HeaderValue::from_static("application/problem+json");
    response.headers_mut().insert(header::CONTENT_TYPE, media_type);
    response
}
