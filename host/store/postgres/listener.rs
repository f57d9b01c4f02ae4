//! Receiving hints with `LISTEN`, on a connection that also runs statements.
//!
//! A pooler whose own settings give it our `application_name` cannot be told from a server.
//! `tcp_user_timeout`, which ends a frozen listener's session, does not apply to a Unix socket.

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, OnceCell};
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, Connection, Error};
use tokio_util::sync::CancellationToken;

use crate::store::HintSender;
use crate::store::hints::Watchers;

const PREFIX: &str = "leasehold_";

/// A server that got our name in its startup packet has no pooler in front of it. A pooler sets the
/// name later, or not at all.
const IS_DIRECT: &str = "SELECT source = 'client' AND starts_with(setting, $1)
    FROM pg_catalog.pg_settings WHERE name = 'application_name'";

/// The server keeps a notification until every listener has passed it. This ends the session of a
/// frozen process whose socket is full, which would otherwise fill that queue.
const LIMIT_STALLS: &str = "SET tcp_user_timeout = '1min'";

/// The watches of one connection.
pub(super) struct Listener {
    /// As much of it as the server keeps unchanged.
    application_name: String,
    is_direct: OnceCell<bool>,
    watchers: Watchers,
    /// Keeps an ended watch's `UNLISTEN` from undoing a new one's `LISTEN`.
    order: Mutex<()>,
    closed: CancellationToken,
}

/// Why a watch has ended.
pub(super) enum Ended {
    ConnectionClosed,
    /// A `LISTEN` would stay on a session that other clients use.
    BehindPooler,
}

/// The channel's name on the server.
pub(super) fn server_channel(channel: &str) -> String {
    format!("{PREFIX}{channel}")
}

impl Listener {
    pub fn new(application_name: &str) -> Arc<Self> {
        let kept = application_name.chars().take_while(|it| matches!(it, ' '..='~')).take(63);
        let (is_direct, watchers, order, closed) = Default::default();
        Arc::new(Self { application_name: kept.collect(), is_direct, watchers, order, closed })
    }

    /// Does the connection's I/O, until it closes or this is dropped.
    pub fn drive<S, T>(
        self: Arc<Self>,
        mut socket: Connection<S, T>,
    ) -> impl Future<Output = ()> + use<S, T>
    where
        S: AsyncRead + AsyncWrite + Unpin,
        T: AsyncRead + AsyncWrite + Unpin,
    {
        let closed = self.closed.clone().drop_guard();
        async move {
            let _closed = closed;
            while let Some(Ok(message)) = std::future::poll_fn(|cx| socket.poll_message(cx)).await {
                if let AsyncMessage::Notification(hint) = message
                    && let Some(channel) = hint.channel().strip_prefix(PREFIX)
                {
                    self.watchers.deliver(channel, hint.payload());
                }
            }
        }
    }

    /// Its statements are pipelined with those of other calls, so they take no turn.
    pub async fn watch(
        self: &Arc<Self>,
        client: &Arc<Client>,
        channel: &str,
        hints: &HintSender,
    ) -> Result<Ended, Error> {
        if !*self.is_direct.get_or_try_init(|| self.prepare(client)).await? {
            return Ok(Ended::BehindPooler);
        }
        let _unlisten = UnlistenOnDrop { listener: self, client, channel };
        let _watching = self.watchers.add(channel, hints.clone());
        {
            let _order = self.order.lock().await;
            client.batch_execute(&format!("LISTEN {}", server_channel(channel))).await?;
        }
        hints.connected();
        self.closed.cancelled().await;
        Ok(Ended::ConnectionClosed)
    }

    /// Whether the session is this connection's alone.
    async fn prepare(&self, client: &Client) -> Result<bool, Error> {
        let reply = client.query_typed(IS_DIRECT, &[(&self.application_name, Type::TEXT)]).await?;
        let is_direct = reply.first().map_or(Ok(false), |row| row.try_get(0))?;
        if is_direct {
            client.batch_execute(LIMIT_STALLS).await?;
        }
        Ok(is_direct)
    }
}

/// Each notification wakes every session that listens, so none should listen for nothing.
struct UnlistenOnDrop<'a> {
    listener: &'a Arc<Listener>,
    client: &'a Arc<Client>,
    channel: &'a str,
}

impl Drop for UnlistenOnDrop<'_> {
    fn drop(&mut self) {
        let Ok(runtime) = Handle::try_current() else { return };
        let (listener, client) = (Arc::clone(self.listener), Arc::clone(self.client));
        let channel = self.channel.to_owned();
        runtime.spawn(async move {
            let _order = listener.order.lock().await;
            if !listener.watchers.has(&channel) {
                let _ =
                    client.batch_execute(&format!("UNLISTEN {}", server_channel(&channel))).await;
            }
        });
    }
}
