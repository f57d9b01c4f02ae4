//! Refusals as pages, for a person who has typed or followed a URL.

use askama::Template;
use axum::extract::Request;
use axum::http::{Method, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};

use super::{display, to_html};
use crate::console::auth::header_of;
use crate::console::problem::ProblemDetails;

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage<'a> {
    problem: &'a ProblemDetails,
    /// The way up to the folder of all pages.
    base: String,
}

pub(in crate::console) async fn show_problems_as_pages(request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let wants_a_page = request.method() == Method::GET
        && !path.starts_with("/api/")
        && header_of(&request, header::ACCEPT).is_some_and(|it| it.contains("text/html"));
    let base = "../".repeat(path.matches('/').count().saturating_sub(1));
    let mut response = next.run(request).await;
    let problem = response.extensions_mut().remove::<ProblemDetails>().filter(|_| wants_a_page);
    let Some(Ok(page)) = problem.map(|it| to_html(&ProblemPage { problem: &it, base })) else {
        return response;
    };
    let (mut head, _) = response.into_parts();
    head.headers.remove(header::CONTENT_TYPE);
    head.headers.remove(header::CONTENT_LENGTH);
    (head, Html(page)).into_response()
}
