//! Runs a tree on the host, a thread at a time, as recover mode must: a bad access is skipped, and a bad load gives 0.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Index, IndexMut};

use super::tree::*;

/// A launch with more rounds of one loop than this is given up.
const MOST_ROUNDS: i64 = 200;

/// All that a launch is given.
#[derive(Clone, Debug)]
pub struct Launch {
    pub grid: [u32; 2],
    pub block: [u32; 2],
    pub numbers: [u32; Number::ALL.len()],
    pub table: [u32; TABLE as usize],
    /// The words of each object.
    pub lengths: Vec<u32>,
    /// An allocation for which no access is good.
    pub spoiled: Option<(usize, Spoil)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Spoil {
    Freed,
    Misaligned,
    Null,
}

impl Launch {
    pub fn new(grid: [u32; 2], block: [u32; 2], table: [u32; TABLE as usize]) -> Self {
        Self { grid, block, numbers: Default::default(), table, lengths: Vec::new(), spoiled: None }
    }

    /// The same, with these lengths for the objects that a launch can size.
    pub fn with_lengths(mut self, kernel: &Kernel, lengths: impl IntoIterator<Item = u32>) -> Self {
        self.lengths.clear();
        for (object, length) in kernel.objects.iter().zip(lengths) {
            self.lengths.push(if object.space.is_sized_by_launch() { length.max(1) } else { object.length });
            match object.space {
                Space::DynamicShared => self[Number::SharedWords] = length.max(1),
                Space::Heap => self[Number::HeapWords] = length.max(1),
                _ => {}
            }
        }
        self
    }

    pub fn threads(&self) -> usize {
        self.grid.iter().chain(&self.block).product::<u32>() as usize
    }
}

impl Index<Number> for Launch {
    type Output = u32;
    fn index(&self, number: Number) -> &u32 {
        &self.numbers[number as usize]
    }
}

impl IndexMut<Number> for Launch {
    fn index_mut(&mut self, number: Number) -> &mut u32 {
        &mut self.numbers[number as usize]
    }
}

/// One execution of an access.
struct Touch {
    line: u32,
    object: usize,
    route: Route,
    at: i64,
}

struct Thread<'a> {
    launch: &'a Launch,
    block: [u32; 2],
    thread: [u32; 2],
    counters: Vec<u32>,
    touches: Vec<Touch>,
}

impl Thread<'_> {
    fn value(&self, value: &Value) -> u32 {
        match value {
            Value::Constant(constant) => *constant,
            Value::Number(number) => self.launch[*number],
            Value::Special(Special::Thread(axis)) => self.thread[*axis],
            Value::Special(Special::Block(axis)) => self.block[*axis],
            Value::Special(Special::Threads(axis)) => self.launch.block[*axis],
            Value::Special(Special::Blocks(axis)) => self.launch.grid[*axis],
            Value::Counter(depth) => self.counters[*depth],
            Value::Entry(index) => self.launch.table[(self.value(index) % TABLE) as usize],
            Value::Binary(operator, operands) => {
                let (left, right) = (self.value(&operands[0]), self.value(&operands[1]));
                match operator {
                    Operator::Add => left.wrapping_add(right),
                    Operator::Subtract => left.wrapping_sub(right),
                    Operator::Multiply => left.wrapping_mul(right),
                    Operator::And => left & right,
                    Operator::Xor => left ^ right,
                    Operator::ShiftRight => left >> right,
                    Operator::Remainder => left % right,
                    Operator::Least => left.min(right),
                }
            }
        }
    }

    fn wide(&self, value: &Value, is_signed: bool) -> i64 {
        if is_signed { (self.value(value) as i32).into() } else { self.value(value).into() }
    }

    fn holds(&self, Condition { left, order, right, is_signed }: &Condition) -> bool {
        let (left, right) = (self.wide(left, *is_signed), self.wide(right, *is_signed));
        match order {
            Order::Less => left < right,
            Order::AtMost => left <= right,
            Order::Unequal => left != right,
            Order::AtLeast => left >= right,
            Order::Greater => left > right,
        }
    }

    /// `None` if a loop runs too long.
    fn run(&mut self, statements: &[Statement], round: i64) -> Option<ControlFlow<()>> {
        for statement in statements {
            match statement {
                Statement::Group(Group { object, route, index, is_signed, walk, accesses, .. }) => {
                    let object =
                        if let (Route::Chosen(other), 1) = (route, self.thread[0] % 2) { *other } else { *object };
                    let base = self.wide(index, *is_signed) + walk * round;
                    for Access { line, offset, guard } in accesses {
                        if guard.iter().all(|guard| self.holds(guard)) {
                            self.touches.push(Touch { line: *line, object, route: *route, at: base + offset });
                        }
                    }
                }
                Statement::If(condition, body) if self.holds(condition) && self.run(body, round)?.is_break() => {
                    return Some(ControlFlow::Break(()));
                }
                Statement::LeaveIf(condition) if self.holds(condition) => return Some(ControlFlow::Break(())),
                Statement::If(..) | Statement::LeaveIf(_) => {}
                Statement::Loop(Loop { first, runs_while, step, body }) => {
                    self.counters.push(self.value(first));
                    let (depth, mut round) = (self.counters.len() - 1, 0);
                    while self.holds(runs_while) && self.run(body, round)?.is_continue() {
                        self.counters[depth] = self.counters[depth].wrapping_add(self.value(step));
                        round = Some(round + 1).filter(|&next| next < MOST_ROUNDS)?;
                    }
                    self.counters.pop();
                }
            }
        }
        Some(ControlFlow::Continue(()))
    }
}

/// What each thread touches, in the order of the threads in the grid.
fn touches(kernel: &Kernel, launch: &Launch) -> Option<Vec<Vec<Touch>>> {
    const MOST: usize = 5000;
    let places = |[width, height]: [u32; 2]| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y]));
    let (mut all, mut count) = (Vec::new(), 0);
    for (block, thread) in places(launch.grid).flat_map(|block| places(launch.block).map(move |thread| (block, thread)))
    {
        let mut thread = Thread { launch, block, thread, counters: Vec::new(), touches: Vec::new() };
        let _ = thread.run(&kernel.body, 0)?;
        count = Some(count + thread.touches.len()).filter(|&count| count < MOST)?;
        all.push(thread.touches);
    }
    Some(all)
}

/// What a launch needs in order to be correct.
pub struct Reach {
    pub lengths: Vec<u32>,
    /// The accesses that run.
    pub lines: BTreeSet<u32>,
}

/// `None` if no lengths would do.
pub fn reach(kernel: &Kernel, launch: &Launch) -> Option<Reach> {
    let mut reach = Reach { lengths: vec![0; kernel.objects.len()], lines: BTreeSet::new() };
    for Touch { line, object, at, .. } in touches(kernel, launch)?.into_iter().flatten() {
        reach.lengths[object] = reach.lengths[object].max(u32::from(u16::try_from(at).ok()?) + 1);
        reach.lines.insert(line);
    }
    Some(reach)
}

/// What a launch leaves in memory.
#[derive(Debug, PartialEq, Eq)]
pub struct Output {
    pub sums: Vec<u32>,
    /// Empty for an object that the host cannot read.
    pub objects: Vec<Vec<u32>>,
}

pub struct Verdict {
    /// The hits at each line that must be reported.
    pub faults: BTreeMap<u32, u64>,
    /// The lines with a bad load of the kind that docs/detection.md lists as missed. With any, no value is known.
    pub doubtful: BTreeSet<u32>,
    pub output: Output,
}

/// Whether a bad access must be found. `None` if it is too dangerous to run.
fn is_certain(object: Object, length: u32, &Touch { route, at, .. }: &Touch) -> Option<bool> {
    const REDZONE: i64 = 128;
    let beyond = |at: i64| if at < 0 { -at } else { at + 1 - i64::from(length) };
    let is_traced = matches!(route, Route::Direct | Route::Generic | Route::Call);
    let is_certain = match object.space {
        // In a redzone, or gigabytes away: between the two, it could hit a live allocation.
        Space::Allocation => return (beyond(at) <= REDZONE || beyond(at) >= 1 << 29).then_some(true),
        Space::Heap => return (beyond(at) <= 2).then_some(true),
        // A compiler may cut the address to 32 bits, which must not make it good.
        _ if !(1..4096).contains(&beyond((at as i32).into())) => return None,
        _ => is_traced,
    };
    (is_certain || (object.role == Role::Read && beyond(at) <= 4)).then_some(is_certain)
}

/// `None` if the launch is too long, or too dangerous.
pub fn verdict(kernel: &Kernel, launch: &Launch) -> Option<Verdict> {
    let filled = |object: usize| (0..launch.lengths[object]).map(|at| initial(object, at)).collect::<Vec<_>>();
    let mut objects: Vec<_> = (0..kernel.objects.len()).map(filled).collect();
    let (mut faults, mut doubtful, mut sums) = (BTreeMap::new(), BTreeSet::new(), vec![0u32; launch.threads()]);
    let per_block = (launch.block[0] * launch.block[1]) as usize;
    for (thread, touches) in touches(kernel, launch)?.into_iter().enumerate() {
        for touch in touches {
            let (object, is_spoiled) =
                (kernel.objects[touch.object], launch.spoiled.is_some_and(|(spoiled, _)| spoiled == touch.object));
            let word = usize::try_from(touch.at).ok().and_then(|at| objects[touch.object].get_mut(at));
            match (word.filter(|_| !is_spoiled), object.role) {
                (Some(word), Role::Read) => sums[thread] = sums[thread].wrapping_add(*word),
                (Some(word), Role::Written) => *word = STORED,
                (Some(word), Role::Tallied) => *word += 1,
                _ if is_certain(object, launch.lengths[touch.object], &touch)? => {
                    *faults.entry(touch.line).or_default() += 1
                }
                _ => doubtful.extend([touch.line]),
            }
        }
        // An object ends with its thread or block, whose threads take turns to add its words to their sums.
        for (number, object) in
            kernel.objects.iter().enumerate().filter(|(_, object)| object.space.is_filled_by_kernel())
        {
            let owners = if object.space.is_private() { 1 } else { per_block };
            if (thread + 1) % owners == 0 {
                for (at, word) in std::mem::replace(&mut objects[number], filled(number)).into_iter().enumerate() {
                    let sum = &mut sums[thread + 1 - owners + at % owners];
                    *sum = sum.wrapping_add(word.wrapping_mul(at as u32 + 1));
                }
            }
        }
    }
    for (number, object) in kernel.objects.iter().enumerate() {
        if object.space.is_filled_by_kernel() || launch.spoiled.is_some_and(|(spoiled, _)| spoiled == number) {
            objects[number].clear();
        }
    }
    Some(Verdict { faults, doubtful, output: Output { sums, objects } })
}
