//! Shadows through `atom` and `red`.

use parking_lot::Mutex;
use ptxsan_ptx::op::{Access, AtomicOp, BitOp, Logic};
use ptxsan_ptx::{Instruction, Op, Operand};

use super::access::placed;
use super::arithmetic::apply;
use super::pieces;
use super::rules::{Rule, rule};
use crate::code::vectorized;
use crate::definedness::{Cell, ones};
use crate::lower::Lowering;
use crate::registers::each;
use crate::tracker::Shadow;

/// Makes each update of an undefined word's shadow as atomic as that of the word.
static UPDATES: Mutex<()> = Mutex::new(());

/// The shadows of the result and of the word after a compare-and-swap, from those and the values that it is given.
///
/// One that expects an undefined value is part of a loop that updates what it has loaded, as for an atomic on one byte. It
/// may be a retry, so it only ever defines bits.
fn compared_and_swapped([old, expected, new]: [(u64, Shadow); 3], size: u32) -> [Shadow; 2] {
    if expected.1.bits != 0 {
        let found = old.1.or(expected.1);
        return [Shadow { origin: found.origin.swapped(), ..found }, new.1.map(|bits| bits & old.1.bits)];
    }
    let may_swap = (old.0 ^ expected.0) & !old.1.bits & ones(size) == 0;
    match (may_swap, old.1.bits) {
        (false, _) => [old.1; 2],
        (true, 0) => [old.1, new.1],
        (true, _) => [old.1, old.1.computed()],
    }
}

impl Lowering<'_> {
    pub(super) fn follow_atomic(&mut self, it: &Instruction, op: AtomicOp, access: Access) -> Option<()> {
        let ([to, first, rest @ ..], ty) = (it.sources(), access.ty) else { return None };
        let second = if op == AtomicOp::Cas { rest.first()? } else { first };
        let [first, second] = [first, second].map(|it| Some(pieces(&self.spans(it, ty)?, ty)));
        let (at, first, second, line) = (self.address(to, access.space)?, first?, second?, self.line);
        let results = match it.destinations().first() {
            None | Some(Operand::Sink) => Vec::new(),
            Some(result) => pieces(&self.targets(result, ty)?, ty),
        };
        let operands: Vec<Cell> = first.iter().chain(&second).map(|&(cell, _)| cell).collect();
        let logic: Option<Rule> = match op {
            AtomicOp::And => Some(rule(Op::Bits(BitOp::Logic(Logic::And), ty))),
            AtomicOp::Or => Some(rule(Op::Bits(BitOp::Logic(Logic::Or), ty))),
            _ => None,
        };
        self.push(vectorized(
            #[inline(always)]
            move |context, lanes| {
                let shadow = &mut context.warp.shadow;
                let is_given_undefined = shadow.is_active && shadow.undefined_in_any(&operands) & lanes != 0;
                if !is_given_undefined
                    && (context.is_all_defined(&at) || context.scan::<false>(&at, access.size() as u32, lanes) == 0)
                {
                    results.iter().for_each(|&(result, _)| context.warp.shadow.define(result, lanes));
                    return Ok(());
                }
                let _atomic = UPDATES.lock();
                for lane in each(lanes) {
                    for (index, (operand, word, size)) in placed(context, &at, &first, lane).enumerate() {
                        let old =
                            (context.read(word.0, word.1, size, lane)?, context.load_shadow(word, size, (lane, line)));
                        let [operand, second] = [operand, second.get(index).map_or(operand, |it| it.0)]
                            .map(|cell| (cell.value(&context.registers, lane), context.warp.shadow.get(cell, lane)));
                        let [found, left] = match (op, &logic) {
                            (AtomicOp::Cas, _) => compared_and_swapped([old, operand, second], size),
                            (AtomicOp::Exch, _) => [old.1, operand.1],
                            (_, Some(logic)) => [old.1, apply(logic, &[old, operand])],
                            _ => [old.1, old.1.or(operand.1).computed()],
                        };
                        context.store_shadow(word, size, (lane, line), left);
                        results.get(index).inspect(|&&(result, _)| context.warp.shadow.set(result, lane, found));
                    }
                }
                Ok(())
            },
        ));
        Some(())
    }
}
