//! The plain model. It knows of a run only which write each read of a flag has seen, and compares all pairs of accesses.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::program::{DATA, Kind, Lanes, Program, Space, Statement, THREADS, WARPS};

/// For each thread, how many statements of it happen before.
type Clock = [u8; THREADS];

fn join(clock: &mut Clock, other: &Clock) {
    clock.iter_mut().zip(other).for_each(|(own, other)| *own = *other.max(own));
}

#[derive(Clone)]
struct Thread {
    current: Clock,
    /// For the block's scope, and then the device's.
    fenced: [Clock; 2],
    seen: [Clock; 2],
}

/// What a write and its release sequence have released: to each block, and to the device.
#[derive(Clone)]
struct Released {
    to_block: [Clock; 2],
    to_device: Clock,
}

struct Access {
    statement: usize,
    thread: usize,
    space: Space,
    bytes: Range<usize>,
    kind: Kind,
    /// For a strong one, whether its scope is the device.
    is_wide: Option<bool>,
    clock: Clock,
}

pub struct Verdict {
    /// The pairs of statements, each with the space if both are stores.
    pub races: BTreeSet<([usize; 2], Option<Space>)>,
    /// Whether two threads have conflicting accesses that are ordered.
    pub has_ordered_conflict: bool,
}

fn block_of(thread: usize) -> usize {
    thread / 32 / WARPS
}

struct Model<'a> {
    program: &'a Program,
    values: &'a [u32],
    threads: Vec<Thread>,
    /// By statement.
    released: Vec<Option<Released>>,
    accesses: Vec<Access>,
}

impl Model<'_> {
    /// The sets of threads that take part in a statement, each apart from the others.
    fn parties(&self, statement: usize) -> Vec<Vec<usize>> {
        let whole = |warp| Lanes { warp, mask: !0 }.threads();
        match self.program.0[statement] {
            Statement::Data { by, .. } | Statement::Flag { by, .. } | Statement::Fence { by, .. } => {
                by.threads().map(|thread| vec![thread]).collect()
            }
            Statement::WarpBarrier(by) => vec![by.threads().collect()],
            Statement::BlockBarrier => Vec::from_iter(0..THREADS).chunks(32 * WARPS).map(Vec::from).collect(),
            Statement::Pair { warps, .. } => vec![warps.into_iter().flat_map(whole).collect()],
        }
    }

    fn joined(&self, threads: &[usize]) -> Thread {
        let mut all = self.threads[threads[0]].clone();
        for other in threads.iter().map(|&thread| &self.threads[thread]) {
            join(&mut all.current, &other.current);
            (0..2).for_each(|scope| join(&mut all.fenced[scope], &other.fenced[scope]));
            (0..2).for_each(|scope| join(&mut all.seen[scope], &other.seen[scope]));
        }
        all
    }

    /// Runs a statement for one thread. False if it reads a write that has not been run yet.
    fn step(&mut self, statement: usize, thread: usize) -> bool {
        let (own, block) = (&mut self.threads[thread], block_of(thread));
        own.current[thread] = statement as u8 + 1;
        let mut access = |space, bytes, kind, is_wide, clock| {
            self.accesses.push(Access { statement, thread, space, bytes, kind, is_wide, clock });
        };
        match self.program.0[statement] {
            Statement::Data { space, kind, size, start, stride, is_wide, .. } => {
                let start = start + thread % 32 * stride;
                access(space, start..start + size, kind, (kind == Kind::Reduce).then_some(is_wide), own.current);
            }
            Statement::Fence { is_wide, .. } => {
                (0..=usize::from(is_wide)).for_each(|scope| join(&mut own.current, &own.seen[scope]));
                (0..=usize::from(is_wide)).for_each(|scope| own.fenced[scope] = own.current);
            }
            Statement::Flag { space, index, writes, acquires, releases, is_wide, .. } => {
                let nothing = Released { to_block: [[0; THREADS]; 2], to_device: [0; THREADS] };
                let source = self.values[statement].checked_sub(1).map(|writer| self.released[writer as usize].clone());
                let Some(mut released) = source.unwrap_or(Some(nothing)) else { return false };
                let kind = if writes { Kind::Reduce } else { Kind::Load };
                access(space, DATA + 4 * index..DATA + 4 * index + 4, kind, Some(is_wide), own.current);
                let scopes = 0..=usize::from(is_wide && space == Space::Global);
                for (scope, clock) in scopes.clone().zip([&released.to_block[block], &released.to_device]) {
                    join(if acquires { &mut own.current } else { &mut own.seen[scope] }, clock);
                }
                for (scope, clock) in scopes.zip([&mut released.to_block[block], &mut released.to_device]) {
                    join(clock, if releases { &own.current } else { &own.fenced[scope] });
                }
                self.released[statement] = Some(released);
            }
            _ => unreachable!("a barrier is run for all its threads"),
        }
        true
    }

    /// Runs every thread as far as it can go, over and over.
    fn run(&mut self) {
        let all = (0..self.program.0.len()).flat_map(|it| self.parties(it).into_iter().map(move |party| (it, party)));
        // With each, what has been passed on by the warp that only arrives.
        let mut left: Vec<(usize, Vec<usize>, Option<Thread>)> = all.map(|(it, party)| (it, party, None)).collect();
        while !left.is_empty() {
            let (mut is_blocked, mut has_progressed) = ([false; THREADS], false);
            left.retain_mut(|(statement, party, arrived)| {
                if let Statement::Pair { first_waits: false, .. } = self.program.0[*statement]
                    && arrived.is_none()
                    && party[..32].iter().all(|&thread| !is_blocked[thread])
                {
                    (*arrived, has_progressed) = (Some(self.joined(&party.drain(..32).collect::<Vec<_>>())), true);
                }
                let is_done = party.iter().all(|&thread| !is_blocked[thread])
                    && match self.program.0[*statement] {
                        Statement::WarpBarrier(_) | Statement::BlockBarrier | Statement::Pair { .. } => {
                            let mut all = self.joined(party);
                            if let Some(arrived) = arrived.take() {
                                (self.threads[party[0]], self.threads[party[1]]) = (all, arrived);
                                all = self.joined(&party[..2]);
                            }
                            party.iter().for_each(|&thread| self.threads[thread] = all.clone());
                            true
                        }
                        _ => self.step(*statement, party[0]),
                    };
                party.iter().for_each(|&thread| is_blocked[thread] |= !is_done);
                has_progressed |= is_done;
                !is_done
            });
            assert!(has_progressed);
        }
    }
}

/// `values` are what each statement has read from its flag.
pub fn judge(program: &Program, values: &[u32]) -> Verdict {
    let thread = Thread { current: [0; THREADS], fenced: [[0; THREADS]; 2], seen: [[0; THREADS]; 2] };
    let (threads, released) = (vec![thread; THREADS], vec![None; program.0.len()]);
    let mut model = Model { program, values, threads, released, accesses: Vec::new() };
    model.run();

    let mut verdict = Verdict { races: BTreeSet::new(), has_ordered_conflict: false };
    for (index, a) in model.accesses.iter().enumerate() {
        for b in &model.accesses[..index] {
            let is_one_block = block_of(a.thread) == block_of(b.thread);
            let overlaps = a.space == b.space && a.bytes.start < b.bytes.end && b.bytes.start < a.bytes.end;
            let includes = |it: &Access| it.is_wide.is_some_and(|is_wide| is_wide || is_one_block);
            if !overlaps
                || a.thread == b.thread
                || a.space == Space::Shared && !is_one_block
                || a.kind == Kind::Load && b.kind == Kind::Load
                || includes(a) && includes(b)
            {
                continue;
            }
            let is_before = |a: &Access, b: &Access| usize::from(b.clock[a.thread]) > a.statement;
            if is_before(a, b) || is_before(b, a) {
                verdict.has_ordered_conflict = true;
            } else {
                let stores_to = (a.kind == Kind::Store && b.kind == Kind::Store).then_some(a.space);
                verdict.races.insert(([a.statement.min(b.statement), a.statement.max(b.statement)], stores_to));
            }
        }
    }
    verdict
}
