//! What each instruction means. No other crate reads a mnemonic.
//!
//! The parser decodes an instruction's opcode and modifiers once, into an [`Op`]. Its operands stay as they were written,
//! in the order that the PTX manual gives. From the two come
//!
//! - the registers that it writes and reads: [`Op::for_each_written`] and [`Op::for_each_read`];
//! - the memory that it touches, with order and scope: [`Instruction::memory_effects`](crate::Instruction);
//! - how it synchronizes: [`Op::synchronizes`], [`Op::is_aligned`], and the variants that they cover.
//!
//! **What is not known passes through.** An opcode that is not listed is [`Op::Unknown`], and so is arithmetic with a
//! modifier that is not listed, since that may change its result. Any other instruction with such a modifier keeps its
//! operation, so that a load with next year's cache hint is still checked; see [`Mnemonic::is_understood`].

mod arithmetic;
mod compare;
mod convert;
mod copy;
mod decode;
mod effects;
mod element;
mod matrix;
mod memory;
mod mnemonic;
mod modifiers;
mod registers;
mod sync;
mod texture;
mod video;
mod warp;

pub use arithmetic::*;
pub use compare::*;
pub use convert::*;
pub use copy::*;
pub use effects::*;
pub use element::*;
pub use matrix::*;
pub use memory::*;
pub use mnemonic::{Mnemonic, Mnemonics};
pub use sync::*;
pub use texture::*;
pub use video::*;
pub use warp::*;

use crate::Type;

/// An opcode with its modifiers. Those that the manual lets a program leave out have their defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `add`, `mul` and the like on integers, also with a carry.
    Integer(Integer),
    /// `dp4a` and `dp2a`
    DotProduct(DotProduct),
    /// Logic and shifts, also on predicates.
    Bits(BitOp, Type),
    /// Floating-point arithmetic.
    Float(Float),
    /// `setp` and `set`
    Compare(Compare),
    /// `testp`
    Classify(FloatClass, Type),
    /// `selp`
    Select(Type),
    /// `slct`
    SelectBySign(SelectBySign),
    /// `mov`, with 1 or the N of `.vN`.
    Move(Type, u8),
    /// `cvt`
    Convert(Convert),
    /// `cvt.pack.sat`, to this type.
    ConvertAndPack(Element),
    /// `vadd` and the like, and their SIMD forms.
    Video(Video),
    /// `vmad`
    VideoProduct(VideoProduct),

    /// `cvta`: from an address in this space to a generic one.
    ToGeneric(Space, Type),
    /// `cvta.to`
    FromGeneric(Space, Type),
    /// `isspacep`
    IsInSpace(Space),
    /// `mapa`
    MapToRank(Type),
    /// `getctarank`
    RankOf(Type),

    /// `ld` and `ldu`
    Load(Access),
    /// `st`
    Store(Access),
    /// `atom`
    Atomic(AtomicOp, Access),
    /// `red`: an atomic with no result.
    Reduction(AtomicOp, Access),
    /// `st.async`, or with an operation `red.async`.
    AsyncStore(Option<AtomicOp>, Access),
    /// `st.bulk`
    ZeroFill(Space),
    /// `cp.async`, from global to shared memory.
    AsyncCopy(AsyncCopy),
    /// `cp.async.bulk` and `cp.reduce.async.bulk`, also through a tensor map.
    BulkCopy(BulkCopy),
    /// `tensormap.cp_fenceproxy`: a warp copies a tensor map from shared to global memory, and releases it to this scope.
    CopyTensorMap(Scope),
    /// `tensormap.replace`, on a map in this space.
    ReplaceTensorMap(TensorMapField, Space),
    /// `tex` and `tld4`
    Texture(Texture),
    /// `suld.b` and `sust.b`
    Surface(Surface),
    /// `txq` and `suq`
    TextureQuery,
    /// `prefetch`, `prefetchu`, `applypriority` and `cp.async.bulk.prefetch`, which cannot fault.
    CacheHint,
    /// `createpolicy`
    CreatePolicy,
    /// `discard`
    Discard,

    /// `bar` and `barrier`, among the threads of a CTA.
    Barrier(Barrier),
    /// `barrier.cluster`
    ClusterBarrier(ClusterBarrier),
    /// `fence` and `membar`
    Fence(Fence),
    /// `mbarrier`
    Mbarrier(Mbarrier),
    /// `commit_group`
    CommitGroup(AsyncGroup),
    /// `wait_group` and `wait_all`
    WaitGroup(WaitGroup),
    /// `griddepcontrol.launch_dependents`
    LaunchDependents,
    /// `griddepcontrol.wait`
    WaitForPrerequisites,

    /// `bar.warp.sync`, and the exchanges among the lanes of a member mask.
    Warp(Warp),
    /// `activemask`
    ActiveMask,

    /// `mma` and `wmma.mma`
    Mma(Mma),
    /// `wmma.load` and `wmma.store`
    MatrixTile(MatrixTile),
    /// `ldmatrix` and `stmatrix`
    MatrixRows(MatrixRows),
    /// `movmatrix`
    TransposeMatrix,
    /// `wgmma.mma_async`. Its first operand is the accumulator, which it reads and writes until the wait for its group.
    Wgmma(Mma),
    /// `wgmma.fence`
    WgmmaFence,
    /// `tcgen05`
    TensorMemory(TensorMemoryOp),
    /// `setmaxnreg`
    SetMaxRegisters,

    /// `bra`
    Branch,
    /// `brx.idx`
    IndexedBranch,
    /// `call`
    Call,
    /// `ret`
    Return,
    /// `exit`
    Exit,
    /// `trap`
    Trap,
    /// `brkpt`
    Breakpoint,
    /// `nanosleep`
    Sleep,
    /// `pmevent`
    PerformanceEvent,
    /// `alloca`
    Alloca(Type),
    /// `stacksave`
    StackSave(Type),
    /// `stackrestore`
    StackRestore(Type),

    /// Anything else, with the state space that it names.
    Unknown(Space),
}

impl Op {
    /// Whether it only computes registers from its own thread's registers, or from the carry flag. It cannot fault.
    pub fn is_arithmetic(self) -> bool {
        use Op::*;
        matches!(
            self,
            Integer(_)
                | DotProduct(_)
                | Bits(..)
                | Float(_)
                | Compare(_)
                | Classify(..)
                | Select(_)
                | SelectBySign(_)
                | Move(..)
                | Convert(_)
                | ConvertAndPack(_)
                | Video(_)
                | VideoProduct(_)
                | ToGeneric(..)
                | FromGeneric(..)
        )
    }

    /// Whether it reads the carry flag.
    pub fn reads_carry(self) -> bool {
        matches!(self, Self::Integer(Integer { reads_carry: true, .. }))
    }

    /// Whether it writes the carry flag.
    pub fn writes_carry(self) -> bool {
        matches!(self, Self::Integer(Integer { writes_carry: true, .. }))
    }

    /// Whether a thread that runs it never goes on to the next statement.
    pub fn is_terminator(self) -> bool {
        matches!(self, Self::Branch | Self::IndexedBranch | Self::Return | Self::Exit | Self::Trap)
    }

    /// Whether it waits for other threads or for asynchronous work, or orders memory.
    pub fn synchronizes(self) -> bool {
        use Op::*;
        match self {
            Barrier(_) | ClusterBarrier(_) | Fence(_) | Mbarrier(_) | WaitGroup(_) | WaitForPrerequisites | Warp(_) => {
                true
            }
            _ => self.access().is_some_and(|access| access.order.acquires() || access.order.releases()),
        }
    }

    /// `.aligned`: whether all threads of a warp must run this very instruction.
    pub fn is_aligned(self) -> bool {
        use Op::*;
        match self {
            Barrier(barrier) => barrier.is_aligned,
            ClusterBarrier(barrier) => barrier.is_aligned,
            CommitGroup(group) | WaitGroup(self::WaitGroup { group, .. }) => group == AsyncGroup::Wgmma,
            Mma(_) | MatrixTile(_) | MatrixRows(_) | TransposeMatrix | Wgmma(_) | WgmmaFence | SetMaxRegisters
            | CopyTensorMap(_) => true,
            _ => false,
        }
    }

    /// The access of a load, a store or an atomic.
    pub fn access(self) -> Option<Access> {
        use Op::*;
        match self {
            Load(access) | Store(access) | Atomic(_, access) | Reduction(_, access) | AsyncStore(_, access) => {
                Some(access)
            }
            _ => None,
        }
    }
}
