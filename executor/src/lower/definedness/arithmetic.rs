//! Shadows through arithmetic and `mov`.

use ptxsan_ptx::op::{Compare, Comparison};
use ptxsan_ptx::{Instruction, Op, Operand, Type};
use smallvec::SmallVec;

use super::pieces;
use super::rules::{Input, Inputs, Rule, rule};
use crate::definedness::{Cell, ones};
use crate::lower::Lowering;
use crate::registers::{Value, each};
use crate::tracker::Shadow;

/// The shadow of a result. Its origin is that of a source which would make it undefined by itself.
pub fn apply(rule: &Rule, sources: &[(u64, Shadow)]) -> Shadow {
    let inputs = |only: Option<usize>| -> Inputs {
        std::array::from_fn(|index| {
            let (value, shadow) = sources.get(index).copied().unwrap_or_default();
            Input { value, undefined: if only.is_none_or(|only| only == index) { shadow.bits } else { 0 } }
        })
    };
    let (bits, computes) = rule(inputs(None));
    let undefined = || sources.iter().map(|source| source.1).enumerate().filter(|(_, shadow)| shadow.bits != 0);
    let is_alone = undefined().count() == 1;
    let causes = undefined().filter(|&(index, _)| is_alone || rule(inputs(Some(index))).0 != 0);
    let cause = causes.map(|(_, shadow)| shadow).reduce(Shadow::or).or(undefined().next().map(|(_, shadow)| shadow));
    Shadow { bits, origin: cause.unwrap_or_default().origin.computed_if(computes) }
}

impl Lowering<'_> {
    pub(super) fn follow_arithmetic(&mut self, it: &Instruction) -> Option<()> {
        let (op, mut targets, mut sources) = (it.op(), self.registers_of(it.destinations()), Vec::new());
        for operand in it.sources() {
            let ty = if let Op::Select(ty) = op { ty } else { Type::B64 };
            sources.push(match operand.register() {
                Some(_) => {
                    self.registers_of(std::slice::from_ref(operand)).first().copied().or_else(|| self.whole(operand))?
                }
                None => Cell::Value(Value::new(*self.spans(operand, ty)?.first()?, Type::B64)),
            });
        }
        sources.extend(op.reads_carry().then_some(Cell::CARRY));
        targets.extend(op.writes_carry().then_some(Cell::CARRY));
        let rule = rule(op);
        let tests_equality = matches!(op, Op::Compare(Compare { comparison: Comparison::Eq | Comparison::Ne, .. }));
        self.follow(move |context, lanes| {
            let shadow = &mut context.warp.shadow;
            let undefined = lanes & shadow.undefined_in_any(&sources);
            for lane in each(undefined) {
                let read = |&cell: &Cell| (cell.value(&context.registers, lane), shadow.get(cell, lane));
                let sources: SmallVec<[_; 5]> = sources.iter().map(read).collect();
                // A loop around a compare-and-swap ends whatever the word holds.
                let ends_loop = tests_equality && sources.iter().any(|(_, it)| it.bits != 0 && it.origin.is_swapped());
                let result = if ends_loop { Shadow::DEFINED } else { apply(&rule, &sources) };
                targets.iter().for_each(|&target| shadow.set(target, lane, result));
            }
            targets.iter().for_each(|&target| shadow.define(target, lanes & !undefined));
        });
        Some(())
    }

    /// The register of which a video instruction selects a part.
    fn whole(&mut self, operand: &Operand) -> Option<Cell> {
        Some(Cell::Value(Value::new(self.frame.register(operand.register()?)?, Type::B32)))
    }

    pub(super) fn follow_move(&mut self, operands: &[Operand], ty: Type, vector: u8) -> Option<()> {
        let [result, source] = operands else { return None };
        let [to, from] = [result, source].map(|operand| self.moved_part(operand, ty, vector));
        let (targets, sources) = (pieces(&self.spans(result, to?)?, to?), pieces(&self.spans(source, from?)?, from?));
        self.follow_bytes(targets, sources);
        Some(())
    }

    /// The bytes of `sources`, side by side, become those of `targets`. Each comes with its size.
    pub(in crate::lower) fn follow_bytes(&mut self, targets: Vec<(Cell, u32)>, sources: Vec<(Cell, u32)>) {
        let placed = |cells: Vec<(Cell, u32)>| {
            let place = |end: &mut u32, (cell, size)| Some((cell, std::mem::replace(end, *end + size), size));
            Vec::from_iter(cells.into_iter().scan(0, place))
        };
        let (targets, sources) = (placed(targets), placed(sources));
        self.follow(move |context, lanes| {
            let shadow = &mut context.warp.shadow;
            let undefined = sources.iter().fold(0, |all, &(cell, ..)| all | shadow.undefined_lanes(cell)) & lanes;
            for lane in each(undefined) {
                let read =
                    |&(cell, start, size): &(Cell, u32, u32)| (shadow.get(cell, lane).map(|it| it & ones(size)), start);
                let sources: SmallVec<[_; 8]> = sources.iter().map(read).collect();
                for &(target, start, size) in &targets {
                    let moved = sources.iter().map(|&(source, from)| {
                        let shift = |bits: u64| match from.checked_sub(start) {
                            Some(up) => bits.unbounded_shl(8 * up),
                            None => bits.unbounded_shr(8 * (start - from)),
                        };
                        source.map(|bits| shift(bits) & ones(size))
                    });
                    shadow.set(target, lane, moved.fold(Shadow::DEFINED, Shadow::or));
                }
            }
            targets.iter().for_each(|&(target, ..)| shadow.define(target, lanes & !undefined));
        });
    }
}
