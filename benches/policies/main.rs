//! The cost of a policy call, and the stock policies beside the Java library's. Prints Markdown.
//!
//! Each argument is the path of a trace to play too.
//!
//! A trace is played on workers with 20 leases each, with a round each 30 s. The Java algorithm
//! shuffles, so its figures are the medians of 21 seeds. It runs under Leasehold's budget of moves,
//! which the library does not have, and "dropped" counts the moves that this cost it.
//!
//! The time of a call is the median of seven, with 100 leases a worker. A component's includes
//! making a fresh instance and copying the fleet into it. With preferences on, each tenant has ten
//! leases, which prefer one of three zones and are spread over workers.

mod balance;
mod cost;
mod native;
mod trace;
mod variance;

const COUNT_BASED: &[u8] = include_bytes!("../../guest/built/count-based.wasm");
const UTILIZATION_AWARE: &[u8] = include_bytes!("../../guest/built/utilization-aware.wasm");

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for path in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        trace::report(&std::fs::read_to_string(path)?)?;
        println!();
    }
    balance::report()?;
    println!();
    cost::report()
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}
