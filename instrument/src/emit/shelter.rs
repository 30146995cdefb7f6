//! Keeps the cold code's values in local memory, so that its calls cost the hot code no registers.
//!
//! The calling convention keeps only about every other register across a call. A kernel with many live values is
//! therefore given up to twice as many registers for a call that never runs. So each way into a cold run first stores
//! what is live, the run works on those copies, and its end loads what is still needed.

use std::ops::Range;

use ptxsan_ptx::{Label, Operand, Reg, StateSpace, Statement, Type, Variable};
use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use super::code::{Code, aligned_bytes, at, symbol, when};
use crate::analysis::access::for_each_written;
use crate::analysis::cfg::Cfg;
use crate::analysis::liveness::{for_each_read, live_in, needs_a_register, words};

const SHELTER: &str = "__ptxsan_shelter";
/// This many live 32-bit values fit beside a call in the 32 registers that cost no occupancy, with those that the
/// assembler adds.
const FEW_WORDS: u64 = 9;
/// With more than a thread can have, the assembler keeps them in memory anyway.
const MOST_WORDS: u64 = 255;

/// The cold copy of a run.
pub(super) struct ColdRun {
    /// In the cold code. The last is the branch to `join`.
    pub statements: Range<usize>,
    pub entries: Vec<Label>,
    pub join: Label,
}

/// Rewrites the cold `runs` of a finished body, whose cold code starts at statement `cold`.
pub(super) fn shelter(code: &mut Code, cold: usize, runs: &[ColdRun]) {
    if runs.is_empty() {
        return;
    }
    let (cfg, is_movable) = (Cfg::new(&code.body), needs_a_register(&code.body));
    let mut block_of = vec![0; code.body.labels.len()];
    for (id, block) in cfg.blocks.iter().enumerate() {
        if let Some(Statement::Label(label)) = code.body.statements[block.statements.clone()].first() {
            block_of[label.0 as usize] = id;
        }
    }
    let mut is_asked = vec![false; cfg.blocks.len()];
    for label in runs.iter().flat_map(|run| run.entries.iter().chain([&run.join])) {
        is_asked[block_of[label.0 as usize]] = true;
    }
    let Some(live) = live_in(&code.body, &cfg, &is_asked, &is_movable) else { return };
    let live = |label: Label| live[block_of[label.0 as usize]].as_slice();

    let mut old = code.body.statements.split_off(cold).into_iter();
    let (mut next, mut size) = (0, 0);
    for run in runs {
        let total = |label: &Label| live(*label).iter().map(|&reg| words(&code.body, reg)).sum::<u64>();
        let most = run.entries.iter().chain([&run.join]).map(total).max().unwrap_or(0);
        if (FEW_WORDS + 1..=MOST_WORDS).contains(&most) {
            code.body.statements.extend(old.by_ref().take(run.statements.start - next));
            next = run.statements.end;
            let mut slots = Slots::default();
            slots.rewrite(code, run, old.by_ref().take(run.statements.len()).collect(), live);
            size = size.max(slots.size);
        }
    }
    code.body.statements.extend(old);
    if size > 0 {
        let variable = Variable { space: StateSpace::Local, ..aligned_bytes(SHELTER.into(), size) };
        code.body.statements.insert(0, Statement::Variable(Box::new(variable)));
    }
}

/// Where one run keeps its values.
#[derive(Default)]
struct Slots {
    offsets: FxHashMap<Reg, u64>,
    size: u64,
}

impl Slots {
    fn rewrite<'a>(
        &mut self,
        code: &mut Code,
        run: &ColdRun,
        mut old: Vec<Statement>,
        live: impl Fn(Label) -> &'a [Reg],
    ) {
        self.size = Type::U64.size();
        for &reg in run.entries.iter().chain([&run.join]).flat_map(|&label| live(label)) {
            let size = code.body.register(reg).ty.size();
            self.offsets.entry(reg).or_insert_with(|| {
                self.size = self.size.next_multiple_of(size) + size;
                self.size - size
            });
        }

        // What is live on every way in is stored by code that they share.
        let everywhere = |reg: &Reg| run.entries.iter().all(|&entry| live(entry).binary_search(reg).is_ok());
        let common: Vec<Reg> = live(run.entries[0]).iter().copied().filter(everywhere).collect();
        let (shared, way) = (code.label(), code.register(Type::U32));
        let inner: FxHashMap<Label, Label> = run.entries.iter().map(|&entry| (entry, code.label())).collect();
        for (number, &entry) in (0..).zip(&run.entries) {
            code.push(Statement::Label(entry));
            live(entry).iter().filter(|reg| common.binary_search(reg).is_err()).for_each(|&reg| self.store(code, reg));
            code.assign(way, "mov", [Operand::int(number)]);
            code.branch(None, shared);
        }
        code.push(Statement::Label(shared));
        // Unless its address gets away, the assembler turns the variable back into registers.
        let address = code.register(Type::U64);
        let address = code.assign(address, "cvta.local", [symbol(SHELTER)]);
        code.guarded(None, "st.volatile.u64", [Operand::Address(Box::new(address.clone()), 0), address]);
        common.iter().for_each(|&reg| self.store(code, reg));
        let is_meant = code.register(Type::Pred);
        for (number, entry) in (0..).zip(&run.entries).skip(1) {
            code.guarded(
                None,
                "setp.eq.u32",
                [Operand::Register(is_meant), Operand::Register(way), Operand::int(number)],
            );
            code.branch(when(is_meant, true), inner[entry]);
        }

        let (back, mut pragmas) = (old.pop(), Vec::new());
        for statement in old {
            match &statement {
                Statement::Label(label) => code.push(Statement::Label(*inner.get(label).unwrap_or(label))),
                Statement::Pragma(_) => pragmas.push(statement),
                Statement::Instruction(instruction) => {
                    for_each_read(instruction, |reg| self.load(code, reg));
                    let mut written = Vec::new();
                    for_each_written(instruction, |reg| written.push(reg));
                    code.body.statements.extend(pragmas.drain(..).chain([statement]));
                    written.into_iter().for_each(|reg| self.store(code, reg));
                }
                _ => code.push(statement),
            }
        }
        live(run.join).iter().for_each(|&reg| self.load(code, reg));
        code.body.statements.extend(back);
    }

    fn transfer(&self, code: &mut Code, reg: Reg, opcode: &str) {
        let Some(&offset) = self.offsets.get(&reg) else { return };
        let mut operands = [Operand::Register(reg), at(SHELTER, offset)];
        operands.rotate_left((opcode == "st").into());
        code.guarded(None, format_smolstr!("{opcode}.local.b{}", 8 * code.body.register(reg).ty.size()), operands);
    }

    fn store(&self, code: &mut Code, reg: Reg) {
        self.transfer(code, reg, "st");
    }

    fn load(&self, code: &mut Code, reg: Reg) {
        self.transfer(code, reg, "ld");
    }
}
