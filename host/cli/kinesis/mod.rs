//! The flags that take a fleet's keys from Kinesis streams, and give its children their records.

mod feed;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use self::feed::Feed;
use super::options::duration;
use crate::kcl::{self, LeaderBuilder};
use crate::kinesis::{Reader, Start, Streams};
use crate::supervisor::{Job, Schedule, Supervisor};
use crate::{Builder, Error, HandlerResult, Lease, Result};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct StreamOptions {
    /// Keep one lease for each shard of this stream; repeat it, or separate several with commas
    #[arg(
        long = "kinesis-stream",
        env = "LEASEHOLD_KINESIS_STREAM",
        value_name = "NAME|ARN",
        value_delimiter = ','
    )]
    streams: Vec<String>,

    /// Where to begin in a stream that has no leases yet: oldest, latest, or a time such as
    /// 2026-01-31T09:00:00Z [default: oldest]
    #[arg(long, env = "LEASEHOLD_KINESIS_START", value_name = "WHERE")]
    kinesis_start: Option<Start>,
}

impl StreamOptions {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.streams.iter().map(|name| name.trim()).filter(|name| !name.is_empty())
    }

    /// Waits for as long as Kinesis is unavailable, so the caller must be able to cancel it.
    pub async fn connect(&self) -> Result<Supply> {
        let streams = match (self.streams.first(), self.kinesis_start) {
            (None, None) => None,
            (None, Some(_)) => return Err(needs_a_stream("--kinesis-start")),
            (Some(_), start) => {
                let streams = Streams::named(self.names()).start_at(start.unwrap_or_default());
                Some(streams.connect_when_available().await?)
            }
        };
        Ok(Supply { streams, reader: None })
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct RunOptions {
    #[command(flatten)]
    streams: StreamOptions,

    /// Give each child its shard's records on standard input, as lines of JSON
    ///
    /// At the end of its input, a child should checkpoint the last record and exit with 0.
    #[arg(long, env = "LEASEHOLD_RECORDS", conflicts_with = "shards", value_parser = clap::builder::BoolishValueParser::new())]
    records: bool,

    /// With --records: how long to wait between reads of a shard that has no more [default: 1s]
    #[arg(long, env = "LEASEHOLD_KINESIS_POLL_INTERVAL", value_name = "TIME", value_parser = duration)]
    kinesis_poll_interval: Option<Duration>,

    /// With --records: the most records to ask for in one read [default: 10000]
    #[arg(long, env = "LEASEHOLD_KINESIS_MAX_RECORDS", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    kinesis_max_records: Option<u16>,
}

/// What a command has of Kinesis, which may be nothing.
pub(super) struct Supply {
    streams: Option<Streams>,
    reader: Option<Reader>,
}

impl RunOptions {
    pub async fn connect(&self, job: &Job) -> Result<Supply> {
        let tuned = self.kinesis_poll_interval.is_some() || self.kinesis_max_records.is_some();
        let fault = match (self.records, job.schedule) {
            (true, Schedule::Every(_) | Schedule::Once) => {
                "with --records a child runs until its input ends; leave out --every and --once"
            }
            (false, _) if tuned => {
                "only --records reads the shards; add it, or leave out its flags"
            }
            _ => return self.supply().await,
        };
        Err(Error::Invalid(fault.into()))
    }

    async fn supply(&self) -> Result<Supply> {
        let Supply { streams, .. } = self.streams.connect().await?;
        if !self.records {
            return Ok(Supply { streams, reader: None });
        }
        let reader = Reader::new(streams.as_ref().ok_or_else(|| needs_a_stream("--records"))?);
        let reader =
            self.kinesis_poll_interval.into_iter().try_fold(reader, Reader::poll_interval)?;
        let reader = self.kinesis_max_records.into_iter().try_fold(reader, Reader::max_records)?;
        Ok(Supply { streams, reader: Some(reader) })
    }
}

impl Supply {
    pub fn for_fleet(&self, builder: Builder) -> Builder {
        self.streams.iter().fold(builder, Builder::streams)
    }

    pub fn for_kcl(&self, builder: kcl::Builder) -> kcl::Builder {
        self.streams.iter().fold(builder, kcl::Builder::streams)
    }

    pub fn for_leader(&self, builder: LeaderBuilder) -> LeaderBuilder {
        self.streams.iter().fold(builder, LeaderBuilder::streams)
    }

    pub fn handler(
        self,
        supervisor: &Arc<Supervisor>,
        handoff_timeout: Duration,
    ) -> impl Fn(Lease) -> BoxFuture<'static, HandlerResult> + use<> {
        let shared = Arc::new((self, Arc::clone(supervisor), AtomicBool::new(false)));
        move |lease| {
            let shared = Arc::clone(&shared);
            async move {
                let (supply, supervisor, command_checkpoints) = &*shared;
                let variables = supply.variables(&lease);
                match &supply.reader {
                    None => supervisor.hold(lease, variables).await,
                    Some(reader) => {
                        let lease = &lease;
                        Feed { supervisor, reader, lease, handoff_timeout, command_checkpoints }
                            .run(variables)
                            .await
                    }
                }
            }
            .boxed()
        }
    }

    /// A fleet may have other keys beside its shards, and those get none.
    fn variables(&self, lease: &Lease) -> Vec<(String, String)> {
        let shard = self.streams.as_ref().and_then(|streams| streams.whole_shard_of(lease));
        let variables = shard.into_iter().flat_map(|shard| {
            [
                ("LEASEHOLD_STREAM", shard.stream.name),
                ("LEASEHOLD_STREAM_ARN", shard.stream_arn),
                ("LEASEHOLD_SHARD", shard.id),
            ]
        });
        variables.map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

fn needs_a_stream(flag: &str) -> Error {
    Error::Invalid(format!("{flag} needs a stream; add --kinesis-stream NAME"))
}
