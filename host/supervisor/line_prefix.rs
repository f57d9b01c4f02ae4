//! Puts a prefix before each line that a child prints.

use std::io::{self, BufRead, BufReader, PipeWriter, Read, Write};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::stdio::StdStream;

/// A longer line is broken up, so that a child cannot fill the watchdog's memory.
const MAX_LINE_BYTES: u64 = 64 * 1024;

/// Each pipe has a thread, so that a slow reader of the output holds up the child and no deadline.
#[derive(Default)]
pub(super) struct LinePrefixer(TaskTracker);

impl LinePrefixer {
    /// If `sink` is closed then so is the pipe, and the child finds out as it would have anyway.
    ///
    /// Standard output may be data, so it waits for a reader that has stalled, until the child is
    /// `stopping`. Otherwise the lines that such a reader has no room for are dropped.
    pub fn open(
        &self,
        prefix: &str,
        mut sink: StdStream,
        stopping: CancellationToken,
    ) -> io::Result<PipeWriter> {
        let (reader, writer) = io::pipe()?;
        let (prefix, running) = (prefix.to_owned(), self.0.token());
        std::thread::Builder::new().spawn(move || {
            let _running = running;
            relay(BufReader::new(reader), &prefix, |line| {
                sink.await_room(|| sink == StdStream::Output && !stopping.is_cancelled());
                sink.write_all(line)
            })
        })?;
        Ok(writer)
    }

    /// Completes when every pipe has been read to its end.
    pub async fn drained(&self) {
        self.0.close();
        self.0.wait().await;
    }
}

/// One write for each line keeps the lines of different children apart.
fn relay(
    mut source: impl BufRead,
    prefix: &str,
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut line = prefix.as_bytes().to_vec();
    while source.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        if !line.ends_with(b"\n") {
            line.push(b'\n');
        }
        write(&line)?;
        line.truncate(prefix.len());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn relayed(input: &[u8]) -> Vec<u8> {
        let mut output = Vec::new();
        relay(input, "> ", |line| output.write_all(line)).unwrap();
        output
    }

    #[test]
    fn every_line_is_prefixed_and_ended_and_keeps_its_bytes() {
        assert_eq!(relayed(b"a\r\n\n\xff\0b"), b"> a\r\n> \n> \xff\0b\n");
        assert_eq!(relayed(b""), b"");
    }

    #[test]
    fn an_endless_line_is_broken_up() {
        let longest = "x".repeat(MAX_LINE_BYTES as usize);
        assert_eq!(
            relayed(format!("{longest}y").as_bytes()),
            format!("> {longest}\n> y\n").as_bytes()
        );
    }
}
