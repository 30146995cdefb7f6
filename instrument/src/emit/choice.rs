//! Roots that are chosen at run time: registers that follow the choice, and hold what is known of the root.
//!
//! Where the way into a block decides, each way sets a second set of registers and the block copies them. A way may
//! also lead elsewhere, and two choices of one block may swap, so the ways cannot set the first set directly.

use ptxsan_abi::check::{Bounds, Origin};
use ptxsan_ptx::cfg::Control;
use ptxsan_ptx::{Operand, Reg, StateSpace, Type};
use rustc_hash::FxHashMap;

use super::Emitter;
use crate::analysis::provenance::Root;
use crate::analysis::values::{Choice, Node, Value};
use crate::plan::BasePointer;

/// One thing that is known of a root. Addresses are generic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Part {
    Base,
    Origin,
    Start,
    End,
}

#[derive(Default)]
pub(super) struct Tracking {
    registers: FxHashMap<(Value, Part), Reg>,
    /// By statement, what to set on the way out of a block, before it.
    before: FxHashMap<usize, Vec<(Reg, BasePointer, Part)>>,
    /// By statement, what gets its value there; with the register that the ways have set, if they do.
    after: FxHashMap<usize, Vec<(Value, Part, Option<Reg>)>>,
}

impl Tracking {
    /// Whether it adds code at any of these statements.
    pub fn acts_in(&self, mut statements: std::ops::Range<usize>) -> bool {
        let first = statements.start;
        statements.any(|index| self.after.contains_key(&index) || index > first && self.before.contains_key(&index))
    }
}

impl Emitter<'_> {
    /// Arranges for `part` of a chosen root to be kept, and returns the base pointers that it is taken from in the end.
    pub(super) fn track(&mut self, root: Value, part: Part) -> Vec<BasePointer> {
        let (analysis, statements) = (self.subject.analysis, &self.original.statements);
        let (mut work, mut leaves) = (vec![BasePointer::Pointer(Root::Chosen(root))], Vec::new());
        while let Some(base_pointer) = work.pop() {
            let BasePointer::Pointer(Root::Chosen(value)) = base_pointer else {
                leaves.push(base_pointer);
                continue;
            };
            let candidates = &self.plan.candidates[&value];
            if part == Part::Origin && candidates.are_pointers || self.tracking.registers.contains_key(&(value, part)) {
                continue;
            }
            self.tracking.registers.insert((value, part), self.code.register(Type::U64));
            work.extend(&candidates.inputs);
            let (statement, incoming) = match *analysis.values.node(value) {
                Node::Merge { by: Choice::Way { block, ref from }, .. } => {
                    let incoming = self.code.register(Type::U64);
                    for (&way, &input) in from.iter().zip(&candidates.inputs) {
                        let way = analysis.cfg.blocks[way].statements.clone();
                        let last = statements[way.clone()].last().and_then(|last| last.instruction());
                        let leaving = way.end - usize::from(last.is_some_and(|last| last.control() != Control::Next));
                        self.tracking.before.entry(leaving).or_default().push((incoming, input, part));
                    }
                    (analysis.cfg.blocks[block].statements.start, Some(incoming))
                }
                Node::Merge { by: Choice::Select(statement) | Choice::Guard(statement), .. }
                | Node::Allocated(statement) => (statement, None),
                _ => continue,
            };
            self.tracking.after.entry(statement).or_default().push((value, part, incoming));
        }
        leaves
    }

    /// `part` of a root, as it is where the code now stands.
    pub(super) fn part(&mut self, base_pointer: BasePointer, part: Part) -> Operand {
        match (base_pointer, part) {
            (BasePointer::Pointer(Root::Chosen(value)), _) => {
                let kept = self.tracking.registers.get(&(value, part));
                kept.map_or(self.pointer_origin(), |&reg| Operand::Register(reg))
            }
            (_, Part::Base) | (BasePointer::Symbol { .. }, Part::Start) => self.base(base_pointer, None),
            (_, Part::Origin) => self.origin(base_pointer),
            (BasePointer::Symbol { object, .. }, Part::End) => {
                let size = self.size_of(&self.subject.analysis.values.objects[object as usize]);
                let start = self.base(base_pointer, None);
                self.code.compute(Type::U64, "add", [start, size])
            }
            (BasePointer::Pointer(Root::Parameter(field)) | BasePointer::Inherited(field), _) => {
                self.limit_of(field, part == Part::End)
            }
            (_, Part::Start) => Operand::int(Bounds::EMPTY.start),
            (_, Part::End) => Operand::int(Bounds::EMPTY.end),
        }
    }

    /// Writes what a block must set before it ends at this statement.
    pub(super) fn leave_block(&mut self, statement: usize) {
        for (incoming, base_pointer, part) in self.tracking.before.get(&statement).cloned().unwrap_or_default() {
            let value = self.part(base_pointer, part);
            self.code.assign(incoming, "mov", [value]);
            self.code.release_scratch();
        }
    }

    /// Writes what follows the choices that this statement makes.
    pub(super) fn follow_choices(&mut self, statement: usize) {
        let Some(mut made) = self.tracking.after.get(&statement).cloned() else { return };
        made.sort_unstable();
        let instruction = self.original.statements[statement].instruction();
        for (value, part, incoming) in made {
            let (to, inputs) = (self.tracking.registers[&(value, part)], &self.plan.candidates[&value].inputs);
            let (operation, sources) = match (self.subject.analysis.values.node(value), instruction) {
                (Node::Allocated(_), Some(alloca)) => ("mov", vec![self.part_of_block(&alloca.operands, part)]),
                (Node::Merge { by, .. }, Some(instruction)) if incoming.is_none() => {
                    let mut sources: Vec<Operand> = inputs.iter().map(|&input| self.part(input, part)).collect();
                    match (by, instruction.guard) {
                        (Choice::Guard(_), Some(guard)) => {
                            sources.rotate_left((!guard.negated).into());
                            sources.push(Operand::Register(guard.predicate));
                        }
                        _ => sources.extend(instruction.operands.get(3).cloned()),
                    }
                    ("selp", sources)
                }
                _ => ("mov", incoming.map(Operand::Register).into_iter().collect()),
            };
            self.code.assign(to, operation, sources);
            self.code.release_scratch();
        }
    }

    /// `part` of the block that an `alloca` with these operands has just given.
    fn part_of_block(&mut self, operands: &[Operand], part: Part) -> Operand {
        let size = operands[1].clone();
        if part == Part::Origin {
            let tag = Origin::symbol(self.plan.stack_block, 0).0 as i64;
            return self.code.compute(
                Type::U64,
                "mad.lo",
                [size, Operand::int(1 << Origin::SIZE_SHIFT), Operand::int(tag)],
            );
        }
        let start = self.make_generic(operands[0].clone(), StateSpace::Local);
        if part == Part::End { self.code.compute(Type::U64, "add", [start, size]) } else { start }
    }
}
