//! The accesses of instructions that name their memory through a descriptor: a tensor map, the matrix descriptor of
//! `wgmma`, or the handle of a texture or a surface.

use ptxsan_abi::check::Operation;
use ptxsan_abi::descriptors::{MAP_WORDS, MAX_RANK};
use ptxsan_ptx::op::{BulkCopy, Element, Geometry, Mma, Space, TensorMode, WARP_SIZE};
use ptxsan_ptx::{Instruction, Op, Operand, StateSpace};
use rustc_hash::FxHashSet;

use super::access::{Amount, MAX_ADDRESSES, MemoryAccess, addresses};
use super::provenance::for_each_input;
use super::values::{Node, Value, Values};
use crate::SymbolKind;

const MAP_SIZE: u64 = 8 * MAP_WORDS as u64;
const MAP_ALIGNMENT: u64 = 64;
/// Of a box in shared memory.
const BOX_ALIGNMENT: u64 = 128;
const MBARRIER_SIZE: u64 = 8;
/// The position of an access whose address no operand gives.
const NO_OPERAND: usize = MAX_ADDRESSES;
/// A descriptor that comes of more values than this is not traced, so that the time stays linear.
const MAX_TRACED: usize = 256;

/// What a descriptor tells of an access.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Described {
    /// The address and size of a copy in global memory.
    Tensor,
    /// Its size in shared memory.
    Box,
    /// The address and size of a texel.
    Texel,
    /// The address and size of a factor of `wgmma`.
    Matrix(MatrixShape),
}

/// A factor of `wgmma`, in core matrices of 8 by 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MatrixShape {
    /// Along M or N.
    pub rows: i64,
    /// Along K.
    pub depth: i64,
    /// Whether M or N, and not K, runs along a row of bytes.
    pub is_transposed: bool,
}

/// The operands of a copy through a tensor map.
pub(crate) struct TensorCopy<'a> {
    pub map: &'a Operand,
    pub corner: &'a [Operand],
    /// `None` for a tiled copy.
    pub offsets: Option<&'a [Operand]>,
}

fn coordinates(instruction: &Instruction) -> Option<&[Operand]> {
    instruction
        .operands
        .iter()
        .find_map(|it| if let Operand::Coordinates(parts) = it { Some(&parts[..]) } else { None })
}

fn elements(operand: &Operand) -> &[Operand] {
    if let Operand::Vector(elements) = operand { elements } else { std::slice::from_ref(operand) }
}

/// `None` for any other instruction, and for the modes that have no check.
pub(crate) fn tensor_copy(instruction: &Instruction) -> Option<TensorCopy<'_>> {
    let Op::BulkCopy(BulkCopy { tensor: Some(mode), .. }) = instruction.op() else { return None };
    let [map @ (Operand::Register(_) | Operand::Symbol(..)), corner] = coordinates(instruction)? else { return None };
    let offsets = match mode {
        TensorMode::Tile => None,
        TensorMode::Im2col => Some(elements(instruction.operands.get(3)?)),
        TensorMode::Im2colNoOffsets => Some(&[][..]),
        _ => return None,
    };
    let corner = elements(corner);
    let fits = corner.len() <= MAX_RANK && offsets.is_none_or(|offsets| offsets.len() <= MAX_RANK - 2);
    (fits && instruction.mnemonic.is_understood()).then_some(TensorCopy { map, corner, offsets })
}

/// The handle of a texture or a surface, and the index of the texel if it is fetched by one.
pub(crate) fn texel(instruction: &Instruction) -> Option<(&Operand, Option<&Operand>)> {
    let [handle @ (Operand::Register(_) | Operand::Constant(_)), .., at] = coordinates(instruction)? else {
        return None;
    };
    match instruction.op() {
        Op::Texture(texture) if texture.geometry == Geometry::D1 && texture.coordinate.is_integer() => {
            Some((handle, elements(at).first()))
        }
        Op::Texture(_) | Op::Surface(_) => Some((handle, None)),
        _ => None,
    }
}

/// The operands of `wgmma` that may be descriptors.
pub(crate) fn factors(instruction: &Instruction) -> &[Operand] {
    instruction.operands.get(1..3).filter(|_| matches!(instruction.op(), Op::Wgmma(_))).unwrap_or_default()
}

fn access(operation: Operation, space: Space, position: usize, (base, offset): (&Operand, i64)) -> MemoryAccess {
    MemoryAccess {
        operation,
        space: space.state_space(),
        is_in_cluster: space == Space::Cluster,
        position,
        base: base.clone(),
        offset,
        width: 1,
        used: 0..1,
        amount: Amount::Fixed,
        lanes: WARP_SIZE,
    }
}

fn described(operation: Operation, described: Described) -> MemoryAccess {
    let access = access(operation, Space::Global, NO_OPERAND, (&Operand::int(0), 0));
    MemoryAccess { amount: Amount::Described(described), ..access }
}

/// Its accesses, in the order in which they are checked; `None` if it goes through no descriptor that has a check.
pub(crate) fn accesses(instruction: &Instruction) -> Option<Vec<MemoryAccess>> {
    let at =
        |operation, space, position| Some(access(operation, space, position, addresses(instruction).nth(position)?));
    let map = |access| MemoryAccess { width: MAP_ALIGNMENT, used: 0..MAP_SIZE, ..access };
    Some(match instruction.op() {
        Op::ReplaceTensorMap(_, space) => vec![map(at(Operation::Write, space, 0)?)],
        Op::BulkCopy(copy) => {
            tensor_copy(instruction)?;
            let (tensor, (shared, space)) = match (copy.from, copy.reduction) {
                (Space::Global, _) => (Operation::Read, (Operation::Write, copy.to)),
                (_, None) => (Operation::Write, (Operation::Read, copy.from)),
                (_, Some(_)) => (Operation::Atomic, (Operation::Read, copy.from)),
            };
            let last = instruction.addresses().count();
            let (width, amount) = (BOX_ALIGNMENT, Amount::Described(Described::Box));
            let mut accesses = vec![
                map(at(Operation::Read, Space::Generic, Some(last).filter(|&last| last < MAX_ADDRESSES)?)?),
                described(tensor, Described::Tensor),
                MemoryAccess { width, amount, ..at(shared, space, 0)? },
            ];
            let barrier = at(Operation::Atomic, space, 1).filter(|_| last > 1);
            accesses.extend(barrier.map(|it| MemoryAccess { width: MBARRIER_SIZE, used: 0..MBARRIER_SIZE, ..it }));
            accesses
        }
        Op::Wgmma(mma) => matrices(instruction, mma)?,
        op => {
            let stores = matches!(op, Op::Surface(surface) if !surface.loads);
            texel(instruction)?;
            vec![described(if stores { Operation::Write } else { Operation::Read }, Described::Texel)]
        }
    })
}

/// A sparse product takes twice as much of B. Only factors of 16 bits can be transposed, as the last operands say.
fn matrices(instruction: &Instruction, mma: Mma) -> Option<Vec<MemoryAccess>> {
    let [a, b] = factors(instruction) else { return None };
    let matrix = |position: usize, descriptor, rows: u16, depth| {
        let flag = instruction.operands.iter().nth_back(1 - position);
        let is_transposed = matches!(mma.elements[1], Element::F16 | Element::Bf16) && flag != Some(&Operand::int(0));
        let amount =
            Amount::Described(Described::Matrix(MatrixShape { rows: (rows / 8).into(), depth, is_transposed }));
        MemoryAccess { amount, ..access(Operation::Read, Space::Shared, position, (descriptor, 0)) }
    };
    let a = (!matches!(a, Operand::Vector(_))).then(|| matrix(0, a, mma.shape.m, 2));
    Some(a.into_iter().chain([matrix(1, b, mma.shape.n, if mma.is_sparse { 4 } else { 2 })]).collect())
}

/// The one of [`Values::objects`] from which a matrix descriptor is made, on every way.
///
/// Its address is shifted and masked, and so has no root. Instead it must be the only variable that went in.
pub(crate) fn array_behind(values: &Values, descriptor: Value) -> Option<u32> {
    let (mut traced, mut seen, mut array) = (vec![descriptor], FxHashSet::from_iter([descriptor]), None);
    let mut next = 0;
    while let Some(&value) = traced.get(next) {
        if let Node::Symbol(index) = *values.node(value) {
            let objects = [array.unwrap_or(index), index].map(|index| &values.objects[index as usize]);
            let are_dynamic = objects.iter().all(|object| object.kind == Some(SymbolKind::DynamicShared));
            (objects[1].space == StateSpace::Shared && (objects[0] == objects[1] || are_dynamic)).then_some(())?;
            array = Some(index);
        }
        for_each_input(values.node(value), |input| traced.extend(seen.insert(input).then_some(input)));
        next = Some(next + 1).filter(|&next| next < MAX_TRACED)?;
    }
    // Those that may be made without the array. A loop's values do not lose it by going round.
    let mut without = FxHashSet::default();
    loop {
        let lacks_it = |value: &&Value| {
            let (node, mut any, mut all) = (values.node(**value), false, true);
            for_each_input(node, |input| (any, all) = (any | without.contains(&input), all & without.contains(&input)));
            !without.contains(*value)
                && match node {
                    Node::Symbol(_) | Node::Undefined => false,
                    Node::Merge { .. } => any,
                    _ => all,
                }
        };
        let found: Vec<Value> = traced.iter().filter(lacks_it).copied().collect();
        if found.is_empty() {
            return array.filter(|_| !without.contains(&descriptor));
        }
        without.extend(found);
    }
}
