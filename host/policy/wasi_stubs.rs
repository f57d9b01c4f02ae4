//! Stubs for WASI, which give a policy no access to anything.
//!
//! Language runtimes import WASI whether a policy uses it or not. No real implementation is linked,
//! so there is nothing to escape to: clocks stand at zero, the environment is empty, random bytes
//! are zeros, printed lines go to the policy's log, and the rest ends the call.

use wasmtime::component::types::{ComponentFunc, ComponentItem};
use wasmtime::component::{Component, Linker, Resource, ResourceAny, ResourceType, Type, Val};
use wasmtime::{AsContextMut, Result, StoreContextMut, bail};

use super::call::GuestState;

const MAX_BYTES_AT_ONCE: u64 = 4096;
/// A component declares its own imports, and a few bytes can declare huge ones. These limits are on
/// the host's memory for all the stubs and for one result, and are far above what WASI needs.
const MAX_STUBS_BYTES: usize = 1 << 20;
const MAX_RESULT_BYTES: usize = 16 << 10;
const STUB_BYTES: usize = 256;
/// Functions of these packages return the default value of their type.
const STUBBED: [&str; 5] =
    ["wasi:cli/", "wasi:clocks/", "wasi:io/", "wasi:random/", "wasi:filesystem/preopens"];

/// Every resource is this one, and holds nothing.
struct EmptyResource;

pub(super) fn add_stubs(linker: &mut Linker<GuestState>, component: &Component) -> Result<()> {
    let (engine, shape) = (component.engine(), component.component_type());
    let mut allowance = MAX_STUBS_BYTES;
    for (interface, import) in shape.imports(engine).filter(|(name, _)| name.starts_with("wasi:")) {
        let ComponentItem::ComponentInstance(items) = import.ty else { continue };
        let mut stubs = linker.instance(interface)?;
        for (name, item) in items.exports(engine) {
            spend(&mut allowance, STUB_BYTES + interface.len() + name.len())?;
            match item.ty {
                ComponentItem::Resource(_) => {
                    stubs.resource(name, ResourceType::host::<EmptyResource>(), |_, _| Ok(()))?;
                }
                ComponentItem::ComponentFunc(_) => {
                    let (interface, function) = (interface.to_owned(), name.to_owned());
                    stubs.func_new(name, move |store, shape, params, results| {
                        call_stub(&interface, &function, store, &shape, params, results)
                    })?;
                }
                _ => {}
            }
        }
    }
    Ok(())
}

fn call_stub(
    interface: &str,
    function: &str,
    mut store: StoreContextMut<'_, GuestState>,
    shape: &ComponentFunc,
    params: &[Val],
    results: &mut [Val],
) -> Result<()> {
    if function.starts_with("exit") {
        bail!("it exited");
    } else if !STUBBED.iter().any(|package| interface.starts_with(package)) {
        bail!("it called {function} of {interface}, but a policy has no files and no network");
    }
    for param in params {
        match param {
            Val::Resource(borrowed) => borrowed.resource_drop(&mut store)?,
            Val::List(bytes) if interface.starts_with("wasi:io/streams") => {
                print(&mut store, bytes)
            }
            _ => {}
        }
    }
    let mut allowance = MAX_RESULT_BYTES;
    for (result, kind) in results.iter_mut().zip(shape.results()) {
        *result = match (function, params) {
            ("get-random-bytes" | "get-insecure-random-bytes", [Val::U64(length)]) => {
                Val::List(vec![Val::U8(0); MAX_BYTES_AT_ONCE.min(*length) as usize])
            }
            ("[method]output-stream.check-write", _) => {
                Val::Result(Ok(Some(Box::new(Val::U64(MAX_BYTES_AT_ONCE)))))
            }
            _ => default_value(&kind, &mut store, &mut allowance)?,
        };
    }
    Ok(())
}

fn print(store: &mut StoreContextMut<'_, GuestState>, bytes: &[Val]) {
    let bytes: Vec<u8> = bytes
        .iter()
        .filter_map(|it| if let Val::U8(byte) = it { Some(*byte) } else { None })
        .collect();
    for line in String::from_utf8_lossy(&bytes).lines().filter(|line| !line.trim().is_empty()) {
        store.data_mut().keep_log_line(line);
    }
}

fn spend(allowance: &mut usize, bytes: usize) -> Result<()> {
    let Some(left) = allowance.checked_sub(bytes) else {
        bail!("its imports are far larger than those of WASI 0.2");
    };
    *allowance = left;
    Ok(())
}

fn default_value(
    kind: &Type,
    store: &mut StoreContextMut<'_, GuestState>,
    allowance: &mut usize,
) -> Result<Val> {
    spend(allowance, size_of::<Val>())?;
    Ok(match kind {
        Type::Bool => Val::Bool(true),
        Type::U32 => Val::U32(0),
        Type::U64 => Val::U64(0),
        Type::String => Val::String(String::new()),
        Type::List(_) => Val::List(Vec::new()),
        Type::Option(_) => Val::Option(None),
        Type::Tuple(tuple) => {
            let values = tuple.types().map(|kind| default_value(&kind, store, allowance));
            Val::Tuple(values.collect::<Result<_>>()?)
        }
        Type::Record(record) => {
            let fields = record.fields().map(|field| {
                spend(allowance, field.name.len())?;
                Ok((field.name.to_owned(), default_value(&field.ty, store, allowance)?))
            });
            Val::Record(fields.collect::<Result<_>>()?)
        }
        Type::Result(result) => {
            let value =
                result.ok().map(|kind| default_value(&kind, store, allowance)).transpose()?;
            Val::Result(Ok(value.map(Box::new)))
        }
        Type::Own(_) => {
            let resource = Resource::<EmptyResource>::new_own(0);
            Val::Resource(ResourceAny::try_from_resource(resource, store.as_context_mut())?)
        }
        _ => bail!("it called a function that WASI 0.2 does not have"),
    })
}
