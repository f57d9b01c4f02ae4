//! The answers that the proxy gives by itself.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use percent_encoding::{CONTROLS, utf8_percent_encode};

use crate::console::Problem;

/// Tells the proxy's own answers from a worker's.
const REASON_HEADER: &str = "leasehold-error";

pub(super) struct Refusal(pub Reason, pub String);

/// Only after `WorkerFailed` may the request have been carried out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reason {
    BadRequest,
    UnknownKey,
    Finished,
    Paused,
    WaitRanOut,
    TooManyHeld,
    BodyTooLarge,
    ShardsDiffer,
    StoreUnavailable,
    BadAddress,
    WorkerFailed,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::BadRequest => "bad-request",
            Self::UnknownKey => "unknown-key",
            Self::Finished => "finished",
            Self::Paused => "paused",
            Self::WaitRanOut => "wait-ran-out",
            Self::TooManyHeld => "too-many-held",
            Self::BodyTooLarge => "body-too-large",
            Self::ShardsDiffer => "shards-differ",
            Self::StoreUnavailable => "store-unavailable",
            Self::BadAddress => "bad-address",
            Self::WorkerFailed => "worker-failed",
        }
    }

    /// Whether it tells of a fault in the fleet, and not of what a caller or an operator asked for.
    pub fn is_fault(self) -> bool {
        !matches!(self, Self::BadRequest | Self::UnknownKey | Self::Finished | Self::Paused)
    }

    /// With gRPC's code: INVALID_ARGUMENT, NOT_FOUND, INTERNAL or UNAVAILABLE. Clients repeat a call
    /// after the last.
    fn status(self) -> (StatusCode, &'static str) {
        match self {
            Self::BadRequest => (StatusCode::BAD_REQUEST, "3"),
            Self::UnknownKey => (StatusCode::NOT_FOUND, "5"),
            Self::Finished => (StatusCode::GONE, "5"),
            Self::WorkerFailed => (StatusCode::BAD_GATEWAY, "13"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "14"),
        }
    }
}

impl Refusal {
    /// A gRPC client shows no body, so it gets the same in gRPC's own headers.
    pub fn into_response(self, is_grpc: bool) -> Response {
        let Self(reason, detail) = self;
        let ((status, grpc_status), reason) = (reason.status(), [(REASON_HEADER, reason.as_str())]);
        if !is_grpc {
            return (reason, Problem(status, detail)).into_response();
        }
        const ESCAPED: &percent_encoding::AsciiSet = &CONTROLS.add(b'%');
        let message = utf8_percent_encode(&detail, ESCAPED).to_string();
        let grpc = [("grpc-status", grpc_status), ("grpc-message", &message)];
        (reason, [(header::CONTENT_TYPE, "application/grpc")], grpc, Body::empty()).into_response()
    }
}
