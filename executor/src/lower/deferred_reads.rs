//! The steps that tell an observer of a [speculative load](super::speculation), once it counts.

use ptxsan_ptx::{Body, Instruction};
use rustc_hash::FxHashMap;

use super::Lowering;
use super::frame::Frame;
use super::movement::rows_in;
use super::order::{Flow, Place};
use super::speculation::{Fate, speculative_loads};
use crate::memory::Address;
use crate::registers::{Predicate, Slot, Span};

/// What a frame keeps of one load.
#[derive(Clone, Copy)]
struct Deferred {
    load: Place,
    /// The lanes that have run it, and for which it has neither counted nor been discarded.
    pending: Predicate,
    /// Those for which it counts now.
    counting: Predicate,
    address: Span,
}

#[derive(Default)]
pub(super) struct DeferredReads {
    loads: FxHashMap<Place, Deferred>,
    fates: FxHashMap<Place, Vec<(Deferred, Fate)>>,
}

impl DeferredReads {
    /// Makes room for them in `frame`.
    pub fn new(body: &Body, flow: &Flow<'_>, frame: &mut Frame<'_>) -> Self {
        let mut all = Self::default();
        for load in speculative_loads(body, flow) {
            let [pending, counting] = [0, 1].map(|index| Predicate::register(frame.predicates + index));
            let address = Span { slot: Slot::frame(frame.rows), words: 2 };
            (frame.predicates, frame.rows) = (frame.predicates + 2, frame.rows + 2);
            let deferred =
                *all.loads.entry(load.place).or_insert(Deferred { load: load.place, pending, counting, address });
            load.fates.into_iter().for_each(|(place, fate)| all.fates.entry(place).or_default().push((deferred, fate)));
        }
        all
    }
}

impl Lowering<'_> {
    /// At a function's start, no load is pending.
    pub(super) fn clear_deferred_reads(&mut self) {
        let all = Vec::from_iter(self.deferred_reads.loads.values().map(|deferred| deferred.pending));
        all.into_iter().for_each(|pending| self.set_pending(pending, false));
    }

    fn set_pending(&mut self, pending: Predicate, is_set: bool) {
        self.step(move |context, lanes| {
            context.registers.set_predicate(pending, if is_set { lanes } else { 0 }, lanes);
            Ok(())
        });
    }

    /// Keeps the address of the current instruction in place of its event, if it is such a load.
    pub(super) fn defer_read(&mut self, at: Address) -> bool {
        let Some(&Deferred { pending, address, .. }) = self.deferred_reads.loads.get(&self.place) else { return false };
        self.copy(&rows_in(address), &rows_in(Span { slot: at.base, words: 1 + usize::from(at.wide) }));
        self.set_pending(pending, true);
        true
    }

    /// Lowers what becomes of pending loads before `it`, the current instruction.
    pub(super) fn settle_reads(&mut self, it: &Instruction) -> Option<()> {
        let (guard, line) = (self.guard, self.line);
        for (deferred, fate) in self.deferred_reads.fates.get(&self.place).cloned().unwrap_or_default() {
            let Deferred { load: (block, index), pending, counting, address } = deferred;
            self.guard = Predicate::TRUE;
            let conditions = match fate {
                Fate::Discarded => {
                    self.set_pending(pending, false);
                    continue;
                }
                Fate::CountsWhere { source, is } => [guard, self.predicate(&it.sources()[source])?.negated_if(!is)],
                Fate::CountsIfGuard { is } => [guard.negated_if(!is); 2],
                Fate::Counts => [Predicate::TRUE; 2],
            };
            self.step(move |context, lanes| {
                let registers = &mut context.registers;
                let now = conditions.into_iter().fold(registers.test(pending), |all, it| all & registers.test(it));
                registers.set_predicate(counting, now, lanes);
                registers.set_predicate(pending, 0, now & lanes);
                Ok(())
            });
            let load = self.flow.blocks[block][index];
            let effect = load.memory_effects(self.body)?.into_iter().next()?;
            let at = Address { base: address.slot, ..self.address(effect.address, effect.space)? };
            (self.guard, self.line) = (counting, load.line.0);
            self.tell_access(load, effect, at)?;
            self.line = line;
        }
        self.guard = guard;
        Some(())
    }
}
