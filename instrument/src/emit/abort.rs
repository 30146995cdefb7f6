//! The way out of a function, for a thread that has failed a *conclusive* compare.
//!
//! A variable's bounds are exact, as are a parameter's in a [specialized](crate::specialization) entry, and in abort mode no
//! thread goes on from a fault. So this code never comes back: it keeps no value alive, and the hot code has no place
//! where threads must meet again.
//!
//! ```text
//!         compare all groups of a batch; @fails bra fault
//!         ...
//! fault:  compare the first access; @fails note it; @fails bra abort
//!         note the last access; bra abort
//! abort:  report what was noted
//! ```

use ptxsan_ptx::{Instruction, Label, Op, Operand, Reg, Statement, Type};
use rustc_hash::FxHashSet;

use super::builder::when;
use super::groups::Group;
use super::{Convention, Emitter};
use crate::analysis::induction::SimpleLoop;
use crate::analysis::provenance::Root;
use crate::plan::{BasePointer, Check, Limits};
use crate::runtime;

/// By these names the CPU device knows the threads that are to run before all others, and the address that they would
/// have used.
const FAULT: &str = "$san_fault";
const ADDRESS: &str = "%san_fault";
/// And by this one a wait that only one thread may come to.
pub(super) const ABORT: &str = "$san_abort";

/// The end of all those ways in one function.
#[derive(Clone, Copy)]
pub(super) struct Abort {
    label: Label,
    /// Named [`ADDRESS`].
    noted: Reg,
    /// The address, size, word, base and origin of the access.
    arguments: [Reg; 5],
}

impl Emitter<'_> {
    /// Whether the access is certain to end the kernel if it fails its compare.
    pub(super) fn is_conclusive(&self, check: &Check) -> bool {
        // Only the host launches a direct entry, and only of a module that it has attached.
        let is_attached = self.plan.is_always_attached || matches!(self.convention, Convention::Direct { .. });
        let is_certain = match (check.base_pointer, check.limits) {
            (BasePointer::Symbol { .. }, Some(Limits::Root(Root::Symbol(_)))) => check.is_compare_exact(),
            _ => self.is_specialized() && !self.plan.decisive_parameters(check).is_empty(),
        };
        is_attached && self.plan.stops_at_faults && is_certain
    }

    fn is_specialized(&self) -> bool {
        matches!(self.convention, Convention::Direct { is_specialized: true, .. })
    }

    /// Makes the conclusive compares of a loop that would be the same in each iteration once, before it starts.
    pub(super) fn hoist_invariant_compares(&mut self, simple: &SimpleLoop) {
        let (mut groups, mut next) = (Vec::new(), simple.body.start);
        // A thread may not come back from a call.
        let may_end = |index: usize| {
            matches!(self.original.statements[index].instruction().map(Instruction::op), Some(Op::Call | Op::Trap))
        };
        while next < simple.body.end && simple.has_one_entry && !may_end(next) {
            let run = if self.is_compared(next) { self.run_from(next) } else { next..next + 1 };
            next = run.end;
            groups.extend(self.groups(run).into_iter().filter(|group| self.is_conclusive(group.leader)));
        }
        if groups.is_empty() {
            return;
        }
        let lines = &self.printed.lines[simple.body.clone()];
        let written: FxHashSet<Reg> =
            lines.iter().flat_map(|line| self.printed.text_buffer.written(line)).copied().collect();
        let invariant = Vec::from_iter(groups.iter().filter(|group| !group.inputs().any(|reg| written.contains(&reg))));
        self.is_outside_loops = true;
        self.conclude(&invariant, simple.body.start);
        self.is_outside_loops = false;
        self.compared_ahead = invariant.into_iter().map(Group::key).collect();
    }

    /// Writes the code that reports the first bad access of these groups, and gives its label.
    pub(super) fn report_first_of(&mut self, groups: &[&Group<'_>], before: usize) -> Label {
        let (label, abort) = (self.code.named_label(FAULT), self.abort());
        let members = Group::members_in_order(groups);
        let outside = (std::mem::replace(&mut self.is_outside_loops, true), std::mem::take(&mut self.is_carry_live));
        std::mem::swap(&mut self.code.lines, &mut self.faults);
        self.code.push(Statement::Label(label));
        self.wait_for_products(before);
        let mut location = None;
        for (left, &(group, member)) in (0..members.len()).rev().zip(&members) {
            let own = self.printed.locations[member.statement];
            if location.replace(own) != Some(own) {
                self.repeat_location(member.statement);
            }
            let fails = self.may_fail(&group.only(member));
            let check = group.by_leader(member);
            let address = self.exact_address(group.statement, &check);
            let [base, origin] = self.base_pointer_of(&check, &address);
            let [size, word] =
                [check.access.used.end - check.access.used.start, check.word.0].map(|it| Operand::int(it as i64));
            // ptxas drops this, since nothing reads it.
            self.code.assign(abort.noted, "selp", [address.clone(), Operand::int(0), Operand::Register(fails)]);
            for (to, value) in abort.arguments.into_iter().zip([address, size, word, base, origin]) {
                self.code.assign(to, "mov", [value]);
            }
            self.code.branch(when(fails, true).filter(|_| left > 0), abort.label);
            self.code.release_scratch();
        }
        std::mem::swap(&mut self.code.lines, &mut self.faults);
        (self.is_outside_loops, self.is_carry_live) = outside;
        label
    }

    fn abort(&mut self) -> Abort {
        *self.abort.get_or_insert_with(|| Abort {
            label: self.code.named_label(ABORT),
            noted: self.code.named_register(ADDRESS, Type::U64),
            arguments: [(); 5].map(|()| self.code.register(Type::U64)),
        })
    }

    /// Writes that end, if anything leads to it.
    pub(super) fn write_abort(&mut self) {
        let Some(Abort { label, arguments, .. }) = self.abort else { return };
        std::mem::swap(&mut self.code.lines, &mut self.faults);
        self.is_carry_live = false;
        self.code.push(Statement::Label(label));
        let arguments = arguments.map(Operand::Register);
        if self.slots.is_some() {
            self.abort_through_slot(arguments);
        } else {
            let context = [self.call_path(), self.launch(0)];
            let arguments = Vec::from_iter(arguments.into_iter().chain(context));
            // With no call at all, ptxas allots registers much as it does for the plain kernel. A whole module would have a
            // copy in each entry.
            if self.plan.specializes && self.subject.function.is_kernel && self.code.needs.is_empty() {
                self.inline(runtime::ABORT, &arguments, &[]);
            } else {
                self.call_runtime(runtime::ABORT, arguments);
            }
            self.code.guarded(None, "exit", []);
        }
        std::mem::swap(&mut self.code.lines, &mut self.faults);
    }
}
