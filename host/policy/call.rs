//! One call into a policy: a fresh instance, with limits on everything that it can use.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wasmtime::{ResourceLimiter, Store, Trap, UpdateDeadline};

use super::bindings::{self, PolicyPre};
use super::borrowed_snapshot::{BorrowedSnapshot, InputLease};
use super::contract::{self, Decision, Description, Snapshot};
use super::memory_budget::{MIB, MemoryBudget, Reservation};
use super::memory_estimate::InstanceLimits;
use crate::store::Digest;

const MAX_STATE_BYTES: usize = MIB;
const MAX_TABLE_ELEMENTS: usize = 1_000_000;
/// A pointer, and room for the table to double.
const TABLE_ELEMENT_BYTES: usize = 16;
const KEPT_LOG_LINES: usize = 20;
const MAX_LOG_LINES: usize = 1_000;
const MAX_LINE_CHARS: usize = 300;
const MAX_ERROR_CHARS: usize = 1_000;

/// Why a policy was refused or a call failed, with the last lines that it logged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct PolicyFailure {
    pub cause: String,
    pub log: Vec<String>,
}

impl PolicyFailure {
    pub fn new(cause: impl AsRef<str>) -> Self {
        Self { cause: one_line(cause.as_ref(), MAX_ERROR_CHARS), log: Vec::new() }
    }

    pub fn crashed() -> Self {
        Self::new("the WebAssembly engine crashed on it")
    }

    pub fn with_last_log_line(&self) -> String {
        match self.log.last() {
            Some(line) => format!("{self} (it last logged: {line})"),
            None => self.to_string(),
        }
    }

    pub fn of_settings(self, policy: &str) -> crate::Error {
        crate::Error::Invalid(format!("{policy} refuses these settings: {self}"))
    }
}

impl From<PolicyFailure> for crate::Error {
    fn from(failure: PolicyFailure) -> Self {
        Self::Invalid(format!("the policy was refused: {}", failure.with_last_log_line()))
    }
}

pub(crate) struct CallOutput<T> {
    pub value: T,
    pub log: Vec<String>,
}

/// How a call that runs too long is stopped.
#[derive(Clone, Copy)]
pub(super) enum Metering {
    Time,
    Fuel(u64),
}

/// Limits grow with the fleet, so that one set serves ten leases and a million.
#[derive(Clone, Copy)]
struct CallLimits {
    time: Duration,
    memory_bytes: usize,
    result_bytes: usize,
}

impl CallLimits {
    fn for_leases(leases: usize) -> Self {
        Self {
            time: Duration::from_millis(2_000 + leases as u64 / 50),
            memory_bytes: 256 * MIB + 1024 * leases,
            result_bytes: 4 * MIB + 64 * leases,
        }
    }
}

/// A compiled component. Its calls block, so make them off the async threads.
pub(crate) struct Policy {
    pub digest: Digest,
    pub(super) linked: PolicyPre<GuestState>,
    pub(super) meter: Metering,
    pub(super) instances: InstanceLimits,
    /// `None` for a stock policy.
    pub(super) budget: Option<Arc<MemoryBudget>>,
}

impl Policy {
    pub fn describe(&self) -> Result<Description, PolicyFailure> {
        let raw = self.call(0, |planner, store| planner.call_describe(store).map(Ok))?.value;
        Ok(Description {
            name: one_line(&raw.name, 64),
            version: one_line(&raw.version, 64),
            summary: one_line(&raw.summary, MAX_LINE_CHARS),
            default_settings: raw.default_settings,
        })
    }

    pub fn validate(&self, settings: &str) -> Result<(), PolicyFailure> {
        self.call(0, |planner, store| planner.call_validate(store, settings)).map(drop)
    }

    pub fn plan(&self, fleet: &Snapshot) -> Result<CallOutput<Decision>, PolicyFailure> {
        self.plan_for(fleet, &Vec::from_iter(fleet.leases.iter().map(InputLease::from)))
    }

    /// With these leases in place of the snapshot's own.
    pub fn plan_for(
        &self,
        fleet: &Snapshot,
        leases: &[InputLease<&str>],
    ) -> Result<CallOutput<Decision>, PolicyFailure> {
        self.call(leases.len(), |planner, store| {
            let plan = planner.func_plan().func().typed(&*store)?;
            let (answer,): (Result<Decision, String>,) =
                plan.call(store, (BorrowedSnapshot::new(fleet, leases),))?;
            Ok(answer.and_then(|mut decision| {
                if decision.state.len() > MAX_STATE_BYTES {
                    return Err("it returned more than 1 MiB of state".into());
                }
                for reason in &mut decision.reasons {
                    *reason = one_line(reason, 120);
                }
                Ok(decision)
            }))
        })
    }

    fn call<T>(
        &self,
        leases: usize,
        call: impl FnOnce(
            &contract::Guest,
            &mut Store<GuestState>,
        ) -> wasmtime::Result<Result<T, String>>,
    ) -> Result<CallOutput<T>, PolicyFailure> {
        let limits = CallLimits::for_leases(leases);
        let guest = GuestState {
            limits,
            max_instances: self.instances.count,
            memory_bytes: 0,
            reservation: self.budget.as_ref().map(MemoryBudget::reservation),
            log: VecDeque::new(),
            lines_logged: 0,
        };
        let mut store = Store::new(self.linked.engine(), guest);
        store.limiter(|guest| guest);
        store.set_hostcall_fuel(limits.result_bytes);
        let timer = match self.meter {
            Metering::Fuel(fuel) => store.set_fuel(fuel).map(|()| None),
            Metering::Time => start_timer(&mut store).map(Some),
        };
        let outcome = timer.and_then(|_timer| {
            store.data_mut().reserve(self.instances.bytes + limits.result_bytes)?;
            let instance = self.linked.instantiate(&mut store)?;
            call(instance.leasehold_policy_planner(), &mut store)
        });
        let log = store.into_data().log.into();
        match outcome.unwrap_or_else(|trap| Err(explain(&trap, limits))) {
            Ok(value) => Ok(CallOutput { value, log }),
            Err(cause) => Err(PolicyFailure { log, ..PolicyFailure::new(cause) }),
        }
    }
}

/// The timer thread exits when the sender is dropped.
fn start_timer(store: &mut Store<GuestState>) -> wasmtime::Result<mpsc::Sender<()>> {
    let (engine, mut wait) = (store.engine().clone(), store.data().limits.time);
    let deadline = Instant::now() + wait;
    store.set_epoch_deadline(1);
    // The epoch belongs to the engine, so another call's timer wakes this one too.
    store.epoch_deadline_callback(move |_| {
        let overdue = Instant::now() >= deadline;
        Ok(if overdue { UpdateDeadline::Interrupt } else { UpdateDeadline::Continue(1) })
    });
    let (timer, cancelled) = mpsc::channel();
    std::thread::Builder::new().name("policy-alarm".into()).spawn(move || {
        while cancelled.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
            engine.increment_epoch();
            wait = Duration::from_millis(10);
        }
    })?;
    Ok(timer)
}

fn explain(error: &wasmtime::Error, limits: CallLimits) -> String {
    let cause = error.root_cause().to_string();
    match error.downcast_ref::<Trap>() {
        Some(Trap::Interrupt) => {
            format!("it ran past its time limit of {}", humantime::format_duration(limits.time))
        }
        Some(Trap::OutOfFuel) => "it ran past its limit of fuel".into(),
        Some(Trap::StackOverflow) => "it recursed until its stack overflowed".into(),
        Some(Trap::UnreachableCodeReached) => "it panicked or trapped".into(),
        // Wasmtime has no type for this error.
        None if cause.contains("too much data") => {
            format!("it sent more than its limit of {} MiB at once", limits.result_bytes / MIB)
        }
        _ => cause,
    }
}

/// Sanitizes a guest's text for a log or a terminal.
fn one_line(text: &str, max_chars: usize) -> String {
    let printable = text.trim().chars().map(|it| if it.is_control() { ' ' } else { it });
    printable.take(max_chars).collect()
}

/// The host's side of one instance.
pub(super) struct GuestState {
    limits: CallLimits,
    max_instances: usize,
    /// Over all its memories and tables.
    memory_bytes: usize,
    reservation: Option<Reservation>,
    log: VecDeque<String>,
    lines_logged: usize,
}

impl GuestState {
    pub fn keep_log_line(&mut self, line: &str) {
        self.lines_logged += 1;
        let line = match self.lines_logged {
            ..MAX_LOG_LINES => one_line(line, MAX_LINE_CHARS),
            MAX_LOG_LINES => format!("(the log is cut off after {MAX_LOG_LINES} lines)"),
            _ => return,
        };
        if self.log.len() == KEPT_LOG_LINES {
            self.log.pop_front();
        }
        self.log.push_back(line);
    }

    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.memory_bytes = self.memory_bytes.saturating_add(bytes);
        if self.memory_bytes > self.limits.memory_bytes {
            wasmtime::bail!(
                "it grew past its memory limit of {} MiB",
                self.limits.memory_bytes / MIB
            );
        }
        self.reserve(bytes).map(|()| true)
    }

    fn reserve(&mut self, bytes: usize) -> wasmtime::Result<()> {
        self.reservation.as_mut().map_or(Ok(()), |reservation| reservation.grow(bytes))
    }
}

impl bindings::leasehold::policy::host::Host for GuestState {
    fn log(&mut self, line: String) {
        self.keep_log_line(&line);
    }
}

impl ResourceLimiter for GuestState {
    fn memory_growing(
        &mut self,
        from: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(to - from)
    }

    fn table_growing(
        &mut self,
        from: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if to > MAX_TABLE_ELEMENTS {
            wasmtime::bail!("it grew a table past its limit of {MAX_TABLE_ELEMENTS} elements");
        }
        self.grow((to - from) * TABLE_ELEMENT_BYTES)
    }

    fn instances(&self) -> usize {
        self.max_instances
    }

    fn tables(&self) -> usize {
        16
    }

    fn memories(&self) -> usize {
        16
    }
}
