//! The flags that take a fleet's keys from Kinesis streams, and give its children their records.

mod child_progress;
mod commands;
mod record_feeder;

use std::sync::Arc;
use std::time::Duration;

pub(super) use self::commands::{Command, run};
use self::record_feeder::RecordFeeder;
use super::options::{FleetOptions, duration};
use crate::kinesis::{Reader, Start, Streams, StreamsOnDemand};
use crate::supervisor::{Job, RestartPolicy, Supervisor};
use crate::{Admin, Error, HandlerResult, Lease, Result};

#[derive(clap::Args)]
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
    /// Waits for as long as Kinesis is unavailable, so the caller must be able to cancel it.
    pub async fn connect(&self) -> Result<Option<Streams>> {
        if self.streams.is_empty() {
            return match self.kinesis_start {
                Some(_) => Err(needs_a_stream("--kinesis-start")),
                None => Ok(None),
            };
        }
        let streams =
            Streams::named(names(&self.streams)).start_at(self.kinesis_start.unwrap_or_default());
        streams.connect_when_available().await.map(Some)
    }

    pub fn for_replays(&self, admin: &Admin) -> Admin {
        with_named_streams(admin, &self.streams)
    }
}

/// The streams of an operator's command.
#[derive(clap::Args)]
pub(super) struct StreamAddresses {
    /// The ARN of a stream that is in another region or account than the standard AWS settings name
    #[arg(long, env = "LEASEHOLD_KINESIS_STREAM", value_name = "NAME|ARN", value_delimiter = ',')]
    kinesis_stream: Vec<String>,
}

impl StreamAddresses {
    pub fn attach_to(&self, admin: &Admin) -> Admin {
        with_named_streams(admin, &self.kinesis_stream)
    }
}

fn with_named_streams(admin: &Admin, streams: &[String]) -> Admin {
    admin.with_catalog(Some(Arc::new(StreamsOnDemand::new(names(streams)))))
}

fn names(streams: &[String]) -> Vec<String> {
    streams.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
}

#[derive(clap::Args)]
struct ConsumerOptions {
    /// The fan-out consumer, which no other application may use [default: leasehold-APP; with
    /// --kcl-table, that table's name, as in KCL]
    #[arg(long, env = "LEASEHOLD_KINESIS_CONSUMER", value_name = "NAME")]
    kinesis_consumer: Option<String>,
}

impl ConsumerOptions {
    fn name(&self, fleet: &FleetOptions) -> String {
        let given = self.kinesis_consumer.as_ref().or(fleet.kcl.kcl_table.as_ref());
        given.map_or_else(|| format!("leasehold-{}", fleet.app), |name| name.trim().to_owned())
    }
}

#[derive(clap::Args)]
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

    /// With --records: have Kinesis push the records by enhanced fan-out, which is billed
    #[arg(long, env = "LEASEHOLD_KINESIS_FAN_OUT", value_parser = clap::builder::BoolishValueParser::new())]
    kinesis_fan_out: bool,

    #[command(flatten)]
    consumer: ConsumerOptions,
}

impl RunOptions {
    pub async fn handler(
        &self,
        supervisor: &Arc<Supervisor>,
        handoff_timeout: Duration,
        fleet: &FleetOptions,
    ) -> Result<Arc<ChildHandler>> {
        let tuned = self.kinesis_poll_interval.is_some()
            || self.kinesis_max_records.is_some()
            || self.kinesis_fan_out;
        let Job { schedule, restart, .. } = &supervisor.job;
        if self.records && (schedule.is_some() || matches!(restart, RestartPolicy::Once)) {
            let fault = "with --records a child runs until its input ends; leave out --every, --cron and --once";
            return Err(Error::Invalid(fault.into()));
        } else if tuned && !self.records {
            let fault = "only --records reads the shards; add it, or leave out its flags";
            return Err(Error::Invalid(fault.into()));
        }
        let streams = self.streams.connect().await?;
        let mut feeder = None;
        if self.records {
            let streams = streams.as_ref().ok_or_else(|| needs_a_stream("--records"))?;
            let reader = self.reader(streams, fleet).await?;
            feeder =
                Some(RecordFeeder { reader, handoff_timeout, command_checkpoints: false.into() });
        }
        Ok(Arc::new(ChildHandler { supervisor: Arc::clone(supervisor), streams, feeder }))
    }

    async fn reader(&self, streams: &Streams, fleet: &FleetOptions) -> Result<Reader> {
        let mut reader = Reader::new(streams);
        if let Some(interval) = self.kinesis_poll_interval {
            reader = reader.poll_interval(interval)?;
        }
        if let Some(limit) = self.kinesis_max_records {
            reader = reader.max_records(limit)?;
        }
        if self.kinesis_fan_out {
            let consumer = self.consumer.name(fleet);
            reader = reader.fan_out(&consumer)?;
            streams.prepare_consumer(&consumer).await?;
        }
        Ok(reader)
    }
}

/// The lease handler of `leasehold run`.
pub(super) struct ChildHandler {
    supervisor: Arc<Supervisor>,
    pub streams: Option<Streams>,
    feeder: Option<RecordFeeder>,
}

impl ChildHandler {
    pub async fn run(self: Arc<Self>, lease: Lease) -> HandlerResult {
        // A fleet may have keys that are not shards.
        let variables = match self.streams.as_ref().and_then(|it| it.whole_shard_of(&lease)) {
            Some(shard) => vec![
                ("LEASEHOLD_STREAM".into(), shard.stream.name),
                ("LEASEHOLD_STREAM_ARN".into(), shard.stream_arn),
                ("LEASEHOLD_SHARD".into(), shard.id),
            ],
            None => Vec::new(),
        };
        match &self.feeder {
            // Boxed, so that other leases keep no room for it.
            Some(feeder) => Box::pin(feeder.run(&self.supervisor, &lease, &variables)).await,
            None => self.supervisor.hold(&lease, &variables).await,
        }
    }
}

fn needs_a_stream(flag: &str) -> Error {
    Error::Invalid(format!("{flag} needs a stream; add --kinesis-stream NAME"))
}
