//! Which of the records that were fetched for a child it has yet to process. There is no I/O here.
//!
//! A record counts as processed once the child has read it, since a child may checkpoint seldom.
//! But one that reads far ahead, into a queue of its own, is judged by its checkpoints.

use std::collections::VecDeque;
use std::time::SystemTime;

use crate::kinesis::{Position, Record};

/// How many records are remembered that the child has read, and not checkpointed.
const MAX_READ_RECORDS: usize = 10_000;
/// More than a plain buffer of input holds.
const QUEUE_BYTES: u64 = 128 * 1024;

#[derive(Default)]
pub(super) struct ChildProgress {
    /// The records after the child's last checkpoint.
    lines: VecDeque<Line>,
    /// How many of them are written, how many the child has read, and how many it had read when
    /// that checkpoint was seen.
    written: usize,
    read: usize,
    read_at_checkpoint: usize,
    checkpoint: Option<Position>,
    /// How many records that checkpoint added.
    stride: usize,
    /// That checkpoint fell short of what the child had read at the one before, or far short of what
    /// it had read just before.
    has_queue: bool,
}

struct Line {
    position: Position,
    arrived_at: Option<SystemTime>,
    /// The length of the input up to the line's end, once it is written.
    end: Option<u64>,
}

impl ChildProgress {
    pub fn new(checkpoint: Option<Position>) -> Self {
        Self { checkpoint, ..Self::default() }
    }

    pub fn note_fetched(&mut self, records: &[Record]) {
        self.lines.extend(records.iter().map(|record| Line {
            position: record.position(),
            arrived_at: record.arrived_at,
            end: None,
        }));
    }

    /// The next record is written, and the input now has this length.
    pub fn note_written(&mut self, input_bytes: u64) {
        if let Some(line) = self.lines.get_mut(self.written) {
            (line.end, self.written) = (Some(input_bytes), self.written + 1);
        }
    }

    pub fn observe(&mut self, bytes_read: u64, checkpoint: Option<Position>) {
        let read_before = self.length_of(self.read);
        self.read = self.lines.partition_point(|it| it.end.is_some_and(|end| end <= bytes_read));
        if let Some(checkpoint) = checkpoint.filter(|it| Some(it) != self.checkpoint.as_ref()) {
            let covered = self.lines.partition_point(|it| it.position <= checkpoint).min(self.read);
            let is_far_behind = covered > 0 && self.length_of(covered) + QUEUE_BYTES < read_before;
            (self.stride, self.has_queue) =
                (covered, is_far_behind || covered < self.read_at_checkpoint);
            (self.checkpoint, self.read_at_checkpoint) = (Some(checkpoint), self.read);
            self.forget(covered);
        }
        self.forget(self.read.saturating_sub(MAX_READ_RECORDS));
    }

    /// That of the input, up to the end of this many written lines.
    fn length_of(&self, lines: usize) -> u64 {
        lines.checked_sub(1).and_then(|last| self.lines[last].end).unwrap_or_default()
    }

    fn forget(&mut self, count: usize) {
        self.lines.drain(..count);
        (self.written, self.read) = (self.written - count, self.read - count);
        self.read_at_checkpoint = self.read_at_checkpoint.saturating_sub(count);
    }

    /// How many records wait, and when the oldest arrived. Fewer than a stride may be done, and only
    /// await the next checkpoint.
    pub fn unprocessed(&self) -> (usize, Option<SystemTime>) {
        self.after(if self.has_queue && self.read >= self.stride { 0 } else { self.read })
    }

    /// The same for a child that has exited, whose successor starts at the checkpoint.
    pub fn uncheckpointed(&self, checkpoint: Option<Position>) -> (usize, Option<SystemTime>) {
        self.after(
            self.lines
                .partition_point(|it| checkpoint.as_ref().is_some_and(|done| it.position <= *done)),
        )
    }

    fn after(&self, done: usize) -> (usize, Option<SystemTime>) {
        (self.lines.len() - done, self.lines.get(done).and_then(|it| it.arrived_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each look gives how many of 100 lines of 2 KiB the child has read, and its checkpoint.
    fn waiting_after(looks: &[(u64, Option<u64>)]) -> usize {
        let position = |number: u64| number.to_string().parse::<Position>().unwrap();
        let line = |number| Line { position: position(number), arrived_at: None, end: None };
        let mut progress =
            ChildProgress { lines: (1..=100).map(line).collect(), ..ChildProgress::default() };
        (1..=100).for_each(|lines| progress.note_written(lines * 2048));
        looks.iter().for_each(|&(read, checkpoint)| {
            progress.observe(read * 2048, checkpoint.map(position))
        });
        progress.unprocessed().0
    }

    #[test]
    fn a_child_is_judged_by_what_it_has_read_unless_its_checkpoints_show_a_queue() {
        assert_eq!(waiting_after(&[(30, None)]), 70);
        assert_eq!(waiting_after(&[(42, Some(40)), (82, Some(80)), (100, Some(80))]), 0);
        assert_eq!(waiting_after(&[(100, Some(1)), (100, Some(2))]), 98);
        assert_eq!(waiting_after(&[(100, None), (100, Some(20))]), 80);
        assert_eq!(waiting_after(&[(0, None), (100, Some(20))]), 0);
        assert_eq!(waiting_after(&[(100, Some(1)), (100, Some(2)), (100, Some(100))]), 0);
        assert_eq!(waiting_after(&[(100, Some(30)), (100, Some(60))]), 40);
        assert_eq!(waiting_after(&[(100, Some(30)), (100, Some(60)), (100, Some(90))]), 0);
    }
}
