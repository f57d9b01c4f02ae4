//! Matching the source's streams with the target's, whose keys may be formatted differently.
//!
//! A row whose creation time is before that of its stream belongs to a deleted stream, and is left
//! out. A made-up time that no stream could have, such as 1, is kept.

use super::leases::{LeasesByStream, StreamLeases};
use super::report::SkippedRow;
use crate::kinesis::StreamId;
use crate::{Error, Result};

const STREAM_REQUIRED: &str = "this is a single-stream table, whose keys do not name their stream; \
                               name it with one --kinesis-stream";

/// How one side writes the keys of a stream.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct KeyFormat {
    pub stream: StreamId,
    /// Keys are bare shard ids.
    pub is_bare: bool,
}

pub(super) struct StreamPair {
    pub source: StreamLeases,
    pub target: StreamLeases,
    pub from: KeyFormat,
    pub to: KeyFormat,
}

pub(super) struct StreamMatcher {
    pub source: LeasesByStream,
    target: LeasesByStream,
    /// The stream of a single-stream table, on each side.
    bare: [Option<StreamId>; 2],
    pub notes: Vec<String>,
}

impl KeyFormat {
    pub fn key(&self, shard: &str) -> String {
        if self.is_bare { shard.to_owned() } else { format!("{}:{shard}", self.stream) }
    }
}

impl StreamMatcher {
    pub fn for_import(
        mut table: LeasesByStream,
        store: LeasesByStream,
        named: &[StreamId],
    ) -> Result<Self> {
        let has_own_rows = |stream| table.streams.keys().any(|it| it.has_same_name(stream));
        let bare = match named {
            _ if table.bare.is_empty() => None,
            [stream] if !has_own_rows(stream) => Some(stream.clone()),
            _ if table.streams.is_empty() => return Err(Error::Invalid(STREAM_REQUIRED.into())),
            _ => None,
        };
        if let Some(stream) = &bare {
            table.streams.insert(stream.clone(), std::mem::take(&mut table.bare));
        } else {
            table.refuse_bare("its key names no stream, unlike the table's others");
        }
        Ok(Self { source: table, target: store, bare: [bare, None], notes: Vec::new() })
    }

    /// A table keeps the format that it has. An empty one is single-stream if one stream is named.
    pub fn for_export(
        mut store: LeasesByStream,
        mut table: LeasesByStream,
        named: &[StreamId],
    ) -> Result<Self> {
        let bare = match named {
            _ if !table.streams.is_empty() => None,
            [stream] => Some(stream.clone()),
            _ if table.bare.is_empty() => None,
            _ => return Err(Error::Invalid(STREAM_REQUIRED.into())),
        };
        let mut notes = Vec::new();
        if let Some(stream) = &bare {
            table.streams.insert(stream.clone(), std::mem::take(&mut table.bare));
            let others = store.streams.extract_if(.., |it, _| !it.has_same_name(stream));
            notes.extend(others.map(|(other, _)| {
                format!("The leases of {other} are not copied, since the table is for one stream.")
            }));
        }
        Ok(Self { source: store, target: table, bare: [None, bare], notes })
    }

    /// Takes out the source's rows of every stream of this account and name. `present` is the one
    /// that Kinesis has now, if it could be asked.
    ///
    /// KCL never checks the creation time in its keys, so the two sides may state different ones.
    pub fn take(
        &mut self,
        stream: &StreamId,
        present: Option<&StreamId>,
        refused: &mut Vec<SkippedRow>,
    ) -> Option<StreamPair> {
        let key_format = |side: usize, stream: StreamId| KeyFormat {
            is_bare: self.bare[side].as_ref() == Some(&stream),
            stream,
        };
        let in_use = |rows: &LeasesByStream| match present {
            Some(present) => present.in_use_among(
                rows.streams.keys().filter(|it| !it.was_replaced_by(present)).cloned(),
            ),
            None => rows.streams.keys().rfind(|it| it.has_same_name(stream)).cloned(),
        };
        let (from, to) = (in_use(&self.source), in_use(&self.target));
        let mut pair = None;
        for (incarnation, source) in
            self.source.streams.extract_if(.., |it, _| it.has_same_name(stream))
        {
            let (to, incarnation) =
                (to.clone().unwrap_or_else(|| incarnation.clone()), key_format(0, incarnation));
            let fault = if from.as_ref() != Some(&incarnation.stream) {
                let later = present.or(from.as_ref()).unwrap_or(stream);
                format!("it is of an earlier stream than {later}")
            } else if present.is_none() && to != incarnation.stream {
                format!("only Kinesis can tell whether its stream is the target's {to}")
            } else {
                let target = self.target.streams.remove(&to).unwrap_or_default();
                pair =
                    Some(StreamPair { source, target, from: incarnation, to: key_format(1, to) });
                continue;
            };
            refused.extend(source.keys().map(|id| SkippedRow::new(incarnation.key(id), &fault)));
        }
        if let Some(StreamPair { to: KeyFormat { stream: chosen, .. }, .. }) = &pair {
            let others = self.target.streams.keys().filter(|it| it.has_same_name(stream));
            self.notes.extend(others.map(|other| {
                format!("The target's leases of {other} are left alone; the copy is {chosen}.")
            }));
        }
        pair
    }
}

#[cfg(test)]
mod tests {
    use super::super::leases::ShardState;
    use super::*;

    /// When the stream `s` was created.
    const TRUE: &str = "s:1700000000";

    fn stream(text: &str) -> StreamId {
        format!("123456789012:{text}").parse().unwrap()
    }

    /// One row for each stream, where `-` is a bare one.
    fn rows(streams: &[&str]) -> LeasesByStream {
        let (mut rows, side) =
            (LeasesByStream::default(), StreamLeases::from([("0".into(), ShardState::faulty(""))]));
        for &name in streams {
            match name {
                "-" => rows.bare = side.clone(),
                _ => _ = rows.streams.insert(stream(name), side.clone()),
            }
        }
        rows
    }

    /// What becomes of the rows of `s`.
    fn outcome(matcher: Result<StreamMatcher>, present: Option<&str>) -> String {
        let Ok(mut matcher) = matcher else { return "needs a stream".into() };
        let mut refused = std::mem::take(&mut matcher.source.skipped);
        let pair = matcher.take(&stream(TRUE), present.map(stream).as_ref(), &mut refused);
        let pair = pair.map(|StreamPair { from, to, target, .. }| {
            format!(
                "{} {} {}",
                from.key("0"),
                if target.is_empty() { "->" } else { "=>" },
                to.key("0")
            )
        });
        let words = pair.into_iter().chain(refused.iter().map(|it| format!("not {}", it.key)));
        Vec::from_iter(words).join(", ").replace("123456789012:", "").replace(TRUE, "s:true")
    }

    type Case<'a> = (&'a [&'a str], &'a [&'a str], &'a [&'a str], &'a str);

    fn check(
        matcher: fn(LeasesByStream, LeasesByStream, &[StreamId]) -> Result<StreamMatcher>,
        cases: &[Case],
    ) {
        for &(source, target, named, expected) in cases {
            let named = Vec::from_iter(named.iter().map(|it| stream(it)));
            let outcome = outcome(matcher(rows(source), rows(target), &named), Some(TRUE));
            assert_eq!(outcome, expected, "{source:?} into {target:?}");
        }
    }

    #[test]
    fn an_import_uses_the_keys_that_our_workers_will() {
        check(
            StreamMatcher::for_import,
            &[
                (&["-"], &[], &[TRUE], "0 -> s:true:0"),
                (&["-"], &["s:1"], &[TRUE], "0 => s:1:0"),
                (&["-"], &["s:1600000000"], &[TRUE], "0 -> s:true:0"),
                (&["-"], &[], &[], "needs a stream"),
                (&["-"], &[], &[TRUE, "t:1"], "needs a stream"),
                (&["s:1"], &[], &[], "s:1:0 -> s:1:0"),
                (&["s:1"], &[TRUE], &[], "s:1:0 => s:true:0"),
                (&["s:1600000000"], &[], &[], "not s:1600000000:0"),
                (&["s:1", TRUE], &[], &[], "s:true:0 -> s:true:0, not s:1:0"),
                (&["-", "s:1"], &[], &[TRUE], "s:1:0 -> s:1:0, not 0"),
            ],
        );
    }

    #[test]
    fn an_export_keeps_the_tables_format_and_its_names_for_streams() {
        check(
            StreamMatcher::for_export,
            &[
                (&[TRUE], &[], &[], "s:true:0 -> s:true:0"),
                (&[TRUE], &[], &[TRUE], "s:true:0 -> 0"),
                (&["s:1"], &["-"], &[TRUE], "s:1:0 => 0"),
                (&[TRUE], &["-"], &[], "needs a stream"),
                (&[TRUE], &["s:1"], &[TRUE], "s:true:0 => s:1:0"),
                (&[TRUE], &["t:1"], &[TRUE], "s:true:0 -> s:true:0"),
                (&[TRUE], &[], &["t:1"], ""),
            ],
        );
    }

    #[test]
    fn without_kinesis_only_streams_of_one_spelling_are_paired() {
        for (target, expected) in [("s:1", "s:1:0 => s:1:0"), ("s:2", "not s:1:0")] {
            let matcher = StreamMatcher::for_import(rows(&["s:1"]), rows(&[target]), &[]);
            assert_eq!(outcome(matcher, None), expected);
        }
    }
}
