//! Why a launch ended early.

/// What stopped a launch, and where. On a GPU each of these ruins the context.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{kind}, at PTX line {line} in {function}, block {block:?}, thread {thread:?}")]
pub struct Fault {
    /// What happened.
    pub kind: FaultKind,
    /// The name of the function that was running, as the PTX spells it.
    pub function: String,
    /// The line of the PTX text, from 1.
    pub line: u32,
    /// `%ctaid` of the thread at fault.
    pub block: [u32; 3],
    /// `%tid` of the thread at fault.
    pub thread: [u32; 3],
    /// Instructions that the launch had executed when it stopped.
    pub executed: u64,
}

/// The kinds of [`Fault`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FaultKind {
    /// An access outside mapped memory, the block's shared memory or the thread's stack.
    #[error("illegal address {0:#x}")]
    IllegalAddress(u64),
    /// An access whose address is not a multiple of its size.
    #[error("misaligned address {0:#x}")]
    Misaligned(u64),
    /// An atomic operation on local memory.
    #[error("an operation that the state space of {0:#x} does not allow")]
    InvalidAddressSpace(u64),
    /// An indirect call or branch to something that is not a fitting target.
    #[error("invalid program counter {0:#x}")]
    InvalidPc(u64),
    /// Calls or `alloca` went past the thread's stack.
    #[error("stack overflow")]
    StackOverflow,
    /// `trap` or `brkpt`.
    #[error("trap")]
    Trap,
    /// A failed `assert`, with the line that NVIDIA's driver would write to standard error.
    #[error("{0}")]
    Assert(String),
    /// Our gap, not the program's bug: the instruction or the extern function, by name.
    #[error("the CPU device does not support `{0}`")]
    Unsupported(String),
    /// Every thread of a block waits at a barrier or a warp-wide operation that cannot complete.
    #[error("deadlock: the threads of a block wait for each other at different barriers")]
    Deadlock,
    /// [`Environment::cancelled`](super::Environment::cancelled) said so.
    #[error("the launch was cancelled")]
    Cancelled,
}
