//! Makes a kernel, and a launch of it at which every object is exactly as long as it must be.
//!
//! So the least change to that launch, such as one more thread or round, is a fault at the very edge of what a check
//! that was merged, hoisted or proved away has to cover.

use fastrand::Rng;

use super::model::{self, Launch};
use super::tree::Operator::{Add, And, Least, Multiply, Remainder, ShiftRight, Subtract, Xor};
use super::tree::Special::{Block, Blocks, Thread, Threads};
use super::tree::Value::{Constant, Counter};
use super::tree::*;

fn binary(left: Value, operator: Operator, right: Value) -> Value {
    Value::Binary(operator, Box::new([left, right]))
}

fn special(special: Special) -> Value {
    Value::Special(special)
}

fn number(number: Number) -> Value {
    Value::Number(number)
}

fn in_grid(axis: usize) -> Value {
    binary(binary(special(Block(axis)), Multiply, special(Threads(axis))), Add, special(Thread(axis)))
}

struct Generator<'a> {
    random: &'a mut Rng,
    objects: Vec<Object>,
    /// Keeps to what a proof at launch can follow: direct accesses at indices that do not depend on memory.
    is_plain: bool,
    line: u32,
}

/// The first object is in `space`.
pub fn fitted_kernel(random: &mut Rng, name: &str, space: Space, is_plain: bool) -> (Kernel, Launch) {
    loop {
        let mut generator = Generator { random, objects: Vec::new(), is_plain, line: 1 };
        generator.add_object(space);
        for _ in 0..generator.random.u8(..3) {
            let other =
                [Space::Allocation, Space::Allocation, Space::Shared, Space::Variable][generator.random.usize(..4)];
            generator.add_object(other);
        }
        let body = generator.statements(0, &[]);
        let (objects, lines) = (generator.objects, generator.line as usize - 1);
        let mut kernel = Kernel { name: name.into(), objects, body, is_crowded: !is_plain && random.u8(..4) == 0 };
        if let Some(launch) = fit(&mut kernel, launch(random), lines) {
            return (kernel, launch);
        }
    }
}

fn launch(random: &mut Rng) -> Launch {
    let grid = [random.u32(1..4), random.choice([1, 1, 2]).unwrap()];
    let block = random.choice([[1, 1], [7, 1], [32, 1], [33, 1], [64, 1], [8, 3], [16, 2]]).unwrap();
    let mut launch = Launch::new(grid, block, std::array::from_fn(|_| random.u32(..12)));
    launch[Number::Bound] = random.u32(1..=grid[0] * block[0]);
    launch[Number::Trips] = random.u32(1..10);
    launch[Number::Start] = random.choice([0, 0, 0, 3]).unwrap();
    launch[Number::Stride] = random.u32(1..4);
    launch[Number::Bias] = BIAS.wrapping_neg();
    launch
}

/// `None` unless every access runs, and every object can be given a modest length that holds them all.
fn fit(kernel: &mut Kernel, launch: Launch, lines: usize) -> Option<Launch> {
    let reach = model::reach(kernel, &launch).filter(|reach| reach.lines.len() == lines)?;
    for (object, length) in kernel.objects.iter_mut().zip(reach.lengths) {
        // A compiler knows the only good index of an array of one.
        object.length =
            Some(length).filter(|length| (2..=if object.space.is_private() { 24 } else { 600 }).contains(length))?;
    }
    Some(launch.with_lengths(kernel, kernel.objects.iter().map(|object| object.length)))
}

impl Generator<'_> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn add_object(&mut self, space: Space) {
        let roles = match space {
            Space::Constant => 1,
            Space::Local => 2,
            _ => 3,
        };
        let role = self.pick(&[Role::Read, Role::Written, Role::Tallied][..roles]);
        self.objects.push(Object { space, role, length: 0 });
    }

    /// A value that differs between threads.
    fn position(&mut self) -> Value {
        let row = |y: Value, width: Value, x: Value| binary(binary(y, Multiply, width), Add, x);
        match self.random.u8(..8) {
            0..3 => in_grid(0),
            3 | 4 => special(Thread(0)),
            5 => row(special(Thread(1)), special(Threads(0)), special(Thread(0))),
            6 => row(in_grid(1), number(Number::Bound), in_grid(0)),
            _ => special(Block(0)),
        }
    }

    /// `known` are the values that the enclosing loops and guards limit. An index is most often made of those.
    fn index(&mut self, known: &[Value], space: Space) -> Value {
        let mut index = if !known.is_empty() && self.random.u8(..5) > 0 { self.pick(known) } else { self.position() };
        for _ in 0..self.random.u8(..3) {
            let small = Constant(self.random.u32(1..5));
            index = match self.random.u8(..if self.is_plain { 13 } else { 16 }) {
                0 | 1 => binary(index, Add, number(Number::Start)),
                2 => binary(index, Multiply, number(Number::Stride)),
                3 => binary(index, Multiply, small),
                4 => binary(index, Add, small),
                5 if !known.is_empty() => binary(binary(index, Multiply, number(Number::Trips)), Add, self.pick(known)),
                5 | 6 => binary(index, Add, self.position()),
                7 => binary(binary(index, Add, Constant(BIAS)), Add, number(Number::Bias)),
                8 => binary(binary(number(Number::Bound), Subtract, Constant(1)), Subtract, index),
                9 => binary(index, ShiftRight, small),
                10 => binary(index, Xor, small),
                11 => binary(index, Least, number(Number::Bound)),
                12 => binary(index, Remainder, binary(number(Number::Trips), Add, Constant(1))),
                _ => Value::Entry(Box::new(index)),
            };
        }
        match space.is_private() && self.random.bool() {
            true => binary(binary(index, And, Constant(7)), Add, number(Number::Start)),
            false => index,
        }
    }

    fn guard(&mut self, left: Value) -> Condition {
        let (order, right) = match self.random.u8(..8) {
            0..4 => (Order::Less, number(Number::Bound)),
            4 => (Order::AtMost, number(Number::Bound)),
            5 => (Order::Less, Constant(self.pick(&[5, 32, 33]))),
            6 => (Order::Greater, number(Number::Start)),
            _ => (Order::Unequal, number(Number::Trips)),
        };
        Condition { left, order, right, is_signed: self.random.bool() }
    }

    fn group(&mut self, known: &[Value], walk: i64) -> Statement {
        // The first group is of the first object, so that every space gets its turn.
        let object = if self.line == 1 { 0 } else { self.random.usize(..self.objects.len()) };
        let Object { space, role, .. } = self.objects[object];
        let is_alike = |other: &Object| (other.space, other.role) == (Space::Allocation, role) && space == other.space;
        let chosen = self.objects.iter().rposition(is_alike).filter(|&other| other != object).map(Route::Chosen);
        let routes = [Route::Direct, Route::Generic, Route::Call, Route::Loaded, chosen.unwrap_or(Route::Direct)];
        let route = self.pick(&routes[..if self.is_plain { 1 } else { 5 }]);
        let index = self.index(known, space);
        let (count, first, step) = (self.pick(&[1, 1, 2, 4]), self.pick(&[0, 0, 0, -1, 2]), self.pick(&[1, 1, 3, -1]));
        let access = |nth: i64| {
            self.line += 1;
            let offset = first + nth * step;
            // As an unrolled tail has it: `if (i + 2 < n) p[i + 2]`.
            let guard =
                (self.random.u8(..5) == 0).then(|| self.guard(binary(index.clone(), Add, Constant(offset as u32))));
            Access { line: self.line, offset, guard }
        };
        let accesses = (0..count).map(access).collect();
        let widenings = [Widening::Plain, Widening::Plain, Widening::Subtracted, Widening::Loaded];
        let widening = widenings[self.line as usize % if self.is_plain { 3 } else { 4 }];
        Statement::Group(Group { object, route, index, is_signed: self.random.bool(), widening, walk, accesses })
    }

    fn a_loop(&mut self, depth: usize, known: &[Value]) -> Statement {
        let (trips, bound, one) = (number(Number::Trips), number(Number::Bound), Constant(1));
        let (first, order, right, step) = match self.random.u8(..if self.is_plain { 8 } else { 9 }) {
            0 | 1 => (Constant(0), Order::Less, trips, one),
            2 => (number(Number::Start), Order::AtMost, trips, Constant(self.pick(&[1, 2, 4]))),
            3 => (Constant(0), Order::Unequal, trips, one),
            4 => (trips, Order::Greater, Constant(0), Constant(u32::MAX)),
            5 => (in_grid(0), Order::Less, bound, binary(special(Blocks(0)), Multiply, special(Threads(0)))),
            6 => (special(Thread(0)), Order::Less, bound, special(Threads(0))),
            7 => (Constant(0), Order::Less, Constant(self.pick(&[3, 8])), one),
            // As over a row of a sparse matrix.
            _ => (Value::Entry(Box::new(in_grid(0))), Order::Less, Value::Entry(Box::new(special(Block(0)))), one),
        };
        let runs_while = Condition { left: Counter(depth), order, right, is_signed: self.random.bool() };
        let mut body = self.statements(depth + 1, &[known, &[Counter(depth)]].concat());
        if self.random.u8(..3) == 0 {
            let walk = self.pick(&[1, 1, 4, -1]);
            body.insert(self.random.usize(..=body.len()), self.group(known, walk));
        }
        Statement::Loop(Loop { first, runs_while, step, body })
    }

    fn statements(&mut self, depth: usize, known: &[Value]) -> Vec<Statement> {
        let (mut statements, mut known) = (Vec::new(), known.to_vec());
        for _ in 0..self.pick(&[1, 1, 2]) {
            let kind = if known.len() > 2 { 0 } else { self.random.u8(..10) };
            let limited =
                if kind == 6 && depth > 0 { Counter(depth - 1) } else { self.index(&known, Space::Allocation) };
            let statement = match kind {
                4 | 5 => Statement::If(
                    self.guard(limited.clone()),
                    self.statements(depth, &[&known[..], &[limited]].concat()),
                ),
                6 => {
                    let Condition { left, right, is_signed, .. } = self.guard(limited.clone());
                    statements.push(Statement::LeaveIf(Condition { left, order: Order::AtLeast, right, is_signed }));
                    known.push(limited);
                    self.group(&known, 0)
                }
                7.. if depth < 2 => self.a_loop(depth, &known),
                _ => self.group(&known, 0),
            };
            statements.push(statement);
        }
        statements
    }
}
