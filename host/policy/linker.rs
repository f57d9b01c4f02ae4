//! Checking that a file is a policy component, and linking it to the host.

use wasmtime::Engine;
use wasmtime::component::{Component, HasSelf, Linker};

use super::bindings::{self, PolicyPre};
use super::call::GuestState;
use super::{MAX_COMPONENT_BYTES, PolicyFailure, wasi_stubs};
use crate::store::Digest;

const CONTRACT: &str = "leasehold:policy";
const CONTRACT_VERSION: &str = "1.0.0";

pub(super) fn link(component: &Component) -> Result<PolicyPre<GuestState>, PolicyFailure> {
    check_interfaces(component.engine(), component)?;
    let link = || {
        let mut linker = Linker::<GuestState>::new(component.engine());
        bindings::Policy::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        wasi_stubs::add_stubs(&mut linker, component)?;
        PolicyPre::new(linker.instantiate_pre(component)?)
    };
    link().map_err(|error| PolicyFailure::new(format!("it does not fit the contract: {error:#}")))
}

/// The digest of a file whose size and header are those of a component.
pub(crate) fn identify(bytes: &[u8]) -> Result<Digest, PolicyFailure> {
    Err(PolicyFailure::new(match bytes {
        [] => "the file is empty",
        _ if bytes.len() > MAX_COMPONENT_BYTES => {
            "the component is larger than the limit of 32 MiB"
        }
        [0, b'a', b's', b'm', _, _, 0, 0, ..] => {
            "the file is a core WebAssembly module and not a component; link it with \
             wasm-component-ld, or wrap it with `wasm-tools component new`"
        }
        [0, b'a', b's', b'm', ..] => return Ok(Digest::of(bytes)),
        _ => "the file is not WebAssembly",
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
