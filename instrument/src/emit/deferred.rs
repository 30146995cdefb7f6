//! Exact checks that wait for the thread's exit, as [`ptxsan_abi::check::deferred`] lays down.
//!
//! ```text
//!         screen the access; @fine bra done
//!         keep it in its site's slot, unless a worse one is there
//!         in abort mode: @bad bra exit
//! done:   the access, unless it is bad
//!         ...
//! exit:   the exact check of each slot
//! ```

use std::mem::offset_of;

use ptxsan_abi::check::deferred::{Deferred, Severity};
use ptxsan_abi::check::{Space, TermList};
use ptxsan_ptx::{Label, Operand, Statement, Type};
use rustc_hash::FxHashMap;

use super::Emitter;
use super::builder::{at, symbol, when};
use super::exact::Examined;
use crate::analysis::wgmma;
use crate::plan::{BasePointer, Check};
use crate::runtime;

const SLOTS: &str = "$deferred";
/// By this name the CPU device knows a wait that only one thread may come to.
const ABORT: &str = "$san_abort";
/// Sites beyond this many share the slots.
const MAX_SLOTS: u64 = 8;

/// Where a function keeps its deferred checks.
pub(super) struct Slots {
    /// Each site's number among the function's.
    sites: FxHashMap<u32, u64>,
    /// The bytes that each slot has for its list of terms.
    term_bytes: u64,
    /// Where every thread ends.
    pub exit: Label,
    /// The same place, for a thread that is to abort.
    abort: Label,
    /// By statement, whether a `wgmma` may be in flight.
    in_flight: Vec<bool>,
}

impl Slots {
    fn count(&self) -> u64 {
        MAX_SLOTS.min(self.sites.len() as u64)
    }
}

fn field(slot: u64, offset: usize) -> u64 {
    slot * size_of::<Deferred>() as u64 + offset as u64
}

impl Emitter<'_> {
    /// Declares the slots of a function that must have no call.
    pub(super) fn declare_slots(&mut self) {
        let (mut sites, mut terms) = (FxHashMap::default(), 0);
        for check in self.plan.steps.iter().flat_map(|(_, step)| step.checks()).filter(|_| self.plan.is_call_free) {
            let next = sites.len() as u64;
            sites.entry(check.word.site()).or_insert(next);
            terms = terms.max(check.jump.terms.len());
        }
        if sites.is_empty() {
            return;
        }
        let term_bytes = (size_of::<TermList>() + 8 * terms) as u64;
        let slots = Slots {
            sites,
            term_bytes,
            exit: self.code.label(),
            abort: self.code.named_label(ABORT),
            in_flight: wgmma::in_flight(self.original, &self.subject.analysis.cfg),
        };
        self.in_prologue(|emitter| {
            let variable = emitter.code.local(SLOTS, field(slots.count(), 0));
            emitter.code.lines.push(variable);
            (0..slots.count()).for_each(|slot| {
                emitter.store_pair(field(slot, offset_of!(Deferred, state)), [Operand::int(0), Operand::int(0)]);
            });
        });
        self.slots = Some(slots);
    }

    fn store_pair(&mut self, offset: u64, pair: [Operand; 2]) {
        self.code.guarded(None, "st.local.v2.u64", [at(SLOTS, offset), Operand::Vector(pair.into())]);
    }

    /// Screens an access at a statement or at the exit, and gives a number that is 0 if it is to be skipped.
    pub(super) fn defer(&mut self, statement: Option<usize>, check: &Check, examined: Examined) -> Operand {
        let Some(Slots { sites, term_bytes, abort, in_flight, .. }) = &self.slots else { return Operand::int(1) };
        let (slot, term_bytes, abort) = (sites[&check.word.site()] % MAX_SLOTS, *term_bytes, *abort);
        let is_in_flight = statement.is_some_and(|statement| in_flight[statement]);
        let Examined { address, size, word, base, mut origin } = examined;
        if check.jump.is_free {
            origin = self.with_jump(origin, &check.jump);
        }
        let screen = match check.base_pointer {
            BasePointer::Symbol { .. } => runtime::SCREEN_SYMBOL,
            BasePointer::Unknown if check.word.space() == Space::Shared => runtime::SCREEN_SHARED,
            _ if check.word.is_global() && !self.plan.may_name_an_object(check.base_pointer) => runtime::SCREEN_GLOBAL,
            _ => runtime::SCREEN,
        };
        let severity = self.code.scratch(Type::U32);
        self.inline(screen, &[address.clone(), size.clone(), word.clone(), base.clone(), origin.clone()], &[severity]);
        // Only the exact check can tell whether a suppression covers the fault, and a suppressed access runs.
        if check.suppressed != 0 {
            self.code.assign(severity, "min", [Operand::Register(severity), Operand::int(Severity::Doubtful as i64)]);
        }
        let (severity, holds) = (Operand::Register(severity), self.code.scratch(Type::Pred));
        let test = |emitter: &mut Self, mnemonic: &str, left: &Operand, right: Operand| {
            emitter.code.guarded(None, mnemonic, [Operand::Register(holds), left.clone(), right]);
            when(holds, true)
        };
        let (count, done) = (self.code.label(), self.code.label());
        let is_fine = test(self, "setp.eq.u32", &severity, Operand::int(Severity::Fine as i64));
        self.code.branch(is_fine, done);

        let [state, site] = self.load_pair("ld.local.v2.u64", SLOTS, field(slot, offset_of!(Deferred, state)));
        let own = self.code.widen(severity.clone(), 4);
        let own = self.code.compute(Type::B64, "shl", [own, Operand::int(32)]);
        let is_taken = test(self, "setp.ge.u64", &state, own.clone());
        self.code.branch(is_taken, count);
        self.term_bytes = slot * term_bytes;
        let origin = if check.jump.is_free { origin } else { self.with_jump(origin, &check.jump) };
        self.store_pair(field(slot, offset_of!(Deferred, address)), [address, size]);
        self.store_pair(field(slot, offset_of!(Deferred, base)), [base, origin]);
        let launch = self.launch(check.suppressed);
        self.code.guarded(None, "st.local.u64", [at(SLOTS, field(slot, offset_of!(Deferred, launch))), launch]);
        self.code.guarded(None, "mov.u64", [state.clone(), own]);
        self.code.guarded(None, "mov.u64", [site.clone(), word.clone()]);

        self.code.push(Statement::Label(count));
        let is_own = test(self, "setp.eq.u64", &site, word);
        self.code.guarded(is_own, "add.u64", [state.clone(), state.clone(), Operand::int(1)]);
        self.store_pair(field(slot, offset_of!(Deferred, state)), [state, site]);
        let bad = Operand::int(Severity::Bad as i64);
        if !check.word.recovers() {
            let runs = test(self, "setp.ne.u32", &severity, bad);
            self.code.branch(runs, done);
            // Otherwise ptxas puts a wait here itself, and for that serializes every product.
            if is_in_flight {
                self.code.guarded(None, "wgmma.wait_group.sync.aligned", [Operand::int(0)]);
            }
            self.code.branch(None, abort);
            self.code.push(Statement::Label(done));
            return Operand::int(1);
        }
        self.code.push(Statement::Label(done));
        self.code.compute(Type::U32, "sub", [bad, severity])
    }

    /// Writes the end of a function that has slots.
    pub(super) fn check_deferred(&mut self) {
        let last = self.slots.is_some().then(|| self.code.label());
        let Some((slots, last)) = self.slots.as_mut().zip(last) else { return };
        let count = slots.count();
        self.code.push(Statement::Label(slots.exit));
        self.code.push(Statement::Label(std::mem::replace(&mut slots.abort, last)));
        self.examine_factors();
        self.code.push(Statement::Label(last));
        let start = self.code.compute(Type::U32, "mov", [symbol(SLOTS)]);
        self.inline(runtime::CHECK_DEFERRED, &[start, Operand::int(count as i64)], &[]);
        self.code.guarded(None, "ret", []);
    }
}
