//! What stands in for an instruction that recover mode skips, so that nothing is corrupted and no one waits for ever.
//!
//! A load gives 0. A warp skips an `.aligned` instruction together. A copy that is not made still reports its bytes to its
//! barrier. Where even that cannot be done, as when the barrier's own address is bad, the cluster is marked as
//! *stalled*, and from then on its waits on barrier objects return at once.

use ptxsan_ptx::op::Space;
use ptxsan_ptx::{Guard, Instruction, Op, Operand, Reg, Statement, Type};
use smol_str::format_smolstr;

use super::Emitter;
use super::builder::{symbol, when};
use crate::analysis::access::{MemoryAccess, overwrites};
use crate::analysis::mbarriers::{Signal, is_barrier_wait, signal};
use crate::runtime::{STALLED, STALLED_SLOTS};

pub(super) const WHOLE_WARP: i64 = -1;

impl Emitter<'_> {
    /// Writes the instruction so that it runs only if all its accesses pass: each has a predicate that says so.
    pub(super) fn skip_if_bad(&mut self, statement: usize, instruction: &Instruction, passes: &[(&MemoryAccess, Reg)]) {
        let mut runs = passes[0].1;
        for &(_, other) in &passes[1..] {
            runs = self.both(runs, Operand::Register(other));
        }
        if instruction.op().is_aligned() {
            self.code.assign(runs, "vote.sync.all", [Operand::Register(runs), Operand::int(WHOLE_WARP)]);
        }
        // Two guarded writes look to ptxas as if the old value could survive, and keep its register busy. So the
        // stand-in comes first and unguarded, unless the access still needs that register.
        let reads_its_result = overwrites(instruction, &instruction.operands[1..]);
        if !reads_its_result {
            self.stand_in_results(instruction, None);
        }
        self.original(statement, when(runs, true));
        if reads_its_result {
            self.stand_in_results(instruction, when(runs, false));
        }

        let passing = |position| passes.iter().find(|(access, _)| access.position == position).map(|&(_, reg)| reg);
        // Whether the instruction is skipped, though its address at this position is good.
        let skipped_beside = |emitter: &mut Self, position| match passing(position) {
            Some(good) => when(emitter.both(good, Operand::Not(runs)), true),
            None => when(runs, false),
        };
        match (signal(instruction), passes.last()) {
            (Signal::Bytes { barrier, space, count }, _) => {
                let space = match space {
                    Space::Shared => ".shared::cta",
                    Space::Cluster => ".shared::cluster",
                    _ => "",
                };
                let address = instruction.addresses().nth(barrier);
                let count = count.unwrap_or_else(|| self.box_size(Type::U32));
                let operands: Vec<Operand> = address.cloned().into_iter().chain([count]).collect();
                let guard = skipped_beside(self, barrier);
                self.code.guarded(guard, format_smolstr!("mbarrier.complete_tx.relaxed.cluster{space}.b64"), operands);
                // Without its tensor map, which has the next position, a copy has no count of bytes.
                [barrier, barrier + 1].into_iter().filter_map(passing).for_each(|good| self.stall_unless(good));
            }
            (Signal::Other, _) => self.stall_unless(runs),
            (Signal::None, Some((from, _))) if matches!(instruction.op(), Op::AsyncCopy(_)) && from.position == 1 => {
                let words = from.width as usize / 4;
                let zero = self.code.compute(Type::U32, "mov", [Operand::int(0)]);
                let (mnemonic, zeros) = match words {
                    1 => ("st.shared.u32".into(), zero),
                    _ => (format_smolstr!("st.shared.v{words}.u32"), Operand::Vector(vec![zero; words])),
                };
                let guard = skipped_beside(self, 0);
                self.code.guarded(guard, mnemonic, [instruction.operands[0].clone(), zeros]);
            }
            (Signal::None, _) => {}
        }
    }

    fn both(&mut self, first: Reg, second: Operand) -> Reg {
        let both = self.code.scratch(Type::Pred);
        self.code.assign(both, "and", [Operand::Register(first), second]);
        both
    }

    /// Zeroes what the instruction writes. A wait on a barrier is over.
    fn stand_in_results(&mut self, instruction: &Instruction, guard: Option<Guard>) {
        let mut written: Vec<Reg> = Vec::new();
        instruction.for_each_written(|reg| written.push(reg));
        for reg in written {
            let register = self.code.names.register(reg);
            let parts: Vec<Operand> = match &instruction.operands[0] {
                Operand::Register(_) if register.vector > 1 => ["x", "y", "z", "w"]
                    .iter()
                    .take(register.vector as usize)
                    .map(|&part| Operand::Part(reg, part.into()))
                    .collect(),
                part @ Operand::Part(..) => vec![part.clone()],
                _ => vec![Operand::Register(reg)],
            };
            let (mnemonic, value) = match register.ty.size() {
                _ if register.ty == Type::Pred => {
                    ("mov.pred".into(), Operand::int(is_barrier_wait(instruction).into()))
                }
                1 => ("cvt.u8.u32".into(), Operand::int(0)),
                16 => (
                    "mov.b128".into(),
                    Operand::Vector(vec![self.code.compute(Type::B64, "mov", [Operand::int(0)]); 2]),
                ),
                bytes => (format_smolstr!("mov.b{}", 8 * bytes), Operand::int(0)),
            };
            for part in parts {
                self.code.guarded(guard, &mnemonic, [part, value.clone()]);
            }
        }
    }

    /// Writes `then` for the threads in which `predicate` is false, with their cluster's slot and key.
    fn with_stall_slot(&mut self, predicate: Reg, then: impl FnOnce(&mut Self, Operand, Operand)) {
        let done = self.code.label();
        self.code.branch(when(predicate, true), done);
        let unit = if self.plan.has_clusters { "clusterid" } else { "ctaid" };
        let mut special = |name| self.code.compute(Type::U32, "mov", [Operand::Special(name)]);
        let [x, y, z] = ["x", "y", "z"].map(|axis| special(format_smolstr!("%{unit}.{axis}")));
        let [columns, rows] = ["x", "y"].map(|axis| special(format_smolstr!("%n{unit}.{axis}")));
        let row = self.code.compute(Type::U32, "mad.lo", [z, rows, y]);
        let id = self.code.compute(Type::U32, "mad.lo", [row, columns, x]);
        let id = self.code.widen(id, 4);
        let launch = self.code.compute(Type::U64, "mov", [Operand::Special("%gridid".into())]);
        let key = self.code.compute(Type::U64, "mad.lo", [launch, Operand::int(1 << 32), id.clone()]);
        // No key may be the 0 that slots start with.
        let key = self.code.compute(Type::B64, "not", [key]);
        let index = self.code.compute(Type::B64, "and", [id, Operand::int(STALLED_SLOTS as i64 - 1)]);
        let slots = symbol(self.code.need(STALLED));
        let slots = self.code.compute(Type::U64, "mov", [slots]);
        let slot = self.code.compute(Type::U64, "mad.lo", [index, Operand::int(8), slots]);
        then(self, Operand::Address(Box::new(slot), 0), key);
        self.code.push(Statement::Label(done));
    }

    fn stall_unless(&mut self, has_run: Reg) {
        self.with_stall_slot(has_run, |emitter, slot, key| {
            emitter.code.guarded(None, "st.volatile.global.u64", [slot, key])
        });
    }

    /// Follows a wait on a barrier, and ends it if the cluster has stalled.
    pub(super) fn give_up_if_stalled(&mut self, wait: &Instruction) {
        let mut is_over = None;
        wait.for_each_written(|reg| is_over = is_over.or(Some(reg)));
        let Some(is_over) = is_over else { return };
        self.with_stall_slot(is_over, |emitter, slot, key| {
            let last = emitter.code.compute(Type::U64, "ld.volatile.global", [slot]);
            emitter.code.guarded(None, "setp.eq.u64", [Operand::Register(is_over), last, key]);
        });
    }
}
