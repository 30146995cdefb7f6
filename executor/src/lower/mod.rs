//! Turns a function of the PTX tree into [`Code`].
//!
//! Each family of instructions has a general form, which works a lane at a time on any type, and `vector.rs` has faster
//! forms of the commonest. Decoding an instruction gives `None` when its opcode, a modifier or an operand is not
//! understood; it then becomes an op that faults if a thread reaches it.

mod access;
mod asynchronous;
mod atomic;
mod bits;
mod collective;
mod compare;
mod control;
mod convert;
mod externs;
mod frame;
mod half;
mod integer;
mod invariants;
mod matrix;
mod mbarrier;
mod movement;
mod mover;
mod operands;
mod order;
mod real;
mod runs;
mod special;
mod surface;
mod tensor;
mod texture;
mod vector;
mod video;
#[cfg(target_arch = "x86_64")]
mod words;

use ptxsan_ptx::{Body, Function, Instruction, Type};
use rustc_hash::FxHashMap;

pub use self::frame::LocalLayout;
use self::frame::{Frame, SCRATCH_PREDICATES};
pub use self::operands::literal;
use self::order::{Flow, Place};
use super::FaultKind;
use super::code::{Action, Code, Op, Part, Step};
use super::context::{Context, Stop};
use super::program::Program;
use super::registers::{Mask, Predicate, Row, Span};

struct Decoder<'a> {
    program: &'a Program,
    index: usize,
    function: &'a Function,
    body: &'a Body,
    flow: &'a Flow<'a>,
    frame: Frame<'a>,
    ops: Vec<Op>,
    constants: Vec<Row>,
    /// The first of the two rows of each 64-bit literal.
    literals: FxHashMap<u64, usize>,
    /// Rows beyond the frame's own that the current instruction uses, and the most that any did.
    scratch: usize,
    most_scratch: usize,
    /// What the next op takes from the current instruction.
    guard: Predicate,
    issued: u32,
    line: u32,
    /// What the current instruction lacks, where that is not the instruction itself.
    missing: Option<String>,
    /// Where a `mov` wants a value that would else be made in scratch rows.
    destination: Option<Span>,
}

pub fn function(program: &Program, index: usize) -> Code {
    decode(program, index, program.function(index).is_kernel)
}

fn decode(program: &Program, index: usize, hoists: bool) -> Code {
    let function = program.function(index);
    let no_body = Body::default();
    let body = function.body.as_ref().unwrap_or(&no_body);
    let first_fixed = body.registers.len();
    let hoisted = hoists.then(|| invariants::hoist(function, body));
    let (body, invariants) = hoisted.as_ref().map_or((body, &[][..]), |(body, preamble)| (body, preamble));
    let flow = Flow::of(body);
    let mut decoder = Decoder {
        program,
        index,
        function,
        body,
        flow: &flow,
        frame: Frame::new(function, body, &flow, first_fixed),
        ops: Vec::new(),
        constants: Vec::new(),
        literals: FxHashMap::default(),
        scratch: 0,
        most_scratch: 0,
        guard: Predicate::TRUE,
        issued: 0,
        line: function.line.0,
        missing: None,
        destination: None,
    };
    // What we lack must fail where it stands.
    let Some(preamble) = decoder.preamble(invariants) else { return decode(program, index, false) };
    if function.body.is_none() {
        decoder.fail(FaultKind::Unsupported(function.name.to_string()));
    }
    decoder.prologue();
    decoder.blocks();
    Code {
        function: index,
        ops: runs::join(decoder.ops),
        preamble,
        allocated: decoder.frame.allocated,
        constants: decoder.constants,
        rows: decoder.frame.rows + decoder.most_scratch,
        predicates: decoder.frame.predicates.max(SCRATCH_PREDICATES),
        local_size: decoder.frame.locals.size,
        local_alignment: decoder.frame.locals.alignment,
        parameters: decoder.frame.parameters,
        results: decoder.frame.results,
    }
}

impl Decoder<'_> {
    fn preamble(&mut self, invariants: &[Instruction]) -> Option<Vec<Step>> {
        invariants.iter().for_each(|it| self.instruction(it, 0));
        (self.issued, self.scratch) = (0, 0);
        let runs = self.ops.drain(..).map(|op| if let Action::Run(parts) = op.action { Some(parts) } else { None });
        Some(runs.collect::<Option<Vec<_>>>()?.into_iter().flatten().map(|part| part.step).collect())
    }

    /// Decodes every reachable block. Branches name blocks at first, and ops once all are placed.
    fn blocks(&mut self) {
        let flow = self.flow;
        let order = flow.order();
        let (mut starts, mut loop_ends) = (vec![0; flow.blocks.len()], vec![0; flow.blocks.len()]);
        for (position, &place) in order.iter().enumerate() {
            match place {
                Place::Block(block) => {
                    starts[block] = self.ops.len();
                    flow.blocks[block].iter().for_each(|instruction| self.instruction(instruction, block));
                    (self.guard, self.issued, self.scratch) = (Predicate::TRUE, 0, 0);
                    if block + 1 == flow.blocks.len() {
                        self.leave();
                    } else if flow.falls_through(block) && order.get(position + 1) != Some(&Place::Block(block + 1)) {
                        self.emit(Action::Branch { taken: block + 1, otherwise: block + 1 });
                    }
                }
                Place::LoopEnd(head) => {
                    loop_ends[head] = self.ops.len();
                    self.emit(Action::Repeat(starts[head], (self.ops.len() + 1 - starts[head]) as i64));
                }
            }
        }
        for (pc, op) in self.ops.iter_mut().enumerate().filter(|(_, op)| !matches!(op.action, Action::Repeat(..))) {
            runs::for_each_target(op, |block| {
                *block = if starts[*block] > pc { starts[*block] } else { loop_ends[*block] }
            });
        }
    }

    fn instruction(&mut self, it: &Instruction, block: usize) {
        let start = self.ops.len();
        (self.issued, self.line, self.scratch, self.missing) = (1, it.line.0, 0, None);
        let guard = it.guard.map_or(Some(Predicate::TRUE), |guard| {
            Some(self.frame.predicate(guard.predicate)?.negated_if(guard.negated))
        });
        self.guard = guard.unwrap_or(Predicate::TRUE);
        if guard.and_then(|_| self.dispatch(it, block)).is_none() {
            self.ops.truncate(start);
            self.issued = 1;
            let name = self.missing.take().unwrap_or_else(|| it.mnemonic.to_string());
            self.guard = guard.filter(|_| !matches!(it.opcode(), "bra" | "brx")).unwrap_or(Predicate::TRUE);
            self.fail(FaultKind::Unsupported(name));
        } else if self.ops.len() == start {
            self.emit(Action::Run(Vec::new()));
        }
    }

    fn dispatch(&mut self, it: &Instruction, block: usize) -> Option<()> {
        if it.mnemonic == invariants::HOISTED {
            return Some(());
        } else if let Some(decoded) = self.vector_form(it) {
            return decoded;
        }
        let is_real = || it.has("f32x2") || last_type(it).is_some_and(|ty| !ty.is_integer());
        match it.opcode() {
            "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" if is_real() => self.real(it),
            "fma" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" | "copysign" => self.real(it),
            "add" | "sub" | "mad" if it.has("cc") => self.with_carry(it),
            "addc" | "subc" | "madc" => self.with_carry(it),
            "add" | "sub" | "mul" | "mad" | "div" | "rem" | "abs" | "neg" | "min" | "max" | "sad" | "mul24"
            | "mad24" => self.integer(it),
            "dp4a" | "dp2a" => self.dot_product(it),
            "and" | "or" | "xor" | "not" | "mov" if it.has("pred") => self.predicate_logic(it),
            "cnot" | "shl" | "shr" | "shf" | "popc" | "clz" | "bfind" | "fns" | "brev" | "bfe" | "bfi" | "bmsk"
            | "szext" | "prmt" => self.bits(it),
            "lop3" => self.lookup_logic(it),
            "setp" | "set" => self.compare(it),
            "selp" | "slct" => self.select(it),
            "testp" => self.classify(it),
            "mov" => self.mov(it),
            "cvt" => self.convert(it),
            "cvta" => self.convert_address(it),
            "isspacep" => self.test_space(it),
            "mapa" | "getctarank" => self.cluster_address(it),
            "ld" | "ldu" => self.load(it),
            "st" | "red" if it.has("async") => self.async_store(it),
            "st" if it.has("bulk") => self.bulk_zero(it),
            "st" => self.store(it),
            "atom" | "red" => self.atomic(it),
            "membar" | "fence" => self.fence(it),
            "cp" => self.async_copy(it),
            "tex" | "tld4" => self.texture(it),
            "suld" | "sust" => self.surface(it),
            "mbarrier" => self.memory_barrier(it),
            "bra" | "brx" => self.branch(it, block),
            "call" => self.call(it),
            "ret" | "exit" | "trap" | "brkpt" | "nanosleep" => self.halt(it),
            "alloca" | "stacksave" | "stackrestore" => self.stack(it),
            "bar" | "barrier" => self.barrier(it),
            "shfl" => self.shuffle(it),
            "vote" => self.vote(it),
            "match" => self.match_lanes(it),
            "redux" => self.reduce(it),
            "elect" | "activemask" => self.census(it),
            "wmma" => self.wmma(it),
            "mma" => self.mma(it),
            "ldmatrix" | "stmatrix" | "movmatrix" => self.move_matrix(it),
            // A cache policy is opaque, and no access reads it here.
            "createpolicy" => self.lanewise(it.operands.get(..1)?, &[Type::B64], |_| 0),
            // Hints, and waits for what has always finished here.
            "prefetch" | "prefetchu" | "applypriority" | "discard" | "pmevent" | "griddepcontrol" | "setmaxnreg" => {
                Some(())
            }
            "vmad" => self.video_product(it),
            opcode if opcode.starts_with('v') => self.video(it),
            _ => None,
        }
    }

    fn emit(&mut self, action: Action) {
        self.ops.push(Op { action, guard: self.guard, issued: std::mem::take(&mut self.issued), line: self.line });
    }

    fn push(&mut self, step: Step) {
        self.emit(Action::Run(vec![Part { step, line: self.line, issued: self.issued }]));
    }

    fn step(&mut self, step: impl Fn(&mut Context<'_>, Mask) -> Result<(), Stop> + Send + Sync + 'static) {
        self.push(Box::new(step));
    }

    fn fail(&mut self, kind: FaultKind) {
        self.emit(Action::Fail(Box::new(kind)));
    }

    /// Gives up on the instruction, and blames `name`.
    fn lacks<T>(&mut self, name: &str) -> Option<T> {
        self.missing = Some(name.into());
        None
    }
}

/// `None` unless each modifier is a type or one of the space-separated `known` words.
fn only(it: &Instruction, known: &str) -> Option<()> {
    it.modifiers()
        .all(|word| Type::from_name(word).is_some() || known.split(' ').any(|known| known == word))
        .then_some(())
}

/// The first modifier that is one of the space-separated `words`.
fn one_of(it: &Instruction, words: &'static str) -> Option<&'static str> {
    it.modifiers().find_map(|word| words.split(' ').find(|&known| known == word))
}

fn last_type(it: &Instruction) -> Option<Type> {
    it.types().next_back()
}
