//! The cost of a policy call, and the stock policies beside the Java library's. Prints Markdown.
//!
//! Each argument is the path of a trace to play too.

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
