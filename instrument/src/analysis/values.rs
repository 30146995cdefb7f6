//! A function's integer arithmetic as a graph in static single assignment form.
//!
//! PTX registers can be assigned many times, so a register says little of an address. A [`Value`] is what a register
//! holds at one place.

use indexmap::IndexSet;
use ptxsan_ptx::cfg::{BlockId, Cfg};
use ptxsan_ptx::op::{Access, BitOp, Compare, Comparison, IntegerOp, Logic, Product, Space};
use ptxsan_ptx::{Body, Constant, Function, Instruction, Name, Op, Operand, Reg, Type};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::access::{MAX_ADDRESSES, address_of, addresses, amount_operand, is_param_store};
use super::conditions::{Condition, Conditions, Predicate};
use super::descriptors::factors;
use super::frame::Frame;
use super::provenance::{Fact, Root};
use super::symbols::{Object, Objects};

/// An index into [`Values::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Value(pub u32);

/// A place in one of the function's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Field {
    pub param: u32,
    pub offset: u32,
}

/// By which way a value comes into a function, or leaves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Channel {
    Memory,
    Call,
}

#[derive(Clone, Debug)]
pub(crate) enum Node {
    /// What a register holds before it is written.
    Undefined,
    /// Anything at all.
    Unknown,
    /// A number that owes nothing to any address.
    Number,
    /// A dimension of the block or of the grid: the special register with this name.
    Dimension(&'static str),
    /// A number from the kernel's parameters.
    Given,
    /// A value too narrow to be a pointer, from outside the function.
    Received(Channel),
    Constant(i64),
    /// The address of one of [`Values::objects`], in its own space.
    Symbol(u32),
    Parameter {
        field: Field,
        is_pointer: bool,
    },
    /// 32 bits of a parameter.
    NarrowParameter(Field),
    /// 64 bits that were loaded, returned or pieced together from `from`, and are in `reg` after `statement`.
    Wide {
        statement: usize,
        reg: Reg,
        from: Value,
    },
    /// A pointer that the driver handed out.
    Driver,
    Add(Value, Value),
    Subtract(Value, Value),
    Multiply(Value, Value),
    And(Value, Value),
    Or(Value, Value),
    Xor(Value, Value),
    /// A division by a positive constant, or a shift to the right.
    Quotient(Value, i64),
    Remainder(Value, i64),
    /// Some other function of the two.
    Mixed(Value, Value),
    /// `cvt` between integers.
    Resize {
        of: Value,
        to_bytes: u64,
    },
    /// `cvta`.
    Convert {
        of: Value,
        to_generic: bool,
    },
    /// The result of a function that returns its `argument`, changed `by` so much; `otherwise` if that has no root.
    Returned {
        /// The statement of the call.
        call: usize,
        argument: Value,
        by: Box<Fact>,
        otherwise: Value,
    },
    /// `mapa`: the same place in the shared memory of another block.
    Remote(Value),
    /// What the `alloca` at this statement gives.
    Allocated(usize),
    /// One of the inputs.
    Merge {
        inputs: Vec<Value>,
        by: Choice,
    },
}

/// What decides which input a [`Node::Merge`] takes.
#[derive(Clone, Debug)]
pub(crate) enum Choice {
    /// The way into `block`. Each input comes from the block at its place in `from`.
    Way { block: BlockId, from: Vec<BlockId> },
    /// The `selp` at this statement.
    Select(usize),
    /// The guard of this statement: the second input where it runs.
    Guard(usize),
    /// The inputs themselves, as in `min`.
    Comparison,
}

pub(crate) const DIMENSIONS: [&str; 6] = ["%ntid.x", "%ntid.y", "%ntid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z"];

const UNDEFINED: Value = Value(0);
const UNKNOWN: Value = Value(1);
const NUMBER: Value = Value(2);

/// The values that an instruction with an address reads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Uses {
    /// The base of each of its addresses; for `wgmma`, its two factors.
    pub addresses: [Value; MAX_ADDRESSES],
    /// The operand that gives its size or stride.
    pub amount: Value,
    /// Its guard's predicate.
    pub guard: Value,
}

/// What is known of the result of a function, in that function's terms, if it is derived from a parameter.
pub(crate) type Results<'a> = &'a dyn Fn(&Name) -> Option<Fact>;

#[derive(Default)]
pub(crate) struct Values {
    pub nodes: Vec<Node>,
    /// Each value as another plus a constant.
    linear: Vec<(Value, i64)>,
    /// For each value, the first statement after which a register holds it.
    definitions: Vec<Option<(u32, Reg)>>,
    pub objects: IndexSet<Object, FxBuildHasher>,
    uses: FxHashMap<usize, Uses>,
    /// For each call, by statement, the integers that it passes.
    pub arguments: FxHashMap<usize, Vec<(Field, Value)>>,
    /// For each [`Node::Received`] that is the result of a call, that call's statement.
    pub calls: FxHashMap<Value, usize>,
    /// What is stored, passed or returned.
    pub escaping: Vec<(Value, Channel)>,
    /// What it returns, or the first part of that.
    pub returned: Vec<Value>,
    /// All parts of what it returns.
    pub results: Vec<Value>,
    pub(super) conditions: Conditions,
}

impl Values {
    pub fn new(
        function: &Function,
        body: &Body,
        cfg: &Cfg,
        scopes: [&Objects; 2],
        frame: &Frame,
        results: Results<'_>,
    ) -> Self {
        let mut builder = Builder {
            function,
            body,
            scopes,
            frame,
            results,
            values: Self::default(),
            current: vec![UNDEFINED; body.registers.len()],
            undo: Vec::new(),
            merges: vec![Vec::new(); cfg.blocks.len()],
            symbols: FxHashMap::default(),
            stored: FxHashMap::default(),
            last_call: None,
            last_result: None,
        };
        for node in [Node::Undefined, Node::Unknown, Node::Number] {
            builder.add(node);
        }
        builder.values.conditions.of_block = vec![None; cfg.blocks.len()];
        builder.place_merges(cfg);
        builder.walk(cfg);
        builder.values
    }

    /// Of an unreachable statement, nothing is known.
    pub fn uses(&self, statement: usize) -> Uses {
        self.uses.get(&statement).copied().unwrap_or(Uses { addresses: [UNKNOWN; _], amount: UNKNOWN, guard: UNKNOWN })
    }

    /// All that is used as an address, or passed to a function.
    pub fn pointers(&self) -> impl Iterator<Item = Value> {
        let passed = self.arguments.values().flatten().map(|&(_, value)| value);
        self.uses.values().flat_map(|uses| uses.addresses).chain(passed).filter(|&value| value != UNKNOWN)
    }

    /// The value as another plus a constant; `None` where that other stands for many different numbers.
    pub fn linear(&self, value: Value) -> Option<(Value, i64)> {
        Some(self.linear[value.0 as usize]).filter(|&(base, _)| base > NUMBER)
    }

    /// The object that a statement's address number `position` names.
    pub fn object_at(&self, statement: usize, position: usize) -> Option<&Object> {
        if let Node::Symbol(index) = *self.node(self.uses(statement).addresses[position]) {
            self.objects.get_index(index as usize)
        } else {
            None
        }
    }

    /// A statement after which a register holds the value. A symbol's address has many, and is not given one.
    pub fn definition(&self, value: Value) -> Option<(usize, Reg)> {
        let is_unique = value > NUMBER && !matches!(self.node(value), Node::Symbol(_));
        self.definitions[value.0 as usize].filter(|_| is_unique).map(|(statement, reg)| (statement as usize, reg))
    }

    /// What the call at `statement` passes in `field`.
    pub fn argument(&self, statement: usize, field: Field) -> Option<Value> {
        self.arguments.get(&statement)?.iter().find(|(found, _)| *found == field).map(|&(_, value)| value)
    }

    pub fn constant(&self, value: Value) -> Option<i64> {
        match *self.node(value) {
            Node::Constant(constant) => Some(constant),
            Node::Resize { of, .. } => self.constant(of),
            _ => None,
        }
    }

    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.0 as usize]
    }
}

struct Builder<'a> {
    function: &'a Function,
    body: &'a Body,
    /// The function's objects, then the module's.
    scopes: [&'a Objects; 2],
    frame: &'a Frame,
    results: Results<'a>,
    values: Values,
    /// What each register holds where the walk is.
    current: Vec<Value>,
    undo: Vec<(Reg, Value)>,
    /// The merges at the start of each block.
    merges: Vec<Vec<(Reg, Value)>>,
    symbols: FxHashMap<&'a Object, Value>,
    /// The integers in the `.param` variables of the next call, by offset.
    stored: FxHashMap<&'a Name, Vec<(u32, Value)>>,
    last_call: Option<(usize, &'a Name)>,
    /// The statement of the last call, the argument that its result comes of, and how.
    last_result: Option<(usize, Value, Fact)>,
}

impl<'a> Builder<'a> {
    fn add(&mut self, node: Node) -> Value {
        let value = Value(self.values.nodes.len() as u32);
        let constant = |value: Value| if let Node::Constant(c) = self.values.node(value) { Some(*c) } else { None };
        let step = match node {
            Node::Add(a, b) => constant(b).map(|step| (a, step)).or(constant(a).map(|step| (b, step))),
            Node::Subtract(a, b) => constant(b).map(|step| (a, step.wrapping_neg())),
            _ => None,
        };
        self.values.linear.push(step.map_or((value, 0), |(from, step)| {
            let (base, offset) = self.values.linear[from.0 as usize];
            (base, offset.wrapping_add(step))
        }));
        self.values.nodes.push(node);
        self.values.definitions.push(None);
        value
    }

    /// Puts a merge wherever two writes of a register meet, unless every block that reads it writes it first.
    fn place_merges(&mut self, cfg: &Cfg) {
        let count = self.body.registers.len();
        let (mut written_in, mut crosses) = (vec![BlockId::MAX; count], vec![false; count]);
        let mut writes: Vec<(Reg, BlockId)> = Vec::new();
        for (id, block) in cfg.blocks.iter().enumerate() {
            for instruction in self.body.statements[block.statements.clone()].iter().filter_map(|s| s.instruction()) {
                instruction.for_each_read(|reg| crosses[reg.0 as usize] |= written_in[reg.0 as usize] != id);
                instruction.for_each_written(|reg| {
                    written_in[reg.0 as usize] = id;
                    writes.extend(std::iter::repeat_n((reg, id), 1 + usize::from(instruction.guard.is_some())));
                });
            }
        }
        for (index, _) in self.body.registers.iter().enumerate().filter(|(_, register)| register.is_parameter) {
            self.current[index] = UNKNOWN;
            writes.push((Reg(index as u32), 0));
        }
        writes.retain(|(reg, _)| crosses[reg.0 as usize]);
        writes.sort_unstable();

        let mut merged = vec![None; cfg.blocks.len()];
        for writes in writes.chunk_by(|a, b| a.0 == b.0) {
            let reg = writes[0].0;
            if writes.len() == 1 {
                // A read that its one write does not dominate sees the value of some earlier time round a loop.
                self.current[reg.0 as usize] = UNKNOWN;
                continue;
            }
            let mut work: Vec<BlockId> = writes.iter().map(|&(_, block)| block).collect();
            work.dedup();
            while let Some(block) = work.pop() {
                for &meeting in cfg.dominance_frontier(block) {
                    if merged[meeting].replace(reg) != Some(reg) {
                        let by = Choice::Way { block: meeting, from: Vec::new() };
                        let merge = self.add(Node::Merge { inputs: Vec::new(), by });
                        self.merges[meeting].push((reg, merge));
                        work.push(meeting);
                    }
                }
            }
        }
    }

    /// Visits the dominator tree, so that `current` always holds the writes that dominate.
    fn walk(&mut self, cfg: &Cfg) {
        let mut stack = vec![(0, 0)];
        while let Some((id, undo_to)) = stack.pop() {
            for (reg, old) in self.undo.drain(undo_to..).rev() {
                self.current[reg.0 as usize] = old;
            }
            let block = &cfg.blocks[id];
            for (reg, merge) in self.merges[id].clone() {
                self.write(reg, merge);
                self.define(block.statements.start, reg, merge);
            }
            for index in block.statements.clone() {
                if let Some(instruction) = self.body.statements[index].instruction() {
                    self.instruction(index, instruction);
                }
            }
            self.note_edges(id, cfg);
            self.stored.clear();
            self.last_result = None;
            for &(reg, merge) in block.successors.iter().flat_map(|&successor| &self.merges[successor]) {
                if let Node::Merge { inputs, by: Choice::Way { from, .. } } = &mut self.values.nodes[merge.0 as usize] {
                    inputs.push(self.current[reg.0 as usize]);
                    from.push(id);
                }
            }
            stack.extend(cfg.immediately_dominated(id).iter().rev().map(|&below| (below, self.undo.len())));
        }
    }

    /// Tells the blocks that `id` immediately dominates which condition holds in them.
    fn note_edges(&mut self, id: BlockId, cfg: &Cfg) {
        let block = &cfg.blocks[id];
        let last = self.body.statements[block.statements.clone()].last().and_then(|last| last.instruction());
        let guard = last.filter(|last| last.op() == Op::Branch).and_then(|last| last.guard);
        let of_block = &mut self.values.conditions.of_block;
        for &below in cfg.immediately_dominated(id) {
            let edge = guard.filter(|_| cfg.blocks[below].predecessors[..] == [id]).map(|guard| {
                let (predicate, is_taken) = (self.current[guard.predicate.0 as usize], below != id + 1);
                (Condition { predicate, holds: is_taken != guard.negated }, id)
            });
            of_block[below] = edge.or(of_block[id]);
        }
    }

    /// The value of what an instruction writes, if that is no integer.
    fn non_integer(&mut self, instruction: &'a Instruction, sources: &'a [Operand]) -> Value {
        let predicate = match (instruction.op(), sources) {
            (Op::Move(Type::Pred, _), [Operand::Register(reg)]) => return self.current[reg.0 as usize],
            (Op::Move(Type::Pred, _), [Operand::Constant(constant)]) => {
                Some(Predicate::Constant(*constant != Constant::Int(0)))
            }
            (Op::Bits(BitOp::Not, Type::Pred), [a]) => Some(Predicate::Not(self.read(a, 1))),
            (Op::Bits(BitOp::Logic(Logic::And), Type::Pred), [a, b]) => {
                Some(Predicate::And(self.read(a, 1), self.read(b, 1)))
            }
            (Op::Bits(BitOp::Logic(Logic::Or), Type::Pred), [a, b]) => {
                Some(Predicate::Or(self.read(a, 1), self.read(b, 1)))
            }
            (Op::Compare(Compare { comparison, result: Type::Pred, ty, .. }), [a, b]) if ty.is_integer() => {
                let sides = match comparison {
                    Comparison::Lt | Comparison::Le | Comparison::Lo | Comparison::Ls => Some([a, b]),
                    Comparison::Gt | Comparison::Ge | Comparison::Hi | Comparison::Hs => Some([b, a]),
                    _ => None,
                };
                let sides = sides.map(|sides| sides.map(|side| self.read(side, ty.size())));
                sides.map(|[low, high]| Predicate::Less { low, high, is_unsigned: !ty.is_signed() })
            }
            _ => None,
        };
        // Guards are told apart by their values, so each needs one of its own.
        let value = self.add(Node::Number);
        self.values.conditions.predicates.extend(predicate.map(|predicate| (value, predicate)));
        value
    }

    fn write(&mut self, reg: Reg, value: Value) {
        self.undo.push((reg, std::mem::replace(&mut self.current[reg.0 as usize], value)));
    }

    fn define(&mut self, statement: usize, reg: Reg, value: Value) {
        let register = self.body.register(reg);
        if register.ty.is_integer() && register.vector == 1 && register.ty.size() <= 8 {
            self.values.definitions[value.0 as usize].get_or_insert((statement as u32, reg));
        }
    }

    /// An operand of an instruction that works on `bytes` bytes.
    fn read(&mut self, operand: &'a Operand, bytes: u64) -> Value {
        match operand {
            Operand::Register(reg) if self.body.register(*reg).vector == 1 => self.current[reg.0 as usize],
            Operand::Constant(Constant::Int(value)) => {
                let unused = 64 - 8 * bytes.min(8);
                self.add(Node::Constant(value << unused >> unused))
            }
            Operand::Symbol(name, 0) => self.symbol(name),
            Operand::Symbol(name, offset) => {
                let sum = Node::Add(self.symbol(name), self.add(Node::Constant(*offset)));
                self.add(sum)
            }
            Operand::Special(name) if let Some(name) = DIMENSIONS.into_iter().find(|known| name == known) => {
                self.add(Node::Dimension(name))
            }
            Operand::Special(_) | Operand::Constant(_) | Operand::Not(_) | Operand::Sink => NUMBER,
            _ => UNKNOWN,
        }
    }

    fn symbol(&mut self, name: &Name) -> Value {
        self.scopes.iter().find_map(|objects| objects.get(name)).map_or(UNKNOWN, |object| self.object(object))
    }

    fn object(&mut self, object: &'a Object) -> Value {
        if let Some(&value) = self.symbols.get(object) {
            return value;
        }
        let (index, _) = self.values.objects.insert_full(object.clone());
        let value = self.add(Node::Symbol(index as u32));
        self.symbols.insert(object, value);
        value
    }

    /// Notes what an instruction with addresses reads, and returns the first of them.
    fn note_uses(&mut self, index: usize, instruction: &'a Instruction) -> Option<(Value, i64)> {
        let mut bases = [UNKNOWN; _];
        if let [a, b] = factors(instruction) {
            (bases[0], bases[1]) = (self.read(a, 8), self.read(b, 8));
            self.values.uses.insert(index, Uses { addresses: bases, amount: UNKNOWN, guard: UNKNOWN });
        }
        let (_, offset) = address_of(instruction)?;
        for (value, (base, _)) in bases.iter_mut().zip(addresses(instruction)) {
            *value = self.read(base, 8);
        }
        let amount = amount_operand(instruction, self.body).map_or(UNKNOWN, |operand| self.read(operand, 8));
        let guard = instruction.guard.map_or(NUMBER, |guard| self.current[guard.predicate.0 as usize]);
        self.values.uses.insert(index, Uses { addresses: bases, amount, guard });
        Some((bases[0], offset))
    }

    /// Something of all the registers and symbols in `operands`.
    fn mixture(&mut self, operands: &'a [Operand]) -> Value {
        let mut mixture = NUMBER;
        for operand in operands {
            operand.for_each_leaf(&mut |leaf| {
                if matches!(leaf, Operand::Register(_) | Operand::Part(..) | Operand::Symbol(..)) {
                    let part = self.read(leaf, 8);
                    mixture = self.add(Node::Mixed(mixture, part));
                }
            });
        }
        mixture
    }

    fn instruction(&mut self, index: usize, instruction: &'a Instruction) {
        let ty = instruction.ty();
        let address = self.note_uses(index, instruction);
        let sources = instruction.sources();
        let is_integer = ty.is_some_and(Type::is_integer);
        match (instruction.op(), address) {
            (Op::Call, _) => self.call(index, instruction),
            (Op::Load(Access { space: Space::Param, .. }), Some(address)) => {
                self.load_param(index, instruction, address, ty);
            }
            (Op::Store(_) | Op::Reduction(..) | Op::AsyncStore(..), _) if is_integer => self.store(instruction, ty),
            (Op::Load(_) | Op::Atomic(..), _) if is_integer => {
                self.store(instruction, ty);
                let loaded = self.add(Node::Received(Channel::Memory));
                self.write_fresh(index, instruction, loaded, ty.is_some_and(|ty| ty.size() >= 8));
            }
            (Op::Move(..), _)
                if matches!(
                    (instruction.operands.first(), sources),
                    (Some(Operand::Vector(_)), _) | (_, [Operand::Vector(_)])
                ) =>
            {
                let pieces = self.mixture(sources);
                self.write_fresh(index, instruction, pieces, true);
            }
            _ if instruction.destinations().is_empty() => {}
            (op, _) => {
                let is_address_arithmetic = is_integer && !matches!(op, Op::Compare(_));
                let value = match ty {
                    Some(ty) if is_address_arithmetic => {
                        match self.arithmetic(index, instruction, sources, ty.size()) {
                            Some(value) => value,
                            None => self.mixture(sources),
                        }
                    }
                    _ => self.non_integer(instruction, sources),
                };
                instruction.for_each_written(|reg| {
                    let value = match instruction.operands[0] {
                        Operand::Register(_) => value,
                        _ => self.add(Node::Mixed(value, NUMBER)),
                    };
                    self.write_guarded(index, instruction, reg, value);
                });
            }
        }
    }

    fn write_guarded(&mut self, statement: usize, instruction: &Instruction, reg: Reg, mut value: Value) {
        self.define(statement, reg, value);
        if instruction.guard.is_some() {
            value = self
                .add(Node::Merge { inputs: vec![self.current[reg.0 as usize], value], by: Choice::Guard(statement) });
            self.define(statement, reg, value);
        }
        self.write(reg, value);
    }

    /// Writes what comes of `from`: where it `may_be_wide`, each 64-bit register holds a root of its own.
    fn write_fresh(&mut self, statement: usize, instruction: &Instruction, from: Value, may_be_wide: bool) {
        instruction.for_each_written(|reg| {
            let register = self.body.register(reg);
            if may_be_wide && register.ty.is_integer() && register.ty.size() == 8 && register.vector == 1 {
                let wide = self.add(Node::Wide { statement, reg, from });
                self.write_guarded(statement, instruction, reg, wide);
            } else {
                let narrow = self.add(Node::Mixed(from, NUMBER));
                self.write_guarded(statement, instruction, reg, narrow);
            }
        });
    }

    fn arithmetic(
        &mut self,
        statement: usize,
        instruction: &Instruction,
        sources: &'a [Operand],
        bytes: u64,
    ) -> Option<Value> {
        if let Some((array, is_generic)) = self.frame.array_named_by(instruction) {
            let array = self.object(array);
            return Some(if is_generic { self.add(Node::Convert { of: array, to_generic: true }) } else { array });
        }
        let mut read = |index: usize| Some(self.read(sources.get(index)?, bytes));
        let node = match instruction.op() {
            Op::Move(..) => return read(0),
            Op::Integer(integer) if integer.is_plain() => return self.integer(integer.op, sources, bytes),
            Op::Bits(op, _) => return self.bits(op, sources, bytes),
            Op::Select(_) => Node::Merge { inputs: vec![read(0)?, read(1)?], by: Choice::Select(statement) },
            Op::SelectBySign(_) => Node::Merge { inputs: vec![read(0)?, read(1)?], by: Choice::Comparison },
            Op::MapToRank(_) => Node::Remote(read(0)?),
            Op::Alloca(_)
                if instruction.guard.is_none() && bytes == 8 && *sources.first()? != instruction.operands[0] =>
            {
                Node::Allocated(statement)
            }
            Op::ToGeneric(..) | Op::FromGeneric(Space::Global, _) => Node::Convert { of: read(0)?, to_generic: true },
            Op::FromGeneric(..) => Node::Convert { of: read(0)?, to_generic: false },
            Op::Convert(convert) if !convert.saturates && sources.len() == 1 => {
                Node::Resize { of: read(0)?, to_bytes: convert.to.ty().filter(|to| to.is_integer())?.size() }
            }
            _ => return None,
        };
        Some(self.add(node))
    }

    fn integer(&mut self, op: IntegerOp, sources: &'a [Operand], bytes: u64) -> Option<Value> {
        let mut read = |index: usize| Some(self.read(sources.get(index)?, bytes));
        let node = match op {
            IntegerOp::Add => Node::Add(read(0)?, read(1)?),
            IntegerOp::Sub => Node::Subtract(read(0)?, read(1)?),
            IntegerOp::Mul(Product::Lo | Product::Wide) => Node::Multiply(read(0)?, read(1)?),
            IntegerOp::Mad(part @ (Product::Lo | Product::Wide)) => {
                let product = Node::Multiply(read(0)?, read(1)?);
                let bytes = if part == Product::Wide { 2 * bytes } else { bytes };
                Node::Add(self.add(product), self.read(sources.get(2)?, bytes))
            }
            IntegerOp::Min | IntegerOp::Max => Node::Merge { inputs: vec![read(0)?, read(1)?], by: Choice::Comparison },
            IntegerOp::Div | IntegerOp::Rem => {
                let (value, by) = (read(0)?, read(1)?);
                let divisor = self.values.constant(by).filter(|&divisor| divisor > 0)?;
                if op == IntegerOp::Div { Node::Quotient(value, divisor) } else { Node::Remainder(value, divisor) }
            }
            IntegerOp::Neg => {
                let value = read(0)?;
                Node::Subtract(self.add(Node::Constant(0)), value)
            }
            _ => return None,
        };
        Some(self.add(node))
    }

    fn bits(&mut self, op: BitOp, sources: &'a [Operand], bytes: u64) -> Option<Value> {
        let mut read = |index: usize| Some(self.read(sources.get(index)?, bytes));
        let node = match op {
            BitOp::Logic(Logic::And) => Node::And(read(0)?, read(1)?),
            BitOp::Logic(Logic::Or) => Node::Or(read(0)?, read(1)?),
            BitOp::Logic(Logic::Xor) => Node::Xor(read(0)?, read(1)?),
            BitOp::Not => {
                let value = read(0)?;
                Node::Subtract(self.add(Node::Constant(-1)), value)
            }
            BitOp::Shl => {
                let (value, shift) = (read(0)?, read(1)?);
                let factor = match *self.values.node(shift) {
                    Node::Constant(shift @ 0..63) => self.add(Node::Constant(1 << shift)),
                    _ => NUMBER,
                };
                Node::Multiply(value, factor)
            }
            BitOp::Shr => {
                let (value, by) = (read(0)?, read(1)?);
                Node::Quotient(value, 1 << self.values.constant(by).filter(|shift| (0..63).contains(shift))?)
            }
            _ => return None,
        };
        Some(self.add(node))
    }

    fn load_param(
        &mut self,
        index: usize,
        instruction: &Instruction,
        (address, offset): (Value, i64),
        ty: Option<Type>,
    ) {
        let (base, base_offset) = self.values.linear[address.0 as usize];
        let param = match *self.values.node(base) {
            Node::Symbol(object) => {
                let name = &self.values.objects[object as usize].name;
                self.function.params.iter().position(|param| param.name == *name)
            }
            _ => None,
        };
        let bytes = ty.filter(|ty| ty.is_integer()).map_or(0, Type::size);
        let is_wide = bytes == 8;
        let is_result = base == UNKNOWN && matches!(address_of(instruction), Some((Operand::Symbol(..), _)));
        let from = if is_result || !self.function.is_kernel { Node::Received(Channel::Call) } else { Node::Given };
        let from = self.add(from);
        self.values.calls.extend(self.last_call.filter(|_| is_result).map(|(call, _)| (from, call)));
        let mut offset = base_offset.wrapping_add(offset) as u64;
        match param {
            Some(param) if matches!(bytes, 4 | 8) => {
                let declared = &self.function.params[param];
                instruction.operands[0].for_each_leaf(&mut |leaf| {
                    let field = u32::try_from(offset).ok().filter(|_| offset.saturating_add(bytes) <= declared.size());
                    offset = offset.wrapping_add(bytes);
                    let Some(reg) = leaf.register() else { return };
                    let value = match field.map(|offset| Field { param: param as u32, offset }) {
                        Some(field) if is_wide => {
                            self.add(Node::Parameter { field, is_pointer: declared.pointer.is_some() })
                        }
                        Some(field) => self.add(Node::NarrowParameter(field)),
                        None => UNKNOWN,
                    };
                    self.write_guarded(index, instruction, reg, value);
                });
            }
            _ if is_result && self.last_call.is_some_and(|(_, name)| name.contains("GetParameterBuffer")) => {
                let driver = self.add(Node::Driver);
                instruction.for_each_written(|reg| self.write(reg, driver));
            }
            _ => {
                self.write_fresh(index, instruction, from, is_wide);
                let is_address = |by: &Fact| is_wide || by.is_in_space && bytes == 4;
                if let (true, 0, None, Operand::Register(reg)) =
                    (is_result, offset, instruction.guard, &instruction.operands[0])
                    && let Some((call, argument, by)) = self.last_result.take_if(|(.., by)| is_address(by))
                {
                    let otherwise = self.current[reg.0 as usize];
                    let result = self.add(Node::Returned { call, argument, by: Box::new(by), otherwise });
                    self.write_guarded(index, instruction, *reg, result);
                }
            }
        }
    }

    /// Notes the values that follow the instruction's address, which leave the function.
    fn store(&mut self, instruction: &'a Instruction, ty: Option<Type>) {
        let is_address = |operand: &&Operand| matches!(operand, Operand::Address(..));
        let mut operands = instruction.operands.iter().skip_while(|operand| !is_address(operand));
        let Some(Operand::Address(base, offset)) = operands.next() else { return };
        let is_param = is_param_store(instruction);
        let result = match &**base {
            Operand::Symbol(name, _) if is_param => self.function.results.iter().position(|found| found.name == *name),
            _ => None,
        };
        let is_returned = result == Some(0) && *offset == 0;
        let mut offset = *offset as u32;
        for operand in operands {
            if is_returned {
                let value = self.read(operand, 8);
                self.values.returned.push(value);
            }
            operand.for_each_leaf(&mut |leaf| {
                if let Operand::Register(_) | Operand::Symbol(..) = leaf {
                    let value = self.read(leaf, 8);
                    self.values.escaping.push((value, if is_param { Channel::Call } else { Channel::Memory }));
                    self.values.results.extend(result.map(|_| value));
                    if let (true, Operand::Symbol(name, _)) = (is_param, &**base) {
                        self.stored.entry(name).or_default().push((offset, value));
                    }
                }
                offset = offset.wrapping_add(ty.map_or(8, Type::size) as u32);
            });
        }
    }

    fn call(&mut self, index: usize, instruction: &'a Instruction) {
        let Some(call) = instruction.as_call() else { return };
        let mut passed = Vec::new();
        for (param, argument) in (0..).zip(call.arguments) {
            if let Operand::Symbol(name, _) = argument {
                let stored = self.stored.remove(name).unwrap_or_default();
                passed.extend(stored.into_iter().rev().map(|(offset, value)| (Field { param, offset }, value)));
            } else {
                let value = self.read(argument, 8);
                self.values.escaping.push((value, Channel::Call));
                passed.push((Field { param, offset: 0 }, value));
            }
        }
        self.last_result = call.name().and_then(self.results).and_then(|by| {
            let argument = passed.iter().find(|&&(field, _)| by.root == Some(Root::Parameter(field)))?;
            Some((index, argument.1, by))
        });
        self.values.arguments.insert(index, passed);
        self.last_call = call.name().map(|name| (index, name));
        let result = self.add(Node::Received(Channel::Call));
        self.write_fresh(index, instruction, result, true);
    }
}
