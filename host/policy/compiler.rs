//! Compiling a component in a child process, within limits of time and memory.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use humantime::format_duration;
use wasmtime::Engine;

use super::failure_cache::CompileError;
use super::forked_process::{ForkedProcess, OUT_OF_CPU};
use super::memory_budget::{MIB, MemoryBudget};
use crate::runtime::memory::resident_size;

/// What a compilation leaves for the worker, and for the calls of the active policy.
const RESERVE: usize = 32 * MIB;
/// The deadline, as a multiple of the CPU limit.
const DEADLINE_FACTOR: u32 = 10;
const POLL: Duration = Duration::from_millis(10);
/// A reply starts with a byte that is 1 for success, and the length of the rest in eight more.
const HEADER_BYTES: usize = 9;
const OUT_OF_MEMORY: [&str; 3] = ["memory allocation of", "OutOfMemory", "AllocErr"];

#[derive(Clone, Copy)]
pub(super) struct CompileLimits {
    pub cpu: Duration,
    /// More CPU time for each MiB of the component.
    pub cpu_per_mib: Duration,
    pub memory_bytes: usize,
}

impl CompileLimits {
    pub const STANDARD: Self = Self {
        cpu: Duration::from_secs(10),
        // An unoptimised compiler is many times slower.
        cpu_per_mib: Duration::from_secs(if cfg!(debug_assertions) { 30 } else { 5 }),
        memory_bytes: 512 * MIB,
    };
}

/// Without `limits` it compiles in this process, which is only for trusted components.
/// No other thread may use `engine`, since the child takes its locks.
pub(super) fn compile(
    engine: &Engine,
    component: &[u8],
    limits: Option<CompileLimits>,
    budget: &MemoryBudget,
) -> Result<Vec<u8>, CompileError> {
    let Some(limits) = limits else {
        let artifact = engine.precompile_component(component);
        return artifact.map_err(|error| CompileError::permanent(damaged(&error)));
    };
    let for_size = limits.cpu_per_mib.mul_f64(component.len() as f64 / MIB as f64);
    let task = CompileTask {
        cpu: limits.cpu + Duration::from_secs(for_size.as_secs()),
        memory_limit: limits.memory_bytes,
        memory_allowed: limits.memory_bytes.min(budget.available().saturating_sub(RESERVE)),
    };
    if task.memory_allowed == 0 {
        return Err(task.out_of_memory());
    }
    let job = |output: &UnixStream| compile_and_reply(engine, component, output);
    let mut child = ForkedProcess::spawn(task.cpu, task.memory_allowed, job).map_err(cannot_run)?;
    task.supervise(&mut child, budget)
}

/// This runs in the child.
fn compile_and_reply(engine: &Engine, component: &[u8], mut output: &UnixStream) -> io::Result<()> {
    // The compiler logs through this crate, and the program's logger may take a lock.
    log::set_max_level(log::LevelFilter::Off);
    let (succeeded, body) = match engine.precompile_component(component) {
        Ok(artifact) => (true, artifact),
        // End as every other failed allocation does.
        Err(error) if error.is::<wasmtime::OutOfMemory>() => {
            std::alloc::handle_alloc_error(std::alloc::Layout::new::<u8>())
        }
        Err(error) => (false, damaged(&error).into_bytes()),
    };
    output.write_all(&[succeeded.into()])?;
    output.write_all(&(body.len() as u64).to_le_bytes())?;
    output.write_all(&body)
}

/// One compilation, with its limits.
struct CompileTask {
    cpu: Duration,
    memory_limit: usize,
    /// Less than the limit if the machine has less to spare.
    memory_allowed: usize,
}

impl CompileTask {
    /// The kernel's limit is not enough: macOS has none, it misses what an allocator reserved before
    /// the fork, and other processes use the same memory meanwhile.
    fn supervise(
        &self,
        child: &mut ForkedProcess,
        budget: &MemoryBudget,
    ) -> Result<Vec<u8>, CompileError> {
        child.output.set_read_timeout(Some(POLL)).or_else(|error| {
            // macOS refuses this once the other end is closed, when no read can block.
            if error.kind() == ErrorKind::InvalidInput { Ok(()) } else { Err(cannot_run(error)) }
        })?;
        let (started, deadline) = (Instant::now(), self.cpu * DEADLINE_FACTOR);
        let at_fork = resident_size(child.id()).unwrap_or(usize::MAX);
        let mut reply = Vec::new();
        loop {
            // Another fork may hold the child's end open, so the stream need not end with it.
            let exited = child.has_exited();
            let ended = match (&child.output).take(MIB as u64).read_to_end(&mut reply) {
                Ok(count) => count == 0,
                Err(error) if error.kind() == ErrorKind::WouldBlock => exited,
                Err(error) => return Err(cannot_run(error)),
            };
            let grown = resident_size(child.id()).unwrap_or(0).saturating_sub(at_fork);
            if let Some(succeeded) = status_if_complete(&reply) {
                reply.drain(..HEADER_BYTES);
                reply.shrink_to_fit();
                if succeeded {
                    return Ok(reply);
                }
                return Err(CompileError::permanent(String::from_utf8_lossy(&reply)));
            } else if ended {
                return Err(self.explain_exit(&child.stderr()));
            } else if grown > self.memory_allowed {
                return Err(self.out_of_memory());
            } else if budget.available() < RESERVE {
                return Err(too_little_memory(grown));
            } else if started.elapsed() > deadline {
                let cause = format!("compiling it timed out after {}", format_duration(deadline));
                return Err(CompileError::temporary(cause));
            }
        }
    }

    fn explain_exit(&self, stderr: &str) -> CompileError {
        if stderr.contains(OUT_OF_CPU) {
            let cpu = format_duration(self.cpu);
            CompileError::permanent(format!(
                "compiling it takes more than the limit of {cpu} of CPU time"
            ))
        } else if OUT_OF_MEMORY.iter().any(|it| stderr.contains(it)) {
            self.out_of_memory()
        } else {
            let words = if stderr.is_empty() { "it left no message" } else { stderr.trim() };
            CompileError::temporary(format!("the compiler crashed or was killed: {words}"))
        }
    }

    fn out_of_memory(&self) -> CompileError {
        if self.memory_allowed < self.memory_limit {
            return too_little_memory(self.memory_allowed);
        }
        let limit = self.memory_limit / MIB;
        CompileError::permanent(format!(
            "compiling it takes more than the limit of {limit} MiB of memory"
        ))
    }
}

/// Whether the compilation succeeded, once all of the reply has arrived.
fn status_if_complete(reply: &[u8]) -> Option<bool> {
    let ([succeeded, length @ ..], body) = reply.split_first_chunk::<HEADER_BYTES>()?;
    (u64::from_le_bytes(*length) == body.len() as u64).then_some(*succeeded == 1)
}

fn too_little_memory(bytes: usize) -> CompileError {
    CompileError::temporary(format!(
        "compiling it takes more than the {} MiB left under this process's memory limit",
        bytes / MIB
    ))
}

fn cannot_run(error: io::Error) -> CompileError {
    CompileError::temporary(format!("cannot run the compiler: {error}"))
}

fn damaged(error: &wasmtime::Error) -> String {
    format!("the component is truncated or damaged: {error:#}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn supervise(task: &CompileTask, job: impl FnOnce(&UnixStream) -> io::Result<()>) -> String {
        // With no limit from the kernel on memory.
        let mut child = ForkedProcess::spawn(task.cpu, usize::MAX / 2, job).unwrap();
        task.supervise(&mut child, &MemoryBudget::new(|| usize::MAX)).unwrap_err().failure.cause
    }

    fn block() -> io::Result<()> {
        loop {
            std::thread::sleep(Duration::from_secs(1));
        }
    }

    const SMALL: CompileTask = CompileTask {
        cpu: Duration::from_secs(10),
        memory_limit: 8 * MIB,
        memory_allowed: 8 * MIB,
    };

    #[test]
    fn a_child_that_blocks_is_ended_at_the_deadline() {
        let cause =
            supervise(&CompileTask { cpu: Duration::from_millis(20), ..SMALL }, |_| block());
        assert_eq!(cause, "compiling it timed out after 200ms");
    }

    #[test]
    fn a_child_that_the_kernel_does_not_limit_is_ended_at_the_memory_limit() {
        let cause = supervise(&SMALL, |_| {
            for _ in 0..200 {
                std::hint::black_box(vec![1_u8; MIB].leak());
                std::thread::sleep(POLL);
            }
            Ok(())
        });
        assert_eq!(cause, "compiling it takes more than the limit of 8 MiB of memory");
    }

    #[test]
    fn part_of_a_reply_is_a_crash() {
        let cause = supervise(&SMALL, |mut output| {
            output.write_all(&[1, 2, 0, 0, 0, 0, 0, 0, 0, 42])?;
            std::process::abort()
        });
        assert_eq!(cause, "the compiler crashed or was killed: it left no message");
    }
}
