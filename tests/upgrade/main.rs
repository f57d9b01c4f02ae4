//! This release beside the real 0.1.0: `tests/upgrade/run.sh`. Linux only.

mod fleet;
mod programs;
mod requirements;
mod rolling;

#[path = "../kinesis/standin/mod.rs"]
#[allow(dead_code, reason = "the suite uses the rest")]
mod standin;

#[path = "../support"]
#[allow(dead_code, reason = "the suite uses the rest")]
mod support {
    pub mod emulator;
    pub mod http;
    pub mod journal;
    pub mod process;
    pub mod relay;
    pub mod server;
    pub mod site;
    pub mod wait;
}

/// The path of something that `build.sh` has made, from the folder in which it keeps 0.1.0.
fn built(name: &str) -> String {
    let path = format!("{}/0.1.0/{name}", env!("CARGO_TARGET_TMPDIR"));
    assert!(std::path::Path::new(&path).exists(), "{path} is missing; run tests/upgrade/run.sh");
    path
}
