//! Asynchronous copies, and the groups in which asynchronous work is waited for.

use super::modifiers::Modifiers;
use super::{AtomicOp, Mbarrier, MbarrierOp, Op, Order, Scope, Space};
use crate::Type;
use crate::types::spelled;

/// `cp.async`. Its operands are the destination, the source, the size, and perhaps a source size or a predicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AsyncCopy {
    /// Whether a cache policy follows those.
    pub has_cache_policy: bool,
}

/// A bulk copy or reduction.
///
/// Its operands are the destination, the source, the size unless a tensor map gives it, the mbarrier if it has one, and
/// then those of `.im2col`, `.multicast`, the cache policy and `.cp_mask`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BulkCopy {
    /// The space of its destination, and of its mbarrier.
    pub to: Space,
    /// The space of its source.
    pub from: Space,
    /// How `cp.reduce` combines the source with the destination.
    pub reduction: Option<AtomicOp>,
    /// The type of a reduction, unless a tensor map gives it.
    pub ty: Option<Type>,
    /// Where the global side is a tensor map with coordinates, which elements they select.
    pub tensor: Option<TensorMode>,
    /// How its end is learned.
    pub completion: Completion,
    /// `.multicast::cluster`
    pub is_multicast: bool,
    /// `.cp_mask`
    pub has_byte_mask: bool,
    /// `.ignore_oob`
    pub ignores_edges: bool,
}

spelled! {
    /// The load mode of a tensor copy.
    TensorMode {
        Tile "tile" Gather4 "tile::gather4" Scatter4 "tile::scatter4"
        Im2col "im2col" Im2colW "im2col::w" Im2colW128 "im2col::w::128" Im2colNoOffsets "im2col_no_offs"
    }
}

spelled! {
    /// What `tensormap.replace` replaces. Its last operand is the value, and one before that may name an axis.
    TensorMapField {
        Address "global_address" Rank "rank" Box "box_dim" Extent "global_dim" Stride "global_stride"
        Step "element_stride" ElementType "elemtype" Interleave "interleave_layout" Swizzle "swizzle_mode"
        SwizzleAtom "swizzle_atomicity" Fill "fill_mode"
    }
}

impl TensorMapField {
    /// The type that a value of `.elemtype` stands for, unless it is a packed one. The Driver API counts differently.
    pub fn element_type(value: usize) -> Option<Type> {
        use Type::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F32, F64, Bf16, F32, F32].get(value).copied()
    }
}

/// The completion mechanism of an asynchronous operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Completion {
    /// The thread commits it to a group, and waits for that.
    Group(AsyncGroup),
    /// It tells an mbarrier how many bytes have arrived.
    Mbarrier,
}

/// The kinds of asynchronous work that a thread groups apart from each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AsyncGroup {
    /// `cp.async`
    Copy,
    /// `cp.async.bulk`
    Bulk,
    /// `wgmma.mma_async`
    Wgmma,
}

/// A wait for all of a thread's groups but the latest few. Its operand says how many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WaitGroup {
    /// The kind of work.
    pub group: AsyncGroup,
    /// `cp.async.wait_all`, which has no operand: it commits a group, and leaves none pending.
    pub commits: bool,
    /// `.read`: it waits only until the sources have been read.
    pub is_for_reads: bool,
}

/// `commit_group`, `wait_group` or `wait_all`, if it is one.
pub(super) fn group_op(group: AsyncGroup, words: &mut Modifiers<'_>) -> Option<Op> {
    if words.flag("commit_group") {
        return Some(Op::CommitGroup(group));
    }
    let commits = words.choice(&[("wait_group", false), ("wait_all", true)])?;
    Some(Op::WaitGroup(WaitGroup { group, commits, is_for_reads: words.flag("read") }))
}

pub(super) fn copy(words: &mut Modifiers<'_>) -> Option<Op> {
    words.flag("async").then_some(())?;
    let group = if words.flag("bulk") { AsyncGroup::Bulk } else { AsyncGroup::Copy };
    if let Some(op) = group_op(group, words) {
        Some(op)
    } else if words.flag("prefetch") {
        Some(words.ignore_rest(Op::CacheHint))
    } else if group == AsyncGroup::Bulk {
        bulk(words).map(Op::BulkCopy)
    } else if words.flag("mbarrier") && words.flag("arrive") {
        words.ignore(&["b64"]);
        let op = MbarrierOp::ArriveAfterCopies { increments: !words.flag("noinc") };
        Some(Op::Mbarrier(Mbarrier { op, space: Space::take(words), order: Order::Relaxed, scope: Scope::Cta }))
    } else {
        let has_cache_policy = words.flag("L2::cache_hint");
        words.ignore(&["ca", "cg", "L2"]);
        let spaces = [Space::take(words), Space::take(words)];
        (spaces == [Space::Shared, Space::Global]).then_some(Op::AsyncCopy(AsyncCopy { has_cache_policy }))
    }
}

pub(super) fn tensor_map(words: &mut Modifiers<'_>) -> Option<Op> {
    if words.flag("replace") && words.flag("tile") {
        words.ignore(&["b1024", "b32", "b64"]);
        return Some(Op::ReplaceTensorMap(words.take(TensorMapField::from_name)?, Space::take(words)));
    }
    words.flag("cp_fenceproxy").then_some(())?;
    words.ignore(&["global", "shared", "tensormap", "release", "sync", "aligned"]);
    words.take(Scope::from_name).map(Op::CopyTensorMap)
}

fn bulk(words: &mut Modifiers<'_>) -> Option<BulkCopy> {
    words.ignore(&["L2", "noftz", "1d", "2d", "3d", "4d", "5d"]);
    let completions =
        [("bulk_group", Completion::Group(AsyncGroup::Bulk)), ("mbarrier::complete_tx::bytes", Completion::Mbarrier)];
    Some(BulkCopy {
        to: Space::take(words),
        from: Space::take(words),
        reduction: if words.flag("reduce") { Some(words.take(AtomicOp::from_name)?) } else { None },
        ty: words.ty(),
        tensor: words.flag("tensor").then(|| words.take(TensorMode::from_name).unwrap_or(TensorMode::Tile)),
        completion: words.choice(&completions)?,
        is_multicast: words.flag("multicast::cluster"),
        has_byte_mask: words.flag("cp_mask"),
        ignores_edges: words.flag("ignore_oob"),
    })
}
