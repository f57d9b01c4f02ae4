//! Errors as `application/problem+json`.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::Error;

const MEDIA_TYPE: HeaderValue = HeaderValue::from_static("application/problem+json");

pub(crate) struct Problem(pub StatusCode, pub String);

pub(crate) type EmptyResponse = Result<StatusCode, Problem>;

/// What went wrong, as RFC 9457 describes.
#[derive(Clone, serde::Serialize, utoipa::ToSchema)]
#[schema(as = Problem)]
pub(super) struct ProblemDetails {
    pub title: &'static str,
    status: u16,
    /// The cause and the remedy.
    pub detail: String,
}

impl Problem {
    /// Rewrites the plain-text errors of the router and its extractors.
    pub async fn from_plain_error(response: Response) -> Response {
        let status = response.status();
        let kind = response.headers().get(header::CONTENT_TYPE);
        if status.as_u16() < 400 || kind.is_some_and(|it| !it.as_bytes().starts_with(b"text/plain"))
        {
            return response;
        }
        let text = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
        let detail = match status {
            StatusCode::NOT_FOUND => "there is no such route; the API is under /api/v1".into(),
            StatusCode::METHOD_NOT_ALLOWED => "this route does not take that method".into(),
            _ => String::from_utf8_lossy(&text).into_owned(),
        };
        Self(status, detail).into_response()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Conflict(_) | Error::NotHolder { .. } => StatusCode::CONFLICT,
            Error::StoreUnavailable(_) | Error::StoreUnusable(_) | Error::Kinesis(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self(status, detail) = self;
        let title = status.canonical_reason().unwrap_or_default();
        let headers = match status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "2")]),
            _ => None,
        };
        let details = ProblemDetails { title, status: status.as_u16(), detail };
        let (for_pages, body) = (axum::Extension(details.clone()), axum::Json(details));
        (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], headers, for_pages, body).into_response()
    }
}
