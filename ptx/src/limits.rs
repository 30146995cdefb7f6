//! How much input ptxsan takes. Each limit is far above what compilers write, and keeps a small file from asking for
//! much memory or stack.

/// The bytes of one module's PTX, and of one entry of a fatbin once it is decompressed.
pub const MAX_MODULE_SIZE: usize = 1 << 30;
/// How deep braces, brackets and parentheses may nest, and how many dimensions an array may have.
pub(crate) const MAX_DEPTH: u32 = 128;
/// The largest variable or alignment, in bytes: beyond any device, and small enough that sums of sizes cannot wrap.
pub(crate) const MAX_VARIABLE_SIZE: u64 = (1 << 40) - 1;
/// How many scalars the gaps of all of a module's nested initializers may add up to.
pub(crate) const MAX_FILLED: u64 = 1 << 22;
/// The bytes that a line table of a cubin may unfold to. Past it, its reports have no source lines.
pub(crate) const MAX_LINE_TABLE_SIZE: usize = 1 << 28;
