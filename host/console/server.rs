//! The console's connections, within limits that slow or numerous clients cannot exceed.

use std::sync::Arc;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::StatusCode;
use axum::middleware::map_request;
use tokio::sync::Semaphore;

use super::{Listener, Problem, discard_unread_body};

const MAX_CONNECTIONS: usize = 512;
/// How many more are told so at a time. The rest are closed unanswered.
const MAX_REFUSALS: usize = 128;

/// Serves in the background until the process exits.
pub(crate) fn accept(mut listener: Listener, router: Router) {
    let full = Router::new().fallback(|| async {
        let detail = format!("this server has its limit of {MAX_CONNECTIONS} connections open");
        ([("connection", "close")], Problem(StatusCode::SERVICE_UNAVAILABLE, detail))
    });
    let full = full.layer(map_request(discard_unread_body));
    let tiers = [(MAX_CONNECTIONS, router), (MAX_REFUSALS, full)]
        .map(|(places, router)| (Arc::new(Semaphore::new(places)), router));
    tokio::spawn(async move {
        loop {
            let connection = listener.accept().await;
            let tier = tiers.iter().find_map(|(places, router)| {
                Some((Arc::clone(places).try_acquire_owned().ok()?, router.clone()))
            });
            if let Some((place, router)) = tier {
                let peer = ConnectInfo(connection.peer);
                connection.serve(router, peer, place);
            }
        }
    });
}
