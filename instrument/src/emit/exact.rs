//! The call path: an access behind the runtime's check, and the calls that hand a report's context down.

use ptxsan_abi::check::Access;
use ptxsan_ptx::op::WARP_SIZE;
use ptxsan_ptx::{Guard, Instruction, Operand, Reg, Statement, Type};

use super::Emitter;
use super::builder::symbol;
use super::text_buffer::Role;
use crate::analysis::access::{Amount, MemoryAccess};
use crate::analysis::descriptors::Described;
use crate::call_graph::CallPath;
use crate::heap::HeapFunction;
use crate::plan::{BasePointer, Check, Jump};
use crate::runtime::{self, AsanEntryPoint};

/// The arguments of the exact check that describe an access.
pub(super) struct Examined {
    pub address: Operand,
    pub size: Operand,
    pub word: Operand,
    pub base: Operand,
    /// In a function that must have no call, it lacks the check's jump.
    pub origin: Operand,
}

impl Emitter<'_> {
    /// Calls do not keep the carry flag, so where that is live it is saved around `call`.
    pub(super) fn keeping_carry(&mut self, call: impl FnOnce(&mut Self)) {
        let carry =
            self.is_carry_live.then(|| self.code.compute(Type::U32, "addc", [Operand::int(0), Operand::int(0)]));
        call(self);
        if let Some(carry) = carry {
            self.code.compute(Type::U32, "add.cc", [carry, Operand::int(u32::MAX.into())]);
        }
    }

    /// Calls a function of the runtime that returns nothing.
    pub(super) fn call_runtime(&mut self, callee: &'static str, arguments: Vec<Operand>) {
        if self.plan.is_call_free {
            return self.inline(callee, &arguments, &[]);
        }
        let callee = self.code.need(callee);
        self.keeping_carry(|emitter| emitter.code.call(None, Vec::new(), callee, arguments));
    }

    /// Calls a function of the runtime that returns two words.
    pub(super) fn call_for_pair(&mut self, callee: &'static str, arguments: Vec<Operand>, pair: [Reg; 2]) {
        if self.plan.is_call_free {
            return self.inline(callee, &arguments, &pair);
        }
        let (result, callee) = (self.code.result(16), self.code.need(callee));
        self.keeping_carry(|emitter| {
            emitter.code.call(None, vec![symbol(&result)], callee, arguments);
            emitter.code.load_result(pair, &result);
        });
    }

    /// The checks of `instruction`, then the instruction; in recover mode a bad one is skipped.
    pub(super) fn exactly_checked(&mut self, statement: usize, instruction: &Instruction, checks: &[Check]) {
        let skip = instruction.guard.map(|guard| {
            let skip = self.code.label();
            self.code.branch(Some(Guard { negated: !guard.negated, ..guard }), skip);
            skip
        });
        let mut passes = Vec::new();
        for check in checks {
            let examined = if let Amount::Described(Described::Tensor | Described::Texel) = check.access.amount {
                // Only the check of a tensor map's own bytes comes before.
                self.ask(statement, instruction, passes.first().map(|&(_, is_good)| is_good));
                let [address, size, base, origin] = self.answer();
                Examined { address, size, word: word(check.word), base, origin }
            } else {
                self.examined(statement, check)
            };
            let verdict = self.examine(Some(statement), check, examined);
            if check.word.recovers() {
                let is_good = self.code.scratch(Type::Pred);
                self.code.guarded(None, "setp.ne.u32", [Operand::Register(is_good), verdict, Operand::int(0)]);
                passes.push((&check.access, is_good));
            }
        }
        if passes.is_empty() {
            self.original(statement, None);
        } else {
            self.skip_if_bad(statement, instruction, &passes);
        }
        skip.into_iter().for_each(|skip| self.code.push(Statement::Label(skip)));
    }

    fn examined(&mut self, statement: usize, check: &Check) -> Examined {
        let address = self.exact_address(statement, check);
        self.examined_at(address, check)
    }

    /// What describes the access, given its [`Emitter::exact_address`].
    pub(super) fn examined_at(&mut self, mut address: Operand, check: &Check) -> Examined {
        let mut word = word(check.word);
        let [base, origin] = self.base_pointer_of(check, &address);
        let mut base_pointer =
            [base, if self.plan.is_call_free { origin } else { self.with_jump(origin, &check.jump) }];
        let mut bytes = check.access.used.end - check.access.used.start;
        if let Some(rounding) = check.rounding {
            let remainder = self.remainder(rounding);
            let skew = Operand::int(Access(0).skewed(1).0 as i64);
            word = self.code.compute(Type::U64, "mad.lo", [remainder.clone(), skew, word]);
            (address, bytes) = (self.code.compute(Type::U64, "add", [address, remainder]), 1);
        }
        if check.may_hit_unnamed_object {
            base_pointer = self.resolve(&address, bytes, base_pointer);
        }
        let size = if check.rounding.is_some() { Operand::int(1) } else { self.size(&check.access) };
        let [base, origin] = base_pointer;
        Examined { address, size, word, base, origin }
    }

    /// Gives a number that is 0 if the access is to be skipped.
    pub(super) fn examine(&mut self, statement: Option<usize>, check: &Check, examined: Examined) -> Operand {
        if self.plan.is_call_free {
            return self.defer(statement, check, examined);
        }
        let Examined { address, size, word, base, origin } = examined;
        let arguments = vec![address, size, word, base, origin, self.call_path(), self.launch(check.suppressed)];
        let (verdict, callee) = (Operand::Register(self.code.scratch(Type::U32)), self.code.need(runtime::CHECK));
        self.keeping_carry(|emitter| emitter.code.call(None, vec![verdict.clone()], callee, arguments));
        verdict
    }

    /// The bytes that this thread's access touches.
    fn size(&mut self, access: &MemoryAccess) -> Operand {
        let (whole, none) = (Operand::int((access.used.end - access.used.start) as i64), Operand::int(0));
        let size = match &access.amount {
            Amount::Fixed => whole,
            Amount::Bytes(size) => self.code.as_wide(size),
            Amount::Described(_) => self.box_size(Type::U64),
            Amount::Prefix(size) => {
                let size = self.code.as_wide(size);
                self.code.compute(Type::U64, "min", [size, whole])
            }
            Amount::Unless(Operand::Not(read)) => {
                self.code.compute(Type::U64, "selp", [whole, none.clone(), Operand::Register(*read)])
            }
            Amount::Unless(ignored) => self.code.compute(Type::U64, "selp", [none.clone(), whole, ignored.clone()]),
            Amount::Lines { stride, bits } => {
                let last = self.last_line(stride, *bits);
                self.code.compute(Type::U64, "add", [last, whole])
            }
        };
        if access.lanes >= WARP_SIZE {
            return size;
        }
        let (lane, has_row) = (self.lane(), Operand::Register(self.code.scratch(Type::Pred)));
        self.code.guarded(None, "setp.lt.u32", [has_row.clone(), lane, Operand::int(access.lanes.into())]);
        self.code.compute(Type::U64, "selp", [size, none, has_row])
    }

    pub(super) fn lane(&mut self) -> Operand {
        self.code.compute(Type::U32, "mov", [Operand::Special("%laneid".into())])
    }

    /// The offset of the last line of [`Amount::Lines`].
    pub(super) fn last_line(&mut self, stride: &Operand, bits: u64) -> Operand {
        let stride = self.code.as_wide(stride);
        if bits.is_multiple_of(8) {
            return self.code.compute(Type::U64, "mul.lo", [stride, Operand::int(bits as i64 / 8)]);
        }
        let bits = self.code.compute(Type::U64, "mul.lo", [stride, Operand::int(bits as i64)]);
        self.code.compute(Type::U64, "shr", [bits, Operand::int(3)])
    }

    /// Replaces a call with one to `callee`. `arguments` makes its arguments from the original's, and the code that
    /// it emits goes before the `st.param`s, which nothing may part from their call.
    pub(super) fn redirect(
        &mut self,
        instruction: &Instruction,
        callee: &str,
        result: Option<Type>,
        arguments: impl FnOnce(&mut Self, &[Operand]) -> Vec<Operand>,
    ) {
        let Some(call) = instruction.as_call() else { return };
        let lines = &mut self.code.lines;
        let stores =
            lines.split_off(lines.iter().rposition(|line| line.role != Role::Argument).map_or(0, |last| last + 1));
        let arguments = arguments(self, call.arguments);
        let results = match result {
            Some(ty) if call.results.is_empty() => vec![Operand::Register(self.code.scratch(ty))],
            _ => call.results.to_vec(),
        };
        self.code.lines.extend(stores);
        self.code.call(instruction.guard, results, callee, arguments);
    }

    pub(super) fn extended_call(
        &mut self,
        call: &Instruction,
        callee: &str,
        call_path: CallPath,
        suppressed: u64,
        base_pointers: &[(BasePointer, Jump)],
        (takes_chain, index_terms): (bool, Option<&Jump>),
    ) {
        self.redirect(call, callee, None, |emitter, own| {
            let call_path = match call_path {
                CallPath::Longer(by) => {
                    let own = emitter.call_path();
                    emitter.code.plus(Type::U64, own, by as i64)
                }
                CallPath::Same => emitter.call_path(),
                CallPath::Lost => Operand::int(0),
            };
            let mut arguments = vec![call_path, emitter.launch(suppressed)];
            arguments.extend(takes_chain.then(|| emitter.chain()));
            arguments.extend(index_terms.map(|jump| emitter.term_list(jump, None)));
            for base_pointer in base_pointers {
                arguments.extend(emitter.handed_down(base_pointer));
            }
            arguments.extend_from_slice(own);
            arguments
        });
    }

    fn handed_down(&mut self, (base_pointer, jump): &(BasePointer, Jump)) -> [Operand; 2] {
        let [base, origin] = self.base_pointer(*base_pointer, None);
        [base, self.with_jump(origin, jump)]
    }

    /// Sends a call to `malloc` or `free` through the runtime, with its site.
    pub(super) fn heap_call(&mut self, call: &Instruction, function: &HeapFunction, access: Access, suppressed: u64) {
        let callee = self.code.need(function.checked);
        self.redirect(call, callee, function.allocates.then_some(Type::U64), |emitter, own| {
            [own, &[word(access), emitter.call_path(), emitter.launch(suppressed)]].concat()
        });
    }

    /// Gives a call to one of LLVM's functions its site.
    pub(super) fn entry_point_call(
        &mut self,
        call: &Instruction,
        entry_point: AsanEntryPoint,
        access: Access,
        base_pointer: &(BasePointer, Jump),
        suppressed: u64,
    ) {
        let (callee, result) = match entry_point {
            AsanEntryPoint::Access { .. } | AsanEntryPoint::Asked(_) => (runtime::CHECK, Some(Type::U32)),
            AsanEntryPoint::Move => (runtime::MOVE, Some(Type::U64)),
            AsanEntryPoint::Fill => (runtime::FILL, Some(Type::U64)),
            AsanEntryPoint::Panic => (runtime::PANIC, None),
            AsanEntryPoint::Print => (runtime::PRINT, Some(Type::U32)),
        };
        self.code.need(callee);
        self.redirect(call, callee, result, |emitter, own| {
            let mut arguments = own.to_vec();
            if let AsanEntryPoint::Access { size: Some(size), .. } = entry_point {
                arguments.push(Operand::int(size as i64));
            }
            arguments.push(word(access));
            if callee == runtime::CHECK {
                arguments.extend(emitter.handed_down(base_pointer));
            }
            arguments.extend([emitter.call_path(), emitter.launch(suppressed)]);
            arguments
        });
    }
}

fn word(access: Access) -> Operand {
    Operand::int(access.0 as i64)
}
