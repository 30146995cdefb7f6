//! The arrays in a function's frame.
//!
//! LLVM and NVVM pack all of a function's stack objects into one variable, the depot. They take an object's address
//! with `add.u64 r, %SP, offset` (or `%SPL`, for a local address), and spell no other sum that way: an offset within
//! the object is a second addition, or part of an access. So each such offset starts an object, which ends no later
//! than the next. Objects whose lifetimes do not overlap may share a start.

use std::collections::BTreeMap;

use ptxsan_ptx::op::{Integer, IntegerOp};
use ptxsan_ptx::{Body, Constant, Instruction, Op, Operand, Reg, Type};

use super::symbols::{Object, Objects};
use crate::source::StackVariable;

pub(crate) const DEPOT_PREFIX: &str = "__local_depot";

#[derive(Default)]
pub(crate) struct Frame {
    /// `%SP` and `%SPL`.
    generic: Option<Reg>,
    local: Option<Reg>,
    arrays: BTreeMap<u64, Object>,
}

impl Frame {
    /// `objects` are the function's own, and `variables` those that its debug data puts in the depot.
    pub fn new(body: &Body, objects: &Objects, variables: &[StackVariable]) -> Self {
        let mut depots = objects.values().filter(|object| object.name.starts_with(DEPOT_PREFIX));
        let (Some(depot), None) = (depots.next(), depots.next()) else { return Self::default() };
        let named = |name| body.registers.iter().position(|found| found.name == name).map(|index| Reg(index as u32));
        let mut frame = Self { generic: named("%SP"), local: named("%SPL"), arrays: BTreeMap::new() };

        let mut starts: Vec<(u64, bool)> = body.instructions().filter_map(|found| frame.start(found)).collect();
        if starts.iter().any(|&(start, _)| start >= depot.size) {
            return Self::default();
        }
        // Optimized code uses local addresses, and may put an object that debug data omits in another's place.
        let is_unoptimized = starts.iter().all(|&(_, is_generic)| is_generic);
        starts.extend((!starts.is_empty()).then_some((0, true)));
        starts.sort_unstable();
        starts.dedup_by_key(|&mut (start, _)| start);
        for (index, &(offset, _)) in starts.iter().enumerate() {
            let room = starts.get(index + 1).map_or(depot.size, |&(next, _)| next) - offset;
            let mut here = variables.iter().filter(|variable| variable.offset == offset);
            let variable = here.next().filter(|first| here.all(|other| other == *first));
            let exact = variable.and_then(|variable| variable.array_size).filter(|&size| is_unoptimized && size > 0);
            let array = Object {
                offset,
                size: exact.map_or(room, |size| size.min(room)),
                alignment: 1 << (depot.alignment | offset).trailing_zeros(),
                label: variable.map(|variable| variable.name.as_str().into()),
                ..depot.clone()
            };
            frame.arrays.insert(offset, array);
        }
        frame
    }

    fn start(&self, instruction: &Instruction) -> Option<(u64, bool)> {
        let &[_, Operand::Register(base), Operand::Constant(Constant::Int(offset))] = &instruction.operands[..] else {
            return None;
        };
        let is_generic = Some(base) == self.generic;
        let is_sum = matches!(instruction.op(), Op::Integer(sum @ Integer { op: IntegerOp::Add, ty: Type::U64, .. }) if sum.is_plain());
        (is_sum && (is_generic || Some(base) == self.local)).then_some((offset as u64, is_generic))
    }

    /// Between them, all of the depot whose address is ever taken; none if it could not be divided.
    pub fn arrays(&self) -> impl Iterator<Item = &Object> {
        self.arrays.values()
    }

    /// The array whose address the instruction takes, and whether that address is generic.
    pub fn array_named_by(&self, instruction: &Instruction) -> Option<(&Object, bool)> {
        let (offset, is_generic) = self.start(instruction)?;
        Some((self.arrays.get(&offset)?, is_generic))
    }
}
