//! The call path: an access behind the runtime's check, and the calls that hand a report's context down.

use ptxsan_abi::check::Access;
use ptxsan_ptx::{Guard, Instruction, Operand, Reg, Statement, Type};
use smol_str::format_smolstr;

use super::Emitter;
use super::code::{symbol, when};
use crate::analysis::access::{for_each_written, is_param, overwrites};
use crate::call_graph::Trail;
use crate::heap::HeapFunction;
use crate::plan::{Check, Lineage};
use crate::runtime::{self, Face};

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

    /// The check of `instruction`, then the instruction; in recover mode a bad one is skipped, and yields 0.
    pub(super) fn exactly_checked(&mut self, statement: usize, instruction: &Instruction, check: &Check) {
        let skip = instruction.guard.map(|guard| {
            let skip = self.code.label();
            self.code.branch(Some(Guard { negated: !guard.negated, ..guard }), skip);
            skip
        });
        let access = &check.access;
        let base = self.wide_base(statement, access);
        let mut address = self.code.plus(Type::U64, base, access.offset.wrapping_add(access.used.start as i64));
        if let (Lineage::Inherited(_), Some(space)) = (check.lineage, access.space) {
            address = self.make_generic(address, space);
        }
        let size = Operand::int((access.used.end - access.used.start) as i64);
        let [base, origin] = self.lineage(check.lineage, access.space);
        let arguments =
            vec![address, size, word(check.word), base, origin, self.trail(), self.launch(check.suppressed)];
        let verdict = Operand::Register(self.code.scratch(Type::U32));
        self.keeping_carry(|emitter| emitter.code.call(None, vec![verdict.clone()], symbol(runtime::CHECK), arguments));

        if check.word.recovers() {
            let may_run = self.code.scratch(Type::Pred);
            self.code.guarded(None, "setp.ne.u32", [Operand::Register(may_run), verdict, Operand::int(0)]);
            // Two guarded writes look to ptxas as if the old value could survive, and keep its register busy. So the
            // zero comes first and unguarded, unless the access still needs that register.
            let reads_its_result = overwrites(instruction, &instruction.operands[1..]);
            if !reads_its_result {
                self.zero_results(instruction, None);
            }
            self.original(statement, Instruction { guard: when(may_run, true), ..instruction.clone() });
            if reads_its_result {
                self.zero_results(instruction, when(may_run, false));
            }
        } else {
            self.original(statement, Instruction { guard: None, ..instruction.clone() });
        }
        self.code.body.statements.extend(skip.map(Statement::Label));
    }

    fn zero_results(&mut self, instruction: &Instruction, guard: Option<Guard>) {
        let mut written: Vec<Reg> = Vec::new();
        for_each_written(instruction, |reg| written.push(reg));
        for reg in written {
            let register = self.code.body.register(reg);
            let parts: Vec<Operand> = match &instruction.operands[0] {
                Operand::Register(_) if register.vector > 1 => ["x", "y", "z", "w"]
                    .iter()
                    .take(register.vector as usize)
                    .map(|&part| Operand::Part(reg, part.into()))
                    .collect(),
                part @ Operand::Part(..) => vec![part.clone()],
                _ => vec![Operand::Register(reg)],
            };
            let (mnemonic, zero) = match register.ty.size() {
                1 => ("cvt.u8.u32".into(), Operand::int(0)),
                16 => (
                    "mov.b128".into(),
                    Operand::Vector(vec![self.code.compute(Type::B64, "mov", [Operand::int(0)]); 2]),
                ),
                bytes => (format_smolstr!("mov.b{}", 8 * bytes), Operand::int(0)),
            };
            for part in parts {
                self.code.guarded(guard, mnemonic.clone(), [part, zero.clone()]);
            }
        }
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
        let is_store = |statement: &Statement| statement.instruction().is_some_and(|found| is_param(found, "st"));
        let statements = &mut self.code.body.statements;
        let stores =
            statements.split_off(statements.iter().rposition(|found| !is_store(found)).map_or(0, |last| last + 1));
        let arguments = arguments(self, call.arguments);
        let results = match result {
            Some(ty) if call.results.is_empty() => vec![Operand::Register(self.code.scratch(ty))],
            _ => call.results.to_vec(),
        };
        self.code.body.statements.extend(stores);
        self.code.call(instruction.guard, results, symbol(callee), arguments);
    }

    pub(super) fn extended_call(
        &mut self,
        call: &Instruction,
        callee: &str,
        trail: Trail,
        suppressed: u64,
        lineages: &[Lineage],
    ) {
        self.redirect(call, callee, None, |emitter, own| {
            let trail = match trail {
                Trail::Longer(by) => {
                    let own = emitter.trail();
                    emitter.code.plus(Type::U64, own, by as i64)
                }
                Trail::Same => emitter.trail(),
                Trail::Lost => Operand::int(0),
            };
            let mut arguments = vec![trail, emitter.launch(suppressed)];
            for &lineage in lineages {
                arguments.extend(emitter.lineage(lineage, None));
            }
            arguments.extend_from_slice(own);
            arguments
        });
    }

    /// Sends a call to `malloc` or `free` through the runtime, with its site.
    pub(super) fn heap_call(&mut self, call: &Instruction, function: &HeapFunction, access: Access, suppressed: u64) {
        self.redirect(call, function.checked, function.allocates.then_some(Type::U64), |emitter, own| {
            [own, &[word(access), emitter.trail(), emitter.launch(suppressed)]].concat()
        });
    }

    /// Gives a call to one of LLVM's functions its site.
    pub(super) fn face_call(
        &mut self,
        call: &Instruction,
        face: Face,
        access: Access,
        lineage: Lineage,
        suppressed: u64,
    ) {
        let (callee, result) = match face {
            Face::Access { .. } | Face::Asked(_) => (runtime::CHECK, Some(Type::U32)),
            Face::Move => (runtime::MOVE, Some(Type::U64)),
            Face::Fill => (runtime::FILL, Some(Type::U64)),
            Face::Panic => (runtime::PANIC, None),
        };
        self.redirect(call, callee, result, |emitter, own| {
            let mut arguments = own.to_vec();
            if let Face::Access { size: Some(size), .. } = face {
                arguments.push(Operand::int(size as i64));
            }
            arguments.push(word(access));
            if callee == runtime::CHECK {
                arguments.extend(emitter.lineage(lineage, None));
            }
            arguments.extend([emitter.trail(), emitter.launch(suppressed)]);
            arguments
        });
    }
}

fn word(access: Access) -> Operand {
    Operand::int(access.0 as i64)
}
