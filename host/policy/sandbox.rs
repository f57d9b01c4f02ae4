//! Compiling and loading components, and caching the most recently used.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};

use wasmtime::component::Component;
use wasmtime::{Config, Engine};

use super::call::Metering;
use super::compiler::{self, CompileLimits};
use super::disk_cache::DiskCache;
use super::failure_cache::{CompileError, FailureCache};
use super::linker::{identify, link};
use super::memory_budget::{MIB, MemoryBudget};
use super::{MAX_COMPONENT_BYTES, Policy, PolicyFailure, STOCK, memory_estimate};
use crate::runtime::{Env, lock, memory};
use crate::store::Digest;

/// Enough for the active, previous and shadow policies, and a few previews.
const KEPT_LOADED: usize = 6;
/// With less memory than this to spare, unused policies are dropped before a load.
const LOW_MEMORY: usize = 1024 * MIB;

type CompileResult = Result<Arc<Policy>, PolicyFailure>;

/// The WebAssembly engine, and the components that it compiled last.
pub struct Sandbox {
    engine: wasmtime::Result<Engine>,
    meter: Metering,
    /// `None` trusts every component, as the stock ones always are.
    limits: Option<CompileLimits>,
    budget: Arc<MemoryBudget>,
    cache: Option<DiskCache>,
    stock: [OnceLock<CompileResult>; 2],
    /// Newest first.
    loaded: Mutex<VecDeque<Arc<Policy>>>,
    failures: Mutex<FailureCache>,
    /// Held while machine code is loaded, so that two loads do not count on the same memory.
    loading: Mutex<()>,
    /// Held while a child compiles.
    compiling: Arc<tokio::sync::Mutex<()>>,
}

impl Sandbox {
    /// The process's own, whose calls are limited by time.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Sandbox>> = LazyLock::new(|| {
            let budget = MemoryBudget::new(memory::available);
            Sandbox::new(Metering::Time, Some(CompileLimits::STANDARD), budget, cache_folder())
        });
        Arc::clone(&SHARED)
    }

    /// One whose calls are limited by fuel, so that a call always ends the same way. For the same
    /// reason it compiles with no limits, and takes no notice of the machine's memory.
    pub fn with_fuel(fuel: u64) -> Arc<Self> {
        Self::new(Metering::Fuel(fuel), None, MemoryBudget::new(|| usize::MAX), cache_folder())
    }

    /// One with other limits on compiling, and no cache. `available` stands in for the bytes of
    /// memory that the process has left.
    pub fn with_limits(
        cpu: Duration,
        memory_bytes: usize,
        available: impl Fn() -> usize + Send + Sync + 'static,
    ) -> Arc<Self> {
        let limits = CompileLimits { cpu, cpu_per_mib: Duration::ZERO, memory_bytes };
        Self::new(Metering::Time, Some(limits), MemoryBudget::new(available), None)
    }

    fn new(
        meter: Metering,
        limits: Option<CompileLimits>,
        budget: Arc<MemoryBudget>,
        cache_folder: Option<PathBuf>,
    ) -> Arc<Self> {
        let engine = new_engine(meter);
        let cache =
            cache_folder.and_then(|folder| Some(DiskCache::new(folder, engine.as_ref().ok()?)));
        Arc::new(Self {
            engine,
            meter,
            limits,
            budget,
            cache,
            stock: Default::default(),
            loaded: Mutex::default(),
            failures: Mutex::default(),
            loading: Mutex::default(),
            compiling: Arc::default(),
        })
    }

    /// Compiles off the async threads. Only a component that needs a child process waits for the
    /// compile lock, and it leaves the queue if this is dropped.
    pub(crate) async fn compile_async(
        self: &Arc<Self>,
        env: &Env,
        digest: Digest,
        component: Arc<Vec<u8>>,
    ) -> CompileResult {
        let (sandbox, bytes) = (Arc::clone(self), Arc::clone(&component));
        let known = env.blocking(move || sandbox.load_without_child(digest, &bytes)).await;
        if let Some(compiled) = known.ok_or_else(PolicyFailure::crashed)? {
            return compiled;
        }
        let (sandbox, turn) = (Arc::clone(self), Arc::clone(&self.compiling).lock_owned().await);
        let compiled = env.blocking(move || {
            let _turn = turn;
            sandbox.compile_known(digest, &component)
        });
        compiled.await.ok_or_else(PolicyFailure::crashed)?
    }

    /// This blocks, for many seconds if the component is large, and does not take the compile lock.
    pub(crate) fn compile(&self, bytes: &[u8]) -> CompileResult {
        self.compile_known(identify(bytes)?, bytes)
    }

    pub(crate) fn compile_known(&self, digest: Digest, bytes: &[u8]) -> CompileResult {
        self.load_without_child(digest, bytes).unwrap_or_else(|| {
            let artifact = self.run_compiler(bytes, self.limits);
            let _loading = lock(&self.loading);
            self.remember(digest, artifact.and_then(|it| self.load_new(digest, bytes, &it)))
        })
    }

    /// Refuses a stored component early, to save the memory and the reads that fetching it takes.
    pub(super) fn check_before_fetch(&self, digest: Digest) -> Result<(), PolicyFailure> {
        // Where components are trusted, an outcome must not depend on what happened earlier.
        if self.limits.is_none() || stock_index(digest).is_some() {
            return Ok(());
        }
        let available = self.budget.available();
        if available < MAX_COMPONENT_BYTES {
            return Err(PolicyFailure::new(format!(
                "only {} MiB are left under this process's memory limit, too few to fetch it",
                available / MIB
            )));
        }
        self.cached_failure(digest).map_or(Ok(()), Err)
    }

    fn cached_failure(&self, digest: Digest) -> Option<PolicyFailure> {
        lock(&self.failures).get(digest, Instant::now())
    }

    /// `None` if a child has to compile it.
    fn load_without_child(&self, digest: Digest, bytes: &[u8]) -> Option<CompileResult> {
        let trusted = || {
            let compiled = || self.load_new(digest, bytes, &self.run_compiler(bytes, None)?);
            self.load_cached(digest, bytes).map_or_else(compiled, Ok)
        };
        if let Some(index) = stock_index(digest) {
            let load = || trusted().map(Arc::new).map_err(|error| error.failure);
            return Some(self.stock[index].get_or_init(load).clone());
        }
        let _loading = lock(&self.loading);
        if let Some(policy) = self.find_loaded(digest) {
            return Some(Ok(policy));
        } else if let Some(failure) = self.cached_failure(digest) {
            return Some(Err(failure));
        }
        if self.budget.spare() < LOW_MEMORY {
            lock(&self.loaded).retain(|policy| Arc::strong_count(policy) > 1);
        }
        let outcome = match self.limits {
            Some(_) => Ok(self.load_cached(digest, bytes)?),
            None => trusted(),
        };
        Some(self.remember(digest, outcome))
    }

    fn find_loaded(&self, digest: Digest) -> Option<Arc<Policy>> {
        let mut loaded = lock(&self.loaded);
        let at = loaded.iter().position(|policy| policy.digest == digest)?;
        let policy = loaded.remove(at)?;
        loaded.push_front(Arc::clone(&policy));
        Some(policy)
    }

    fn remember(&self, digest: Digest, outcome: Result<Policy, CompileError>) -> CompileResult {
        let policy = outcome.map(Arc::new).map_err(|error| {
            let failure = error.failure.clone();
            lock(&self.failures).insert(digest, error, Instant::now());
            failure
        })?;
        let mut loaded = lock(&self.loaded);
        loaded.push_front(Arc::clone(&policy));
        loaded.truncate(KEPT_LOADED);
        Ok(policy)
    }

    fn run_compiler(
        &self,
        bytes: &[u8],
        limits: Option<CompileLimits>,
    ) -> Result<Vec<u8>, CompileError> {
        // An engine keeps its compiler's buffers, under a lock that a child must find free.
        let engine = new_engine(self.meter).map_err(|error| engine_error(&error))?;
        compiler::compile(&engine, bytes, limits, &self.budget)
    }

    fn load_cached(&self, digest: Digest, bytes: &[u8]) -> Option<Policy> {
        let artifact = self.cache.as_ref()?.get(digest, self.budget.spare())?;
        self.load_artifact(digest, bytes, &artifact).ok()
    }

    fn load_new(
        &self,
        digest: Digest,
        bytes: &[u8],
        artifact: &[u8],
    ) -> Result<Policy, CompileError> {
        let policy = self.load_artifact(digest, bytes, artifact)?;
        if let Some(cache) = &self.cache {
            cache.put(digest, artifact);
        }
        Ok(policy)
    }

    #[expect(unsafe_code, reason = "Wasmtime cannot check machine code")]
    fn load_artifact(
        &self,
        digest: Digest,
        bytes: &[u8],
        artifact: &[u8],
    ) -> Result<Policy, CompileError> {
        let unloadable =
            |error| CompileError::temporary(format!("cannot load its machine code: {error:#}"));
        // The fallback must run however little memory is left.
        let budget = stock_index(digest).is_none().then(|| Arc::clone(&self.budget));
        let needed = memory_estimate::of_loading(artifact).map_err(unloadable)?;
        if let Some(spare) = budget.as_ref().map(|it| it.spare()).filter(|spare| *spare < needed) {
            return Err(CompileError::temporary(format!(
                "loading it takes more than the {} MiB left under this process's memory limit",
                spare / MIB
            )));
        }
        let engine = self.engine.as_ref().map_err(engine_error)?;
        // SAFETY: an artifact is the whole output of our own compiler, either just now or from the
        // cache, where a checksum guards it.
        let component = unsafe { Component::deserialize(engine, artifact) }.map_err(unloadable)?;
        let linked = link(&component).map_err(|failure| CompileError::permanent(failure.cause))?;
        let instances = memory_estimate::of_instances(bytes).map_err(unloadable)?;
        Ok(Policy { digest, linked, meter: self.meter, instances, budget })
    }
}

fn stock_index(digest: Digest) -> Option<usize> {
    STOCK.iter().position(|stock| stock.digest == digest)
}

fn new_engine(meter: Metering) -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config
        .epoch_interruption(matches!(meter, Metering::Time))
        .consume_fuel(matches!(meter, Metering::Fuel(_)))
        // An image of a memory is one more copy in RAM, and may be far larger than its data.
        .memory_init_cow(false)
        // No message shows an offset into the component.
        .generate_address_map(false);
    Engine::new(&config)
}

fn engine_error(error: &wasmtime::Error) -> CompileError {
    CompileError::temporary(format!("WebAssembly cannot run here: {error:#}"))
}

/// Machine code is kept on this machine alone.
fn cache_folder() -> Option<PathBuf> {
    let folder = match std::env::var_os("LEASEHOLD_CACHE_DIR") {
        Some(folder) if folder.is_empty() => return None,
        Some(folder) => std::path::absolute(folder).ok()?,
        None => (std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from))
            .filter(|folder| folder.is_absolute())
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))?
            .join("leasehold"),
    };
    Some(folder.join("compiled"))
}
