//! The checks of the factors that `wgmma` reads from shared memory.
//!
//! A matrix descriptor counts in units of 16 bytes. It has the start in bits 0 to 13, the leading offset in 16 to 29, the
//! stride offset in 32 to 45, and the swizzle in 62 and 63: 0 for none, else for rows of `16 >> swizzle` units.

use ptxsan_ptx::{Guard, Instruction, Operand, Reg, StateSpace, Statement, Type};

use super::Emitter;
use super::builder::{at, when};
use super::exact::Examined;
use super::filter::BLOCK_BITS;
use crate::Checks;
use crate::analysis::access::Amount;
use crate::analysis::descriptors::{Described, MatrixShape};
use crate::plan::{BasePointer, Check};

const UNIT: i64 = 16;
const FIELD_BITS: i64 = 14;
/// The local variable with an address and a size for each of [`Emitter::factors`].
const FAILURES: &str = "$factors";

fn failure(index: usize) -> Operand {
    at(FAILURES, 8 * index as u64)
}

impl Emitter<'_> {
    /// A product that is skipped would break the pipeline. So a bad factor is read from the start of the block's shared
    /// memory instead.
    pub(super) fn checked_wgmma(&mut self, instruction: &Instruction, checks: &[Check]) {
        let mut checked = instruction.clone();
        for check in checks {
            let Amount::Described(Described::Matrix(shape)) = check.access.amount else { continue };
            let descriptor = self.code.scratch(Type::B64);
            self.code.assign(descriptor, "mov", [check.access.base.clone()]);
            self.check_factor(check, descriptor, shape, instruction.guard);
            checked.operands[1 + check.access.position] = Operand::Register(descriptor);
        }
        self.code.push(Statement::Instruction(checked));
    }

    fn check_factor(&mut self, check: &Check, descriptor: Reg, shape: MatrixShape, guard: Option<Guard>) {
        let [low, high] = [(); 2].map(|()| Operand::Register(self.code.scratch(Type::B32)));
        let halves = Operand::Vector(vec![low.clone(), high.clone()]);
        self.code.guarded(None, "mov.b64", [halves, Operand::Register(descriptor)]);
        let (start, room) = match check.base_pointer {
            BasePointer::Symbol { object, .. } => {
                let object = &self.subject.analysis.values.objects[object as usize];
                (self.address_of(object, Some(StateSpace::Shared), 4), self.narrow_size_of(object))
            }
            _ => self.shared_window(4),
        };
        let block = self.code.compute(Type::B32, "and", [start.clone(), Operand::int(BLOCK_BITS)]);
        let first = self.bits(&low, 0);
        let address = self.code.compute(Type::U32, "mad.lo", [first, Operand::int(UNIT), block]);
        let size = self.matrix_size(shape, &low, &high);

        let offset = self.code.compute(Type::S32, "sub", [address.clone(), start]);
        let end = self.code.compute(Type::S32, "add", [offset.clone(), size.clone()]);
        let fails = self.code.scratch(Type::Pred);
        let failing = Operand::Register(fails);
        if self.plan.checks == Checks::Inline {
            self.code.guarded(None, "setp.lt.s32", [failing.clone(), offset, Operand::int(0)]);
            self.code.guarded(None, "setp.gt.or.s32", [failing.clone(), end, room, failing.clone()]);
        } else {
            self.code.assign(fails, "mov", [Operand::int(1)]);
        }
        if let Some(Guard { predicate, negated }) = guard {
            let runs = if negated { Operand::Not(predicate) } else { Operand::Register(predicate) };
            self.code.assign(fails, "and", [failing.clone(), runs]);
        }
        let give_up = |emitter: &mut Self| {
            emitter.code.guarded(when(fails, true), "mov.b64", [Operand::Register(descriptor), Operand::int(0)]);
        };
        if let Some(index) = self.factors.get_index_of(&check.word.site()) {
            let tile = Operand::Vector(vec![address, size]);
            self.code.guarded(when(fails, true), "st.local.v2.u32", [failure(index), tile]);
            if check.suppressed == 0 {
                give_up(self);
            }
            return;
        }
        let (cold, join) = (self.code.label(), self.code.label());
        self.code.branch(when(fails, true), cold);
        self.code.push(Statement::Label(join));
        self.in_cold_code(|emitter| {
            emitter.code.push(Statement::Label(cold));
            let verdict = emitter.examine_factor(check, [address, size]);
            if check.word.recovers() {
                emitter.code.guarded(None, "setp.eq.u32", [failing, verdict, Operand::int(0)]);
                give_up(emitter);
            }
            emitter.code.branch(None, join);
        });
    }

    fn examine_factor(&mut self, check: &Check, tile: [Operand; 2]) -> Operand {
        let [address, size] = tile.map(|narrow| self.code.widen(narrow, 4));
        let [base, origin] = self.base_pointer(check.base_pointer, Some(StateSpace::Shared));
        self.examine(None, check, Examined { address, size, word: Operand::int(check.word.0 as i64), base, origin })
    }

    /// In a kernel that must have no call, declares where each site leaves the last factor that failed its compare.
    /// ptxas allows not even a branch between two products.
    pub(super) fn declare_factors(&mut self) {
        let checks = self.plan.steps.iter().flat_map(|(_, step)| step.checks());
        let is_factor = |check: &&Check| matches!(check.access.amount, Amount::Described(Described::Matrix(_)));
        let factors = checks.filter(|check| self.plan.is_call_free && is_factor(check));
        self.factors = factors.map(|check| (check.word.site(), check)).collect();
        if self.factors.is_empty() {
            return;
        }
        self.in_prologue(|emitter| {
            let variable = emitter.code.local(FAILURES, 8 * emitter.factors.len() as u64);
            emitter.code.lines.push(variable);
            for index in 0..emitter.factors.len() {
                emitter.code.guarded(None, "st.local.u64", [failure(index), Operand::int(0)]);
            }
        });
    }

    /// Hands those factors on, at the thread's exit.
    pub(super) fn examine_factors(&mut self) {
        for (index, check) in std::mem::take(&mut self.factors).into_values().enumerate() {
            let tile = [(); 2].map(|()| Operand::Register(self.code.scratch(Type::U32)));
            self.code.guarded(None, "ld.local.v2.u32", [Operand::Vector(tile.to_vec()), failure(index)]);
            let (is_empty, next) = (self.code.scratch(Type::Pred), self.code.label());
            self.code.guarded(None, "setp.eq.u32", [Operand::Register(is_empty), tile[1].clone(), Operand::int(0)]);
            self.code.branch(when(is_empty, true), next);
            self.examine_factor(check, tile);
            self.code.push(Statement::Label(next));
            self.code.release_scratch();
        }
    }

    fn bits(&mut self, word: &Operand, start: i64) -> Operand {
        self.code.compute(Type::U32, "bfe", [word.clone(), Operand::int(start), Operand::int(FIELD_BITS)])
    }

    fn times_plus(&mut self, value: Operand, factor: i64, addend: Operand) -> Operand {
        self.code.compute(Type::U32, "mad.lo", [value, Operand::int(factor), addend])
    }

    /// The bytes from a factor's start to the end of its last unit, in the canonical layouts of the PTX manual.
    fn matrix_size(&mut self, shape: MatrixShape, low: &Operand, high: &Operand) -> Operand {
        let (last_row, last_depth) = (shape.rows - 1, shape.depth - 1);
        let (leading, stride) = (self.bits(low, 16), self.bits(high, 0));
        let swizzle = self.code.compute(Type::U32, "shr", [high.clone(), Operand::int(30)]);
        let width = self.code.compute(Type::U32, "shr", [Operand::int(16), swizzle.clone()]);

        let plain = self.times_plus(leading.clone(), last_depth, Operand::int(8));
        let plain = self.times_plus(stride.clone(), last_row, plain);

        let (in_row, rest) = if shape.is_transposed {
            let mask = self.code.plus(Type::S32, width.clone(), -1);
            let in_row = self.code.compute(Type::B32, "and", [mask, Operand::int(last_row)]);
            let scaled = self.code.compute(Type::B32, "shl", [Operand::int(last_row), swizzle.clone()]);
            let patterns = self.code.compute(Type::U32, "shr", [scaled, Operand::int(4)]);
            let across = self.code.compute(Type::U32, "mad.lo", [patterns, leading, Operand::int(1)]);
            (in_row, self.times_plus(stride, last_depth, across))
        } else {
            let in_row = self.code.compute(Type::U32, "min", [width.clone(), Operand::int(shape.depth)]);
            (in_row, self.code.compute(Type::U32, "mul.lo", [stride, Operand::int(last_row)]))
        };
        let pattern = self.times_plus(width, 7, in_row);
        let swizzled = self.code.compute(Type::U32, "add", [pattern, rest]);

        let is_plain = Operand::Register(self.code.scratch(Type::Pred));
        self.code.guarded(None, "setp.eq.u32", [is_plain.clone(), swizzle, Operand::int(0)]);
        let units = self.code.compute(Type::U32, "selp", [plain, swizzled, is_plain]);
        self.code.compute(Type::U32, "mul.lo", [units, Operand::int(UNIT)])
    }
}
