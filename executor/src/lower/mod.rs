//! Turns a function of the PTX tree into [`LoweredFunction`].
//!
//! Each family of instructions has a general form, which works a lane at a time on any type, and `vector.rs` has faster
//! forms of the commonest. Lowering an instruction gives `None` when its operation or one of its operands is not
//! supported; it then becomes an op that faults if a thread reaches it.

mod access;
mod access_events;
mod asynchronous;
mod atomic;
mod bits;
mod collective;
mod compare;
mod control;
mod convert;
mod deferred_reads;
mod definedness;
mod events;
mod externs;
mod fragment;
mod frame;
mod half;
mod im2col;
mod integer;
mod invariants;
mod liveness;
mod matrix;
mod mbarrier;
mod mma;
mod movement;
mod mover;
mod operands;
mod order;
mod product;
mod product_avx512;
mod real;
mod runs;
mod special;
mod speculation;
mod surface;
mod tensor;
mod tensor_map;
mod texture;
mod vector;
mod video;
mod wgmma;
mod wgmma_events;
#[cfg(target_arch = "x86_64")]
mod words;

use ptxsan_ptx::op::{AsyncGroup, WaitGroup};
use ptxsan_ptx::{Body, Function, Instruction, Op, Operand, Type};
use rustc_hash::FxHashMap;

use self::deferred_reads::DeferredReads;
use self::events::Side;
pub use self::frame::LocalLayout;
use self::frame::{Frame, SCRATCH_PREDICATES};
pub use self::operands::literal;
use self::order::{Flow, LayoutItem, Place};
use self::wgmma_events::WgmmaRegisters;
use super::FaultKind;
use super::code::{Action, FinishShadows, LoweredFunction, MicroOp, Mode, Part, ShadowStep, Step};
use super::conditions::Uses;
use super::context::{Context, Stop};
use super::jit::Form;
use super::memory::Address;
use super::program::Program;
use super::registers::{Mask, Predicate, Row, Span};

struct Lowering<'a> {
    program: &'a Program,
    index: usize,
    function: &'a Function,
    body: &'a Body,
    flow: &'a Flow<'a>,
    frame: Frame<'a>,
    ops: Vec<MicroOp>,
    constants: Vec<Row>,
    /// The first of the two rows of each 64-bit literal.
    literals: FxHashMap<u64, usize>,
    /// Rows beyond the frame's own that the current instruction uses, and the most that any did.
    scratch: usize,
    most_scratch: usize,
    /// Where the current instruction is in `flow`.
    place: Place,
    /// What the next op takes from the current instruction.
    guard: Predicate,
    issued: u32,
    line: u32,
    /// What the current instruction lacks, where that is not the instruction itself.
    missing: Option<String>,
    /// Where a `mov` wants a value that would else be made in scratch rows.
    destination: Option<Span>,
    /// For the next access to global memory.
    next_site: usize,
    /// Whether instructions get steps for their events.
    is_observed: bool,
    /// If they do, what becomes of each register's value.
    uses: Uses,
    wgmma_registers: WgmmaRegisters,
    deferred_reads: DeferredReads,
    /// Whether instructions get steps that follow unwritten values.
    is_tracked: bool,
    /// If they do: those for the next op and the next collective operation, and the address of the current load.
    shadow: Vec<ShadowStep>,
    collective_shadow: Option<FinishShadows>,
    loaded: Option<Address>,
}

pub fn function(program: &Program, index: usize, mode: Mode) -> LoweredFunction {
    lower(program, index, mode, program.function(index).is_kernel)
}

fn lower(program: &Program, index: usize, mode: Mode, hoists: bool) -> LoweredFunction {
    let function = program.function(index);
    let is_observed = mode.is_observed && crate::observer::is_observed(&function.name);
    let no_body = Body::default();
    let body = function.body.as_ref().unwrap_or(&no_body);
    let first_fixed = body.registers.len();
    let hoisted = hoists.then(|| invariants::hoist(function, body));
    let (body, invariants) = hoisted.as_ref().map_or((body, &[][..]), |(body, preamble)| (body, preamble));
    let flow = Flow::of(body);
    let (mut frame, (mut uses, mut deferred_reads)) =
        (Frame::new(function, body, &flow, first_fixed), Default::default());
    if is_observed {
        deferred_reads = DeferredReads::new(body, &flow, &mut frame);
        uses = Uses::of(body);
        program.call_uses.add(body, &uses);
    }
    let mut lowering = Lowering {
        program,
        index,
        function,
        body,
        flow: &flow,
        frame,
        ops: Vec::new(),
        constants: Vec::new(),
        literals: FxHashMap::default(),
        scratch: 0,
        most_scratch: 0,
        place: (usize::MAX, 0),
        guard: Predicate::TRUE,
        issued: 0,
        line: function.line.0,
        missing: None,
        destination: None,
        // A function's sites then seldom share translations with its caller's.
        next_site: 37 * index,
        is_observed,
        uses,
        deferred_reads,
        wgmma_registers: if is_observed { WgmmaRegisters::of(body) } else { WgmmaRegisters::default() },
        is_tracked: false,
        shadow: Vec::new(),
        collective_shadow: None,
        loaded: None,
    };
    // What we lack must fail where it stands.
    let Some(preamble) = lowering.preamble(invariants) else { return lower(program, index, mode, false) };
    lowering.is_tracked = mode.is_tracked && definedness::is_tracked(&function.name);
    if function.body.is_none() {
        lowering.fail(FaultKind::Unsupported(function.name.to_string()));
    }
    lowering.prologue();
    lowering.clear_deferred_reads();
    lowering.blocks();
    LoweredFunction {
        ops: runs::join(lowering.ops),
        preamble,
        lists_calls: is_observed || mode.is_tracked,
        allocated: lowering.frame.allocated,
        constants: lowering.constants,
        rows: lowering.frame.rows + lowering.most_scratch,
        predicates: lowering.frame.predicates.max(SCRATCH_PREDICATES),
        local_size: lowering.frame.locals.size,
        local_alignment: lowering.frame.locals.alignment,
        parameters: lowering.frame.parameters,
        results: lowering.frame.results,
    }
}

impl Lowering<'_> {
    fn preamble(&mut self, invariants: &[Instruction]) -> Option<Vec<Step>> {
        invariants.iter().for_each(|it| self.instruction(it, 0));
        (self.issued, self.scratch) = (0, 0);
        let runs = self.ops.drain(..).map(|op| if let Action::Run(parts) = op.action { Some(parts) } else { None });
        Some(runs.collect::<Option<Vec<_>>>()?.into_iter().flatten().map(|part| part.step).collect())
    }

    /// Lowers every reachable block. Branches name blocks at first, and ops once all are placed.
    fn blocks(&mut self) {
        let flow = self.flow;
        let order = flow.order();
        let (mut starts, mut loop_ends) = (vec![0; flow.blocks.len()], vec![0; flow.blocks.len()]);
        for (position, &place) in order.iter().enumerate() {
            match place {
                LayoutItem::Block(block) => {
                    starts[block] = self.ops.len();
                    for (index, instruction) in flow.blocks[block].iter().enumerate() {
                        self.place = (block, index);
                        self.instruction(instruction, block);
                    }
                    (self.guard, self.issued, self.scratch) = (Predicate::TRUE, 0, 0);
                    if block + 1 == flow.blocks.len() {
                        self.leave();
                    } else if flow.falls_through(block)
                        && order.get(position + 1) != Some(&LayoutItem::Block(block + 1))
                    {
                        self.emit(Action::Branch { taken: block + 1, otherwise: block + 1 });
                    }
                }
                LayoutItem::LoopEnd(head) => {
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
            (self.shadow, self.collective_shadow) = Default::default();
            self.issued = 1;
            let name = self.missing.take().unwrap_or_else(|| it.mnemonic.to_string());
            self.guard =
                guard.filter(|_| !matches!(it.op(), Op::Branch | Op::IndexedBranch)).unwrap_or(Predicate::TRUE);
            self.fail(FaultKind::Unsupported(name));
        } else if self.ops.len() == start || !self.shadow.is_empty() {
            self.emit(Action::Run(Vec::new()));
        }
    }

    fn dispatch(&mut self, it: &Instruction, block: usize) -> Option<()> {
        it.mnemonic.is_understood().then_some(())?;
        self.settle_reads(it)?;
        if invariants::is_hoisted(it) {
            return Some(());
        }
        self.beside(it, Side::Before)?;
        self.operation(it, block)?;
        self.beside(it, Side::After)
    }

    /// The steps on one side of an instruction that are not its own.
    fn beside(&mut self, it: &Instruction, side: Side) -> Option<()> {
        if self.is_tracked {
            self.definedness(it, side)?;
        }
        if self.is_observed { self.events(it, side) } else { Some(()) }
    }

    fn operation(&mut self, it: &Instruction, block: usize) -> Option<()> {
        if let Some(lowered) = self.vector_form(it) {
            return lowered;
        }
        let operands = &it.operands[..];
        match it.op() {
            Op::Integer(integer) => self.integer(operands, integer),
            Op::DotProduct(product) => self.dot_product(operands, product),
            Op::Bits(op, Type::Pred) => self.predicate_logic(operands, op),
            Op::Bits(op, ty) => self.bits(operands, op, ty),
            Op::Float(float) => self.real(operands, float),
            Op::Compare(compare) => self.compare(operands, compare),
            Op::Classify(class, ty) => self.classify(operands, class, ty),
            Op::Select(ty) => self.select(operands, ty),
            Op::SelectBySign(select) => self.select_by_sign(operands, select),
            Op::Move(Type::Pred, _) => self.move_predicate(operands),
            Op::Move(ty, vector) => self.mov(operands, ty, vector),
            Op::Convert(convert) => self.convert(operands, convert),
            Op::ConvertAndPack(to) => self.convert_and_pack(operands, to),
            Op::Video(video) => self.video(operands, video),
            Op::VideoProduct(product) => self.video_product(operands, product),

            Op::ToGeneric(space, Type::U64) => self.convert_address(operands, space, true),
            Op::FromGeneric(space, Type::U64) => self.convert_address(operands, space, false),
            Op::IsInSpace(space) => self.test_space(operands, space),
            Op::MapToRank(ty) => self.map_to_rank(operands, ty),
            Op::RankOf(ty) => self.rank_of(operands, ty),

            Op::Load(access) => self.load(operands, access),
            Op::Store(access) => self.store(operands, access),
            Op::Atomic(op, access) => self.atomic(operands.first()?, operands.get(1..)?, op, access),
            Op::Reduction(op, access) => self.atomic(&Operand::Sink, operands, op, access),
            Op::AsyncStore(op, access) => self.async_store(operands, op, access),
            Op::ZeroFill(space) => self.zero_fill(operands, space),
            Op::AsyncCopy(_) => self.async_copy(it),
            Op::BulkCopy(copy) if copy.tensor.is_some() => self.tensor_copy(it, copy),
            Op::BulkCopy(copy) => self.bulk_copy(operands, copy),
            Op::CopyTensorMap(_) => self.copy_tensor_map(operands),
            Op::ReplaceTensorMap(field, space) => self.replace_in_tensor_map(operands, field, space),
            Op::Texture(texture) => self.texture(operands, texture),
            Op::Surface(surface) => self.surface(operands, surface),
            // A cache policy is opaque, and no access reads it here.
            Op::CreatePolicy => self.lanewise(operands.get(..1)?, &[Type::B64], |_| 0),

            Op::Barrier(barrier) => self.barrier(operands, barrier),
            Op::ClusterBarrier(barrier) => self.cluster_barrier(barrier),
            Op::Fence(fence) => self.fence(fence),
            Op::Mbarrier(mbarrier) => self.mbarrier(operands, mbarrier),
            Op::Warp(warp) => self.warp(operands, warp),
            Op::ActiveMask => self.active_mask(operands),

            Op::Mma(mma) => self.mma(operands, mma),
            Op::MatrixTile(tile) => self.move_tile(operands, tile),
            Op::MatrixRows(rows) => self.move_rows(it, rows),
            Op::Wgmma(mma) => self.wgmma(it, mma),
            Op::WaitGroup(WaitGroup { group: AsyncGroup::Wgmma, .. }) => self.wait_for_warpgroup(block),
            Op::TransposeMatrix => self.transpose(operands),

            Op::Branch | Op::IndexedBranch => self.branch(it, block),
            Op::Call => self.call(it),
            op @ (Op::Return | Op::Exit | Op::Trap | Op::Breakpoint | Op::Sleep) => self.halt(op),
            Op::Alloca(ty) | Op::StackSave(ty) | Op::StackRestore(ty) => self.stack(it, ty),

            // Hints, and waits for what has always finished here.
            Op::CommitGroup(_)
            | Op::WaitGroup(_)
            | Op::WgmmaFence
            | Op::LaunchDependents
            | Op::WaitForPrerequisites
            | Op::CacheHint
            | Op::Discard
            | Op::PerformanceEvent
            | Op::SetMaxRegisters => Some(()),
            _ => None,
        }
    }

    fn emit(&mut self, action: Action) {
        let (issued, shadow) = (std::mem::take(&mut self.issued), std::mem::take(&mut self.shadow).into());
        self.ops.push(MicroOp { action, guard: self.guard, shadow, issued, line: self.line, jit: None });
    }

    fn push(&mut self, step: Step) {
        let part = Part { step, shadow: Box::default(), line: self.line, issued: self.issued, form: None };
        self.emit(Action::Run(vec![part]));
    }

    /// Says what the step that was just pushed does.
    fn describe(&mut self, form: Form) {
        if let Some(MicroOp { action: Action::Run(parts), .. }) = self.ops.last_mut()
            && let [part] = &mut parts[..]
        {
            part.form = Some(Box::new(form));
        }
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
