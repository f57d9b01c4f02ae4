//! Compiling components, and refusing files that are not policies.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Cache, CacheConfig, Config, Engine};

use super::call::{Guest, Meter};
use super::{MAX_COMPONENT_BYTES, Policy, PolicyFailure, bindings, wasi};
use crate::runtime::lock;
use crate::store::Digest;

const CONTRACT: &str = "leasehold:policy";
const CONTRACT_VERSION: &str = "1.0.0";
/// Enough for the stock policies, the active, previous and shadow ones, and a few previews.
const KEPT_COMPILED: usize = 8;

type Compiled = Result<Arc<Policy>, PolicyFailure>;

/// The WebAssembly engine, and the components that it compiled last.
pub struct Sandbox {
    engine: wasmtime::Result<Engine>,
    meter: Meter,
    recent: Mutex<VecDeque<(Digest, Arc<OnceLock<Compiled>>)>>,
}

impl Sandbox {
    /// The process's own, whose calls are limited by time.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<Sandbox>> = LazyLock::new(|| Sandbox::new(Meter::Time));
        Arc::clone(&SHARED)
    }

    /// One whose calls are limited by fuel, so that a call always ends the same way.
    pub fn with_fuel(fuel: u64) -> Arc<Self> {
        Self::new(Meter::Fuel(fuel))
    }

    fn new(meter: Meter) -> Arc<Self> {
        let mut config = Config::new();
        config
            .epoch_interruption(matches!(meter, Meter::Time))
            .consume_fuel(matches!(meter, Meter::Fuel(_)))
            .cache(local_cache());
        Arc::new(Self { engine: Engine::new(&config), meter, recent: Mutex::default() })
    }

    /// This blocks, for many seconds if the component is large.
    pub(crate) fn compile(&self, bytes: &[u8]) -> Compiled {
        check_header(bytes)?;
        self.compile_known(Digest::of(bytes), bytes)
    }

    pub(crate) fn compile_known(&self, digest: Digest, bytes: &[u8]) -> Compiled {
        let slot = {
            let mut recent = lock(&self.recent);
            let known = recent.iter().position(|(known, _)| *known == digest);
            let (_, slot) =
                known.and_then(|at| recent.remove(at)).unwrap_or((digest, Arc::default()));
            recent.push_front((digest, Arc::clone(&slot)));
            recent.truncate(KEPT_COMPILED);
            slot
        };
        slot.get_or_init(|| self.compile_afresh(digest, bytes).map(Arc::new)).clone()
    }

    fn compile_afresh(&self, digest: Digest, bytes: &[u8]) -> Result<Policy, PolicyFailure> {
        let because =
            |what: &str, error: &wasmtime::Error| PolicyFailure::new(format!("{what}: {error:#}"));
        let engine =
            self.engine.as_ref().map_err(|it| because("WebAssembly cannot run here", it))?;
        let component = Component::from_binary(engine, bytes)
            .map_err(|error| because("the component is truncated or damaged", &error))?;
        check_interfaces(engine, &component)?;
        let link = || {
            let mut linker = Linker::<Guest>::new(engine);
            bindings::Policy::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
            wasi::add_stubs(&mut linker, &component)?;
            bindings::PolicyPre::new(linker.instantiate_pre(&component)?)
        };
        let linked = link().map_err(|error| because("it does not fit the contract", &error))?;
        Ok(Policy { digest, linked, meter: self.meter })
    }
}

/// Machine code is kept on this machine alone. Without a cache, policies only take longer to load.
fn local_cache() -> Option<Cache> {
    let directory = match std::env::var_os("LEASEHOLD_CACHE_DIR") {
        Some(directory) if directory.is_empty() => return None,
        Some(directory) => std::path::absolute(directory).ok()?,
        None => (std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from))
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))?
            .join("leasehold"),
    };
    let mut config = CacheConfig::new();
    config.with_directory(directory.join("compiled"));
    Cache::new(config).inspect_err(|error| tracing::debug!(%error, "no policy cache")).ok()
}

fn check_header(bytes: &[u8]) -> Result<(), PolicyFailure> {
    Err(PolicyFailure::new(match bytes {
        [] => "the file is empty",
        _ if bytes.len() > MAX_COMPONENT_BYTES => {
            "the component is larger than the limit of 32 MiB"
        }
        [0, b'a', b's', b'm', _, _, 0, 0, ..] => {
            "the file is a core WebAssembly module and not a component; link it with \
             wasm-component-ld, or wrap it with `wasm-tools component new`"
        }
        [0, b'a', b's', b'm', ..] => return Ok(()),
        _ => "the file is not WebAssembly (curl must send it with --data-binary @FILE)",
    }))
}

fn check_interfaces(engine: &Engine, component: &Component) -> Result<(), PolicyFailure> {
    let shape = component.component_type();
    let planner = format!("{CONTRACT}/planner@");
    let version = shape.exports(engine).find_map(|(name, _)| name.strip_prefix(&planner));
    let foreign = shape
        .imports(engine)
        .find(|(name, _)| !name.starts_with("wasi:") && !name.starts_with(CONTRACT));
    Err(PolicyFailure::new(match (version, foreign) {
        (None, _) => format!("it is not a policy: it must export {planner}{CONTRACT_VERSION}"),
        (Some(version), _) if !version.starts_with("1.0.") => format!(
            "it was built for version {version} of the policy contract, and this release supports \
             {CONTRACT_VERSION}; build it against that"
        ),
        (_, Some((name, _))) => {
            format!("it imports {name}, but a policy may import only {CONTRACT} and WASI")
        }
        (Some(_), None) => return Ok(()),
    }))
}
