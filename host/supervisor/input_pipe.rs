//! A pipe from the supervisor to a child's standard input.
//!
//! The watchdog starts the child, so the pipe has a name, until the watchdog has opened it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::fs::{CWD, Mode, OFlags, fcntl_setfl, mkfifoat};
use tempfile::NamedTempFile;
use tokio::net::unix::pipe::Sender;

const POLL: Duration = Duration::from_millis(20);

/// Dropping it ends the child's input.
pub(crate) struct InputPipe {
    /// A reading end of our own, which shows how much the child has yet to read.
    pipe: NamedTempFile<File>,
    writer: Sender,
    written: AtomicU64,
}

impl InputPipe {
    pub fn new() -> io::Result<Self> {
        let pipe = tempfile::Builder::new().prefix("leasehold-input-").make(|path| {
            mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
            open_without_waiting(path)
        })?;
        let writer = tokio::net::unix::pipe::OpenOptions::new().open_sender(pipe.path())?;
        Ok(Self { pipe, writer, written: 0.into() })
    }

    pub fn path(&self) -> PathBuf {
        self.pipe.path().into()
    }

    /// Waits while the pipe is full. Returns how many bytes have been written in all.
    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<u64> {
        while !bytes.is_empty() {
            self.writer.writable().await?;
            match self.writer.try_write(bytes) {
                Ok(count) => {
                    self.written.fetch_add(count as u64, Ordering::Relaxed);
                    bytes = &bytes[count..];
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(self.written.load(Ordering::Relaxed))
    }

    /// How many bytes the child has read in all.
    pub fn bytes_read(&self) -> io::Result<u64> {
        let unread = rustix::io::ioctl_fionread(self.pipe.as_file())?;
        Ok(self.written.load(Ordering::Relaxed).saturating_sub(unread))
    }

    /// Completes once the child has the pipe, and has read all that was written.
    pub async fn drained(&self) -> io::Result<()> {
        while self.pipe.path().exists() || rustix::io::ioctl_fionread(self.pipe.as_file())? > 0 {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }
}

/// The watchdog's side. It must not wait for a writer, since the supervisor may be gone.
pub(super) fn claim(path: &Path) -> io::Result<File> {
    let reader = open_without_waiting(path)?;
    std::fs::remove_file(path)?;
    fcntl_setfl(&reader, OFlags::empty())?;
    Ok(reader)
}

fn open_without_waiting(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}
