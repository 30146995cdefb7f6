//! PyTorch and CuPy with their caching allocators off: what those allocators would have done for the program.

pub mod deferred_frees;
pub mod tensor_usage;
