//! The cost of a policy call, and the stock policies beside the Java library's. Prints Markdown.

mod balance;
mod cost;
mod native;
mod variance;

const COUNT_BASED: &[u8] = include_bytes!("../../guest/built/count-based.wasm");
const UTILIZATION_AWARE: &[u8] = include_bytes!("../../guest/built/utilization-aware.wasm");

fn main() -> Result<(), Box<dyn std::error::Error>> {
    balance::report()?;
    println!();
    cost::report()
}
