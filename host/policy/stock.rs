//! The components that are built into every process.

use std::sync::LazyLock;

use crate::names::PolicyName;
use crate::store::Digest;

pub(crate) struct Stock {
    pub name: PolicyName,
    pub digest: Digest,
    pub bytes: &'static [u8],
}

pub(crate) static STOCK: LazyLock<[Stock; 2]> = LazyLock::new(|| {
    [
        stock("count-based", include_bytes!("../../guest/built/count-based.wasm")),
        stock("utilization-aware", include_bytes!("../../guest/built/utilization-aware.wasm")),
    ]
});

fn stock(name: &str, bytes: &'static [u8]) -> Stock {
    Stock {
        name: PolicyName::new(name).expect("a valid policy name"),
        digest: Digest::of(bytes),
        bytes,
    }
}

/// It places whatever the active policy leaves without a holder.
pub(crate) fn fallback() -> &'static Stock {
    &STOCK[0]
}
