//! The messages between the supervisor and its watchdog: lines of JSON over a socket pair.

use std::ffi::OsString;
use std::marker::PhantomData;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc;

use super::TerminalJob;
use super::member_address::MemberAddress;
use crate::runtime::Instant;

/// One run of a command. It is random, because it also marks that run's processes on the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ChildId(pub u64);

impl ChildId {
    /// Holds the id in the environment of the child, and so in those of its descendants.
    pub const VARIABLE: &str = "LEASEHOLD_CHILD_ID";
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LaunchSpec {
    pub command: Vec<OsString>,
    pub variables: Vec<(String, String)>,
    /// What to put before each line that it prints.
    pub prefix: Option<String>,
    /// Whether it gets this process's standard input. Only a sole child can.
    pub reads_input: bool,
    /// A named pipe that it reads instead.
    pub input: Option<std::path::PathBuf>,
    /// The shell's job whose terminal it may use. Only a sole child can.
    pub terminal: Option<TerminalJob>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ChildExit {
    pub(super) wait_status: i32,
    /// It was signalled before it exited, so a success need not mean that its work is done.
    pub interrupted: bool,
}

impl ChildExit {
    pub fn status(self) -> ExitStatus {
        ExitStatus::from_raw(self.wait_status)
    }

    /// It exited with 0, and no signal prompted that.
    pub fn is_done(self) -> bool {
        self.status().success() && !self.interrupted
    }
}

/// Deadlines are on the machine's clock, so a request that is read late extends nothing.
#[derive(Serialize, Deserialize)]
pub(super) enum WatchdogRequest {
    /// The child gets SIGTERM at the deadline, and SIGKILL when the grace after that is over.
    Start {
        id: ChildId,
        launch: LaunchSpec,
        deadline: Instant,
        grace: Duration,
    },
    SetDeadline {
        id: ChildId,
        deadline: Instant,
    },
    Terminate {
        id: ChildId,
    },
    Kill {
        id: ChildId,
    },
    /// Send this signal to every child, and not to its descendants.
    PassOn {
        signal: i32,
    },
    /// If the supervisor dies, end this member once every descendant is gone. Its earlier members
    /// have lapsed.
    EndOnDeath(MemberAddress),
    /// Stop every child as if its deadline had come, and exit.
    Close,
}

#[derive(Serialize, Deserialize)]
pub(super) enum WatchdogEvent {
    Started {
        id: ChildId,
        pid: i32,
    },
    /// The child and all its descendants are gone, or it could not start.
    Ended {
        id: ChildId,
        outcome: Result<ChildExit, String>,
    },
    /// More lines of the children's output were dropped.
    Dropped {
        lines: u64,
    },
    /// The reader of the output has caught up, and has missed this many lines.
    Drained {
        lines: u64,
    },
}

pub(super) struct Inbox<T>(Lines<BufReader<OwnedReadHalf>>, PhantomData<fn() -> T>);

impl<T: DeserializeOwned> Inbox<T> {
    /// `None` once the other process is gone. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Option<T> {
        serde_json::from_str(&self.0.next_line().await.ok()??).ok()
    }
}

/// Sending never blocks, so a frozen peer delays nothing.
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
