//! The memory that an instruction touches.

use smallvec::{SmallVec, smallvec};

use super::{
    Access, AsyncCopy, AsyncGroup, BulkCopy, Completion, MatrixRows, MatrixTile, Mbarrier, MbarrierOp, Op, Order,
    Scope, Space, TensorMemoryOp,
};
use crate::{Body, Constant, Instruction, Operand, Type};

/// Threads in a warp.
pub const WARP_SIZE: u32 = 32;
/// Bytes in an mbarrier object.
const MBARRIER_SIZE: u64 = 8;
/// Bytes in a tensor map.
const TENSOR_MAP_SIZE: u64 = 128;
/// Bytes in a row of `ldmatrix` and `stmatrix`, and the alignment of a bulk copy.
const ROW_SIZE: u64 = 16;

/// What an access does to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccessKind {
    /// It reads them.
    Read,
    /// It writes them.
    Write,
    /// It reads and writes them as one.
    Atomic,
}

/// How many bytes an access covers, from its address on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent<'a> {
    /// Its [width](MemoryEffect::width).
    Fixed,
    /// As many as this operand says, which is at most its width, and may be 0.
    Prefix(&'a Operand),
    /// Its width, or none where this predicate holds.
    Unless(&'a Operand),
    /// As many as this operand says.
    Bytes(&'a Operand),
    /// The rows or columns of a matrix.
    Lines {
        /// How many there are.
        count: u64,
        /// Elements in each.
        length: u64,
        /// Elements from the start of one to that of the next; `None` if that is `length`.
        stride: Option<&'a Operand>,
        /// Bits in an element.
        element_bits: u64,
    },
}

/// One range of memory that an instruction touches, for each thread that gives an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryEffect<'a> {
    /// What it does there.
    pub kind: AccessKind,
    /// The space of its address.
    pub space: Space,
    /// The instruction's `[base+offset]`.
    pub address: &'a Operand,
    /// The alignment that the address needs. For an ordinary access, that is also its size.
    pub width: u64,
    /// Its size.
    pub extent: Extent<'a>,
    /// Only this many of a warp's first lanes give an address.
    pub lanes: u32,
    /// Its semantics.
    pub order: Order,
    /// Its scope, which a weak access lacks.
    pub scope: Option<Scope>,
    /// For an access that goes on after its instruction, how its end is learned.
    pub completion: Option<Completion>,
    /// Whether these bytes are an mbarrier object.
    pub is_mbarrier: bool,
}

/// In the order of the instruction's `[address]` operands, one for each.
pub type MemoryEffects<'a> = SmallVec<[MemoryEffect<'a>; 1]>;

impl Instruction {
    /// Its `[base+offset]` operands.
    pub fn addresses(&self) -> impl Iterator<Item = &Operand> {
        self.operands.iter().filter(|operand| matches!(operand, Operand::Address(..)))
    }

    /// All the memory that it touches, which is often none; a call's is that of the callee's own instructions.
    ///
    /// `None` if its operands do not tell: it goes through a descriptor or a mask, or it is unknown and names memory.
    pub fn memory_effects(&self, body: &Body) -> Option<MemoryEffects<'_>> {
        use AccessKind::{Atomic, Read, Write};
        Some(match self.op() {
            Op::Load(access) => smallvec![self.access(Read, access)?],
            Op::Store(access) => smallvec![self.access(Write, access)?],
            Op::Atomic(_, access) | Op::Reduction(_, access) => smallvec![self.access(Atomic, access)?],
            Op::AsyncStore(op, access) => {
                let mbarrier = self.signalled(1, access.space);
                let completion = mbarrier.map(|_| Completion::Mbarrier);
                let to = MemoryEffect { completion, ..self.access(if op.is_some() { Atomic } else { Write }, access)? };
                [to].into_iter().chain(mbarrier).collect()
            }
            Op::ZeroFill(space) => {
                smallvec![MemoryEffect {
                    extent: Extent::Bytes(self.operands.get(1)?),
                    ..self.weak(0, Write, space, 8)?
                }]
            }
            Op::AsyncCopy(copy) => self.async_copy(copy, body)?,
            Op::BulkCopy(copy) => self.bulk_copy(copy)?,
            Op::CopyTensorMap(_) => {
                let extent = Extent::Bytes(self.operands.get(2)?);
                let side = |position, kind, space| {
                    Some(MemoryEffect { extent, lanes: 1, ..self.weak(position, kind, space, ROW_SIZE)? })
                };
                smallvec![side(0, Write, Space::Global)?, side(1, Read, Space::Shared)?]
            }
            Op::ReplaceTensorMap(_, space) => smallvec![self.weak(0, Write, space, TENSOR_MAP_SIZE)?],
            Op::Mbarrier(Mbarrier { op: MbarrierOp::PendingCount, .. }) => smallvec![],
            Op::Mbarrier(mbarrier) => smallvec![self.mbarrier(mbarrier)?],
            Op::MatrixRows(MatrixRows { loads, rows, space, .. }) => {
                let row = self.weak(0, if loads { Read } else { Write }, space, ROW_SIZE)?;
                smallvec![MemoryEffect { lanes: rows.into(), ..row }]
            }
            Op::MatrixTile(tile) => smallvec![self.tile(tile, body)?],
            Op::Texture(_) | Op::Surface(_) | Op::Discard | Op::Wgmma(_) | Op::TensorMemory(TensorMemoryOp::Mma) => {
                return None;
            }
            Op::Unknown(space) if space != Space::Generic => return None,
            Op::Unknown(_) | Op::TensorMemory(_) => {
                let names_memory =
                    |operand: &Operand| matches!(operand, Operand::Address(..) | Operand::Coordinates(_));
                (!self.operands.iter().any(names_memory)).then(SmallVec::new)?
            }
            _ => smallvec![],
        })
    }

    /// A weak access at its address number `position`.
    fn weak(&self, position: usize, kind: AccessKind, space: Space, width: u64) -> Option<MemoryEffect<'_>> {
        Some(MemoryEffect {
            kind,
            space,
            address: self.addresses().nth(position)?,
            width,
            extent: Extent::Fixed,
            lanes: WARP_SIZE,
            order: Order::Weak,
            scope: None,
            completion: None,
            is_mbarrier: false,
        })
    }

    fn access(&self, kind: AccessKind, access: Access) -> Option<MemoryEffect<'_>> {
        Some(MemoryEffect {
            order: access.order,
            scope: access.scope,
            ..self.weak(0, kind, access.space, access.size())?
        })
    }

    fn mbarrier(&self, Mbarrier { op, space, order, scope }: Mbarrier) -> Option<MemoryEffect<'_>> {
        let kind = match op {
            MbarrierOp::Init | MbarrierOp::Invalidate => AccessKind::Write,
            MbarrierOp::Wait { .. } => AccessKind::Read,
            _ => AccessKind::Atomic,
        };
        let scope = (order != Order::Weak).then_some(scope);
        Some(MemoryEffect { order, scope, is_mbarrier: true, ..self.weak(0, kind, space, MBARRIER_SIZE)? })
    }

    /// The complete-tx operation with which an asynchronous write ends, if it has an address number `position`.
    fn signalled(&self, position: usize, space: Space) -> Option<MemoryEffect<'_>> {
        let object = self.weak(position, AccessKind::Atomic, space, MBARRIER_SIZE)?;
        Some(MemoryEffect { order: Order::Release, scope: Some(Scope::Cluster), is_mbarrier: true, ..object })
    }

    fn async_copy(&self, copy: AsyncCopy, body: &Body) -> Option<MemoryEffects<'_>> {
        let [_, _, Operand::Constant(Constant::Int(size @ (4 | 8 | 16))), rest @ ..] = &self.operands[..] else {
            return None;
        };
        let is_predicate =
            |operand: &Operand| operand.register().is_some_and(|reg| body.register(reg).ty == Type::Pred);
        let extent = match rest.first().filter(|_| rest.len() > copy.has_cache_policy.into()) {
            None => Extent::Fixed,
            Some(ignores) if is_predicate(ignores) => Extent::Unless(ignores),
            Some(size) => Extent::Prefix(size),
        };
        let completion = Some(Completion::Group(AsyncGroup::Copy));
        Some(smallvec![
            MemoryEffect { completion, ..self.weak(0, AccessKind::Write, Space::Shared, *size as u64)? },
            MemoryEffect { completion, extent, ..self.weak(1, AccessKind::Read, Space::Global, *size as u64)? },
        ])
    }

    fn bulk_copy(&self, copy: BulkCopy) -> Option<MemoryEffects<'_>> {
        if copy.tensor.is_some() || copy.has_byte_mask || copy.ignores_edges {
            return None;
        }
        let (extent, completion) = (Extent::Bytes(self.operands.get(2)?), Some(copy.completion));
        let from = MemoryEffect { extent, completion, ..self.weak(1, AccessKind::Read, copy.from, ROW_SIZE)? };
        let mut to = MemoryEffect { extent, completion, ..self.weak(0, AccessKind::Write, copy.to, ROW_SIZE)? };
        if copy.reduction.is_some() {
            (to.kind, to.order, to.scope) = (AccessKind::Atomic, Order::Relaxed, Some(Scope::Gpu));
        }
        Some([to, from].into_iter().chain(self.signalled(2, copy.to)).collect())
    }

    /// A tile must be aligned to the size of a thread's fragment, up to [`ROW_SIZE`].
    fn tile(&self, tile: MatrixTile, body: &Body) -> Option<MemoryEffect<'_>> {
        let mut fragment = 0;
        self.operands.get(usize::from(!tile.loads))?.for_each_leaf(&mut |leaf| {
            fragment += leaf.register().map_or(4, |reg| body.register(reg).ty.size());
        });
        let (kind, (count, length)) = (if tile.loads { AccessKind::Read } else { AccessKind::Write }, tile.lines());
        let extent =
            Extent::Lines { count, length, stride: self.operands.get(2), element_bits: tile.element.bits().into() };
        Some(MemoryEffect {
            extent,
            ..self.weak(0, kind, tile.space, fragment.clamp(1, ROW_SIZE).next_power_of_two())?
        })
    }
}
