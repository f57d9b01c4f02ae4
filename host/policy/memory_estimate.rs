//! Estimates of the memory that Wasmtime allocates for a policy without asking its limiter.

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection};
use wasmparser::{ElementItems, ElementKind, Parser, Payload};

use super::memory_budget::MIB;

const MAX_INSTANCES: usize = 256;
const MAX_INSTANCES_BYTES: usize = 32 * MIB;
/// How many times larger an artifact's metadata can be once it is decoded.
const METADATA_GROWTH: usize = 40;

/// The bytes that loading an artifact takes: a copy, another in a cache that may be in RAM, and its
/// decoded metadata.
pub(super) fn of_loading(artifact: &[u8]) -> wasmtime::Result<usize> {
    let file = ElfFile64::<Endianness>::parse(artifact).ok();
    let metadata = file.and_then(|file| Some(file.section_by_name(".wasmtime.info")?.size()));
    let Some(metadata) = metadata else { wasmtime::bail!("it has no metadata") };
    tracing::debug!(bytes = artifact.len(), metadata, "loading a compiled policy");
    Ok(2 * artifact.len() + METADATA_GROWTH * metadata as usize)
}

/// How many core instances one call may make, and the most that they take besides their memories
/// and tables.
#[derive(Clone, Copy)]
pub(super) struct InstanceLimits {
    pub count: usize,
    pub bytes: usize,
}

/// Any module may be instantiated many times, so each instance counts as one of the largest.
pub(super) fn of_instances(component: &[u8]) -> wasmtime::Result<InstanceLimits> {
    let (mut module, mut largest) = (0, 1);
    for payload in Parser::new(0).parse_all(component) {
        match payload? {
            Payload::End(_) => largest = largest.max(std::mem::take(&mut module)),
            section => module += of_section(section)?,
        }
    }
    let count = MAX_INSTANCES.min(MAX_INSTANCES_BYTES / largest);
    Ok(InstanceLimits { count, bytes: count * largest })
}

/// The bytes that a section of a module adds to each instance.
fn of_section(section: Payload) -> wasmtime::Result<usize> {
    Ok(match section {
        Payload::ImportSection(imports) => 32 * imports.into_imports().count(),
        Payload::FunctionSection(functions) => 32 * functions.count() as usize,
        Payload::GlobalSection(globals) => 16 * globals.count() as usize,
        Payload::TagSection(tags) => 16 * tags.count() as usize,
        Payload::DataSection(segments) => 16 * segments.count() as usize,
        Payload::ElementSection(segments) => {
            let mut bytes = 0;
            for segment in segments {
                let segment = segment?;
                let elements = match segment.items {
                    ElementItems::Functions(items) => items.count(),
                    ElementItems::Expressions(_, items) => items.count(),
                };
                if matches!(segment.kind, ElementKind::Passive) {
                    bytes += 64 + 16 * elements as usize;
                }
            }
            bytes
        }
        _ => 0,
    })
}
