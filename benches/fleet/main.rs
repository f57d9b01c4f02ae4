//! How quickly a fleet of real processes settles: `cargo bench --bench fleet`. Linux only.
//!
//! Every time but that of an exit is taken from what the children record, to a hundredth of a second.

mod figures;
mod trial;

#[path = "../../tests/support"]
#[allow(dead_code, reason = "the tests use the rest")]
mod support {
    pub mod emulator;
    pub mod http;
    pub mod journal;
    pub mod process;
    pub mod site;
    pub mod wait;
}

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use self::figures::Figures;
use self::support::site::Site;

#[derive(Parser)]
struct Options {
    /// How many times to run on each store. The first run kills just after a beat, which is the
    /// worst moment, and the others are spread evenly over the beat
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,

    /// The stores to run on
    #[arg(long = "store", value_delimiter = ',', default_value = "sqlite,dynamodb")]
    stores: Vec<StoreKind>,

    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum StoreKind {
    Sqlite,
    Dynamodb,
}

fn main() -> ExitCode {
    let Options { runs, stores, .. } = Options::parse();
    let mut columns = Vec::new();
    for store in stores {
        let (title, new_site): (_, fn() -> Site) = match store {
            StoreKind::Sqlite => ("SQLite", Site::sqlite),
            StoreKind::Dynamodb => ("DynamoDB emulator", Site::dynamodb),
        };
        let mut figures = Figures::default();
        for run in 0..runs {
            eprintln!("{title}, run {} of {runs}", run + 1);
            let phase = f64::from(run) / f64::from(runs);
            trial::run(&new_site().with_default_timing(), phase, &mut figures);
        }
        columns.push((title, figures));
    }

    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    println!("\n{}; {build} build; runs on each store: {runs}.\n", trial::conditions());
    println!("{}", figures::table(&columns));
    ExitCode::from(u8::from(columns.iter().any(|(_, figures)| figures.miss_a_target())))
}
