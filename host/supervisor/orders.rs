//! What the supervisor and its watchdog say to each other: lines of JSON over a socket pair.

use std::ffi::OsString;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc;

use crate::runtime::Instant;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ChildId(pub u64);

#[derive(Serialize, Deserialize)]
pub(super) struct Launch {
    pub command: Vec<OsString>,
    pub variables: Vec<(String, String)>,
    /// How long after its deadline's SIGTERM the group gets SIGKILL.
    pub grace: Duration,
}

/// Deadlines are on the machine's clock, so an order that is read late extends nothing.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Start { id: ChildId, launch: Launch, deadline: Instant },
    SetDeadline { id: ChildId, deadline: Instant },
    Terminate { id: ChildId },
    Kill { id: ChildId },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Event {
    Started {
        id: ChildId,
        group: i32,
    },
    /// The whole process group is gone.
    Ended {
        id: ChildId,
        outcome: Result<(), String>,
    },
}

pub(super) struct Inbox<T>(Lines<BufReader<OwnedReadHalf>>, PhantomData<fn() -> T>);

impl<T: DeserializeOwned> Inbox<T> {
    /// `None` once the other process is gone. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Option<T> {
        serde_json::from_str(&self.0.next_line().await.ok()??).ok()
    }
}

/// Sending never blocks, so a frozen peer holds up nothing.
pub(super) fn connect<Out: Serialize + Send + 'static, In>(
    socket: std::os::unix::net::UnixStream,
) -> std::io::Result<(mpsc::UnboundedSender<Out>, Inbox<In>)> {
    socket.set_nonblocking(true)?;
    let (reader, mut writer) = tokio::net::UnixStream::from_std(socket)?.into_split();
    let (sender, mut outbox) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(message) = outbox.recv().await {
            let mut line = serde_json::to_vec(&message)?;
            line.push(b'\n');
            writer.write_all(&line).await?;
        }
        std::io::Result::Ok(())
    });
    Ok((sender, Inbox(BufReader::new(reader).lines(), PhantomData)))
}
