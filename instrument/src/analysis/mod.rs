//! What a function does with memory, and where its addresses come from. Nothing here changes the code.

pub(crate) mod access;
pub(crate) mod cfg;
pub(crate) mod provenance;
pub(crate) mod symbols;
pub(crate) mod values;
