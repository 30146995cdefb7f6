//! On the tuned path, a straight run of code with accesses in it is written twice:
//!
//! ```text
//!       compare group 1; @fails bra cold1        cold1:  exact check; access a
//!       access a; access b                               exact check; access b
//!       compare group 2; @fails bra cold2        cold2:  exact check; access c
//!       access c                                         bra join
//! join:
//! ```
//!
//! So one compare covers many accesses, and reports are those of a call per access. A run stops short of anything that
//! threads do together, such as a barrier, since all of them must meet at the same instruction. Matrix instructions are
//! the exception: in a run that has one, a warp votes on each compare and goes one way or the other as a whole.

use std::ops::Range;

use ptxsan_ptx::{Instruction, Label, Operand, Statement};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::builder::when;
use super::cold_spill::ColdRun;
use super::filter::Group;
use super::printed::Duplicability;
use super::recover::WHOLE_WARP;
use super::{Convention, Emitter};
use crate::analysis::access::Amount;
use crate::analysis::provenance::Root;
use crate::plan::{Check, Limits, MAX_COMPARED_OFFSET};

impl<'a> Emitter<'a> {
    pub(super) fn checks(&self, statement: usize) -> &'a [Check] {
        self.steps[statement].map_or(&[], |step| step.checks())
    }

    /// What the inline compare of a check goes by, if it has one.
    fn limits(&self, check: &Check) -> Option<Limits> {
        check.limits.filter(|limits| match (limits, self.convention) {
            (Limits::Root(Root::Parameter(_)), Convention::Direct { .. }) => true,
            (Limits::Root(root @ (Root::Parameter(_) | Root::Loaded(_))), _) => self.uses[root].is_worth_a_lookup,
            _ => true,
        })
    }

    /// Whether a statement has checks, and an inline compare for each.
    pub(super) fn is_compared(&self, statement: usize) -> bool {
        let checks = self.checks(statement);
        !checks.is_empty() && checks.iter().all(|check| self.limits(check).is_some()) && self.can_be_copied(statement)
    }

    fn can_be_copied(&self, statement: usize) -> bool {
        matches!(self.printed.duplicability[statement], Duplicability::PerThread | Duplicability::PerWarp)
    }

    fn is_matrix(&self, statement: usize) -> bool {
        self.printed.duplicability[statement] == Duplicability::PerWarp
    }

    /// From a statement with an inline compare to the last one before something that cannot be written twice.
    pub(super) fn run_from(&self, start: usize) -> Range<usize> {
        // Votes are worth their price only where a matrix instruction is checked.
        let fits = |&index: &usize| self.can_be_copied(index) && (self.is_matrix(start) || !self.is_matrix(index));
        let rest = (start + 1..self.original.statements.len()).take_while(fits);
        let is_foreign = |&index: &usize| self.is_matrix(start) && self.is_compared(index) && !self.is_matrix(index);
        let rest = rest.take_while(|index| !is_foreign(index));
        start..rest.filter(|&index| self.is_compared(index)).last().unwrap_or(start) + 1
    }

    pub(super) fn groups(&self, run: Range<usize>) -> Vec<Group<'a>> {
        let values = &self.subject.analysis.values;
        let mut groups: Vec<Group<'a>> = Vec::new();
        let mut by_key = FxHashMap::default();
        let compared = run.filter(|&statement| self.is_compared(statement));
        for (statement, check) in
            compared.flat_map(|statement| self.checks(statement).iter().map(move |check| (statement, check)))
        {
            let Some(limits) = check.limits else { continue };
            let (access, uses) = (&check.access, values.uses(statement));
            let guard = self.original.statements[statement].instruction().and_then(|found: &Instruction| found.guard);
            let linear = values.linear(uses.addresses[access.position]);
            let linear = linear
                .filter(|(_, offset)| offset.unsigned_abs() < MAX_COMPARED_OFFSET && access.amount == Amount::Fixed);
            let own_offset = linear.map_or(0, |(_, offset)| offset);
            // Where alignment must be tested, one test serves only accesses that need the same of the base.
            let alignment = (!check.is_aligned_with_root)
                .then(|| (access.width, (own_offset + access.offset) % access.width as i64));
            let kind = (access.space, access.is_in_cluster, access.lanes, check.base_pointer);
            let key = linear.map(|(base, _)| (base, limits, kind, guard, uses.guard, alignment));
            let new = (groups.len(), own_offset);
            let (index, leader_offset) = key.map_or(new, |key| *by_key.entry(key).or_insert(new));
            let start = own_offset - leader_offset + access.offset;
            let (first, end) = (start + access.used.start as i64, start + access.used.end as i64);
            if index == groups.len() {
                groups.push(Group {
                    statement,
                    leader: check,
                    limits,
                    guard,
                    first,
                    end,
                    root_alignment: 1,
                    members: SmallVec::new(),
                });
            }
            let group = &mut groups[index];
            group.members.push(statement);
            (group.first, group.end) = (group.first.min(first), group.end.max(end));
            group.root_alignment = group.root_alignment.max(check.root_alignment());
        }
        groups
    }

    /// Branches to `cold` unless the group passes; `together` with the rest of the warp.
    fn compare(&mut self, group: &Group<'_>, together: bool, cold: Label) {
        let fails = self.may_fail(group);
        if together {
            self.code.assign(fails, "vote.sync.any", [Operand::Register(fails), Operand::int(WHOLE_WARP)]);
        }
        self.code.branch(when(fails, true), cold);
        self.code.release_scratch();
    }

    /// Writes the `.loc` of a statement again, after those of the calls that it was inlined at. The CPU device's findings
    /// name the copy of an access that ran.
    pub(super) fn repeat_location(&mut self, statement: usize) {
        let (of, start) = (|index: usize| self.printed.locations[index].map(|it| it as usize), self.code.lines.len());
        self.code
            .lines
            .extend(std::iter::successors(of(statement), |&loc| of(loc)).map(|loc| self.printed.lines[loc].clone()));
        self.code.lines[start..].reverse();
    }

    pub(super) fn in_cold_code(&mut self, write: impl FnOnce(&mut Self)) {
        std::mem::swap(&mut self.code.lines, &mut self.cold);
        write(self);
        std::mem::swap(&mut self.code.lines, &mut self.cold);
    }

    /// Compares against recent bounds, and if that fails, looks up new ones and compares again.
    fn compare_twice(&mut self, group: &Group<'_>, together: bool, cold: Label) {
        let (stale, passed) = (self.code.label(), self.code.label());
        self.compare(group, together, stale);
        self.code.push(Statement::Label(passed));
        self.in_cold_code(|emitter| {
            emitter.code.push(Statement::Label(stale));
            emitter.is_carry_live = emitter.printed.carries[group.statement];
            emitter.refresh(group.limits, group.statement, group.leader);
            emitter.compare(group, together, cold);
            emitter.code.branch(None, passed);
        });
    }

    /// Writes a run with inline compares here, and with exact checks among the cold code.
    pub(super) fn twice(&mut self, run: Range<usize>) {
        let groups = self.groups(run.clone());
        let entries: Vec<Label> = groups.iter().map(|_| self.code.label()).collect();
        let (join, together) = (self.code.label(), self.is_matrix(run.start));

        let mut leaders = groups.iter().zip(&entries).peekable();
        for statement in run.clone() {
            while let Some((group, &cold)) = leaders.next_if(|(group, _)| group.statement == statement) {
                match group.limits {
                    Limits::Recent(_) => self.compare_twice(group, together, cold),
                    _ => self.compare(group, together, cold),
                }
            }
            self.statement(statement, !self.is_compared(statement));
        }
        self.code.push(Statement::Label(join));

        let start = self.cold.len();
        self.in_cold_code(|emitter| {
            let (mut leaders, mut location) = (groups.iter().zip(&entries).peekable(), None);
            for statement in run.filter(|&index| emitter.original.statements[index].instruction().is_some()) {
                while let Some((_, &cold)) = leaders.next_if(|(group, _)| group.statement == statement) {
                    emitter.code.push(Statement::Label(cold));
                }
                let touches_memory = emitter.original.statements[statement]
                    .instruction()
                    .is_some_and(|it| it.addresses().next().is_some());
                let own = emitter.printed.locations[statement];
                if touches_memory && location.replace(own) != Some(own) {
                    emitter.repeat_location(statement);
                }
                emitter.statement(statement, true);
            }
            emitter.code.branch(None, join);
        });
        self.cold_runs.push(ColdRun { lines: start..self.cold.len(), entries, join });
    }
}
