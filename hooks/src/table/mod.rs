//! Which functions of the Driver API have a hook, and the module that each is handed to.

mod contexts;
mod copies;
mod descriptors;
mod resources;
mod streams;

use std::ffi::c_void;

use ptxsan_driver::Variant;

pub use contexts::find as find_context_hook;

use crate::Embedder;

/// First versions that differ from their successors in no argument, and must be hooked like them.
const SAME_AS_V2: [&str; 5] = ["cuCtxDestroy", "cuMemHostRegister", "cuLinkCreate", "cuLinkAddData", "cuLinkAddFile"];

/// The entry point whose hook serves the exported `symbol`.
pub fn hooked_variant(symbol: &str) -> Option<&'static Variant> {
    Variant::exported_as(&if SAME_AS_V2.contains(&symbol) { format!("{symbol}_v2") } else { symbol.into() })
}

/// The hook for that entry point, as a C function. Those that end contexts are in [`find_context_hook`].
pub fn find_hook<E: Embedder>(variant: &Variant) -> Option<*mut c_void> {
    [resources::find::<E>, streams::find::<E>, copies::find::<E>, descriptors::find::<E>]
        .iter()
        .find_map(|find| find(variant))
}
