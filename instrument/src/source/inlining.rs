//! Which inlined call a statement belongs to, when all there is to go by is DWARF.
//!
//! LLVM writes no range lists for PTX, so a scope is given only from its first instruction to its last, and scheduling
//! and unrolling put other code in between. Of the scopes that span a statement, the one that is known to have code
//! nearest to the statement's own line wins. Ties, as between the copies of an unrolled loop, are taken in turn.

use ptxsan_ptx::{Body, Position};
use rustc_hash::FxHashMap;

use super::dwarf::Scope;

pub(super) struct Scopes<'a> {
    scopes: &'a [Scope],
    /// For each scope, and last for the function itself, positions that are its own.
    own: Vec<Vec<Position>>,
    /// The statements at which a position starts to hold.
    starts: Vec<usize>,
    /// For each scope, the positions (as counts of `starts`) of its first and last instruction.
    ends: Vec<[usize; 2]>,
    /// The scopes that start after the statement last asked for, the latest first; and those that span it.
    waiting: Vec<usize>,
    spanning: Vec<usize>,
    /// The statement that a scope last got a position for.
    last_chosen: FxHashMap<(usize, Position), usize>,
}

impl<'a> Scopes<'a> {
    /// `positions` gives the position that holds from each statement on.
    pub fn new(scopes: &'a [Scope], body: &Body, positions: &[(usize, Position)]) -> Self {
        let starts: Vec<usize> = positions.iter().map(|&(start, _)| start).collect();
        let is_instruction =
            |index: &usize| body.statements.get(*index).is_some_and(|found| found.instruction().is_some());
        let run = |statement: Option<usize>| {
            statement.map_or(0, |statement| starts.partition_point(|&start| start <= statement))
        };
        let ends = |scope: &Scope| {
            let statements = scope.statements.start..scope.statements.end.min(body.statements.len());
            [run(statements.clone().find(is_instruction)), run(statements.rev().find(is_instruction))]
        };
        let ends: Vec<[usize; 2]> = scopes.iter().map(ends).collect();

        let mut own = vec![Vec::new(); scopes.len() + 1];
        own[scopes.len()].extend(positions.first().map(|&(_, position)| position));
        // Children come after their parents, so the deepest scope that starts or ends with a position gets it.
        let mut owners = FxHashMap::default();
        for (index, scope) in scopes.iter().enumerate() {
            own[scope.parent.unwrap_or(scopes.len())].push(scope.call);
            owners.extend(ends[index].map(|run| (run, index)));
        }
        for (run, owner) in owners.into_iter().filter(|&(run, _)| run != 0) {
            own[owner].push(positions[run - 1].1);
        }

        let mut waiting: Vec<usize> = (0..scopes.len()).collect();
        waiting.sort_by_key(|&index| std::cmp::Reverse(scopes[index].statements.start));
        Self { scopes, own, starts, ends, waiting, spanning: Vec::new(), last_chosen: FxHashMap::default() }
    }

    /// The functions and positions of `statement`, which is at `position`, innermost first.
    pub fn chain(&mut self, statement: usize, position: Position, function: &'a str) -> Vec<(&'a str, Position)> {
        while let Some(next) = self.waiting.pop_if(|next| self.scopes[*next].statements.start <= statement) {
            self.spanning.push(next);
        }
        self.spanning.retain(|&index| self.scopes[index].statements.end > statement);

        let run = self.starts.partition_point(|&start| start <= statement);
        let distance = |index: usize| {
            let same_file = self.own[index].iter().filter(|own| own.file == position.file);
            same_file.map(|own| (own.line.abs_diff(position.line), own.column.abs_diff(position.column))).min()
        };
        let rank = |&index: &usize| {
            let is_certain = self.ends.get(index).is_some_and(|ends| ends.contains(&run));
            let last_chosen = self.last_chosen.get(&(index, position));
            (
                distance(index).unwrap_or((u32::MAX, 0)),
                !is_certain,
                last_chosen,
                std::cmp::Reverse(index % self.scopes.len().max(1)),
            )
        };
        let chosen = self.spanning.iter().copied().chain([self.scopes.len()]).min_by_key(rank).unwrap_or(0);
        self.last_chosen.insert((chosen, position), statement);

        let (mut chain, mut position) = (Vec::new(), position);
        for scope in std::iter::successors(self.scopes.get(chosen), |scope| self.scopes.get(scope.parent?)) {
            chain.push((scope.name.as_str(), std::mem::replace(&mut position, scope.call)));
        }
        chain.push((function, position));
        chain
    }
}
