//! `leasehold kinesis`.

use serde_json::json;

use super::{ConsumerOptions, names};
use crate::cli::options::FleetOptions;
use crate::cli::output::OutputFormat;
use crate::kinesis::Streams;
use crate::{Error, Result};

#[derive(clap::Subcommand)]
pub(in crate::cli) enum Command {
    /// Remove a fan-out consumer, so that it is no longer billed; stop its workers first
    Deregister(Deregistration),
}

#[derive(clap::Args)]
pub(in crate::cli) struct Deregistration {
    /// The stream; repeat it, or separate several with commas
    #[arg(
        long,
        env = "LEASEHOLD_KINESIS_STREAM",
        value_name = "NAME|ARN",
        value_delimiter = ',',
        required = true
    )]
    kinesis_stream: Vec<String>,
    #[command(flatten)]
    consumer: ConsumerOptions,
}

pub(in crate::cli) async fn run(
    command: Command,
    format: OutputFormat,
    fleet: &FleetOptions,
) -> Result<()> {
    let Command::Deregister(Deregistration { kinesis_stream, consumer }) = command;
    let (streams, name) =
        (Streams::named(names(&kinesis_stream)).connect().await?, consumer.name(fleet));
    let removed = streams.deregister_consumer(&name).await?;
    if removed == 0 {
        return Err(Error::NotFound(format!(
            "there is no consumer {name:?}; check --app, or name it with --kinesis-consumer"
        )));
    }
    format.print(&json!({ "consumer": name, "removed": removed }), |_| {
        format!("Removed the consumer {name}. A worker that still has --kinesis-fan-out registers it again.")
    });
    Ok(())
}
