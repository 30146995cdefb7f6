//! Where a function keeps its registers, `.param` variables and local variables.
//!
//! `.param` variables are rows, like registers, which makes a call a few row copies. One whose address is taken lives
//! in local memory instead. Most of a compiler's registers live within one basic block; those share rows, which keeps
//! a warp in the cache.

use ptxsan_ptx::{Body, Function, Instruction, Name, Op, Operand, Reg, Register, StateSpace, Type, Variable};
use rustc_hash::{FxHashMap, FxHashSet};

use super::order::Flow;
use crate::memory::{LOCAL_END, PARAM_END};
use crate::registers::{Predicate, Slot, Span, words};

/// The first predicates of every frame, for results that are thrown away or used within one instruction.
pub const SCRATCH_PREDICATES: usize = 3;

/// The local variables of one function.
pub struct LocalLayout<'a> {
    pub offsets: FxHashMap<&'a Name, u32>,
    /// A multiple of 16. One that no stack can hold is cut to [`LOCAL_END`].
    pub size: u32,
    pub alignment: u32,
}

impl<'a> LocalLayout<'a> {
    pub fn of(function: &'a Function) -> Self {
        let mut layout = Self { offsets: FxHashMap::default(), size: 0, alignment: 16 };
        let Some(body) = &function.body else { return layout };
        let mut address_taken = FxHashSet::default();
        for it in body.instructions() {
            if let [_, Operand::Symbol(name, _)] = &it.operands[..]
                && it.as_call().is_none()
            {
                address_taken.insert(name);
            }
        }
        let formals = function.results.iter().chain(&function.params).filter(|_| !function.is_kernel);
        let spilled =
            formals.filter(|formal| formal.space == StateSpace::Param && address_taken.contains(&formal.name));
        for variable in body.variables().filter(|variable| variable.space == StateSpace::Local).chain(spilled) {
            let bounded = |bytes: u64| bytes.min(LOCAL_END.into()) as u32;
            let alignment = bounded(variable.alignment()).next_power_of_two();
            // A parameter is copied in whole words.
            let alignment = if variable.space == StateSpace::Param { alignment.max(4) } else { alignment };
            let offset = layout.size.next_multiple_of(alignment);
            layout.offsets.insert(&variable.name, offset);
            layout.size = bounded(u64::from(offset) + variable.size());
            layout.alignment = layout.alignment.max(alignment);
        }
        layout.size = layout.size.next_multiple_of(16);
        layout
    }
}

#[derive(Clone, Copy)]
enum Assignment {
    Unplaced,
    Rows(usize),
    Predicate(usize),
}

pub struct Frame<'a> {
    registers: &'a [Register],
    homes: Vec<Assignment>,
    /// Every `.param` variable but a kernel's parameters.
    pub variables: FxHashMap<&'a Name, Span>,
    /// The offset of each in the parameter block.
    pub kernel_parameters: FxHashMap<&'a Name, u64>,
    pub locals: LocalLayout<'a>,
    pub parameters: Vec<Span>,
    pub results: Vec<Span>,
    /// In a function with `alloca`, the bytes that it has taken below its local variables.
    pub allocated: Option<Slot>,
    pub rows: usize,
    pub predicates: usize,
}

/// Where a register appears.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LiveRange {
    Unseen,
    /// Wholly written before it is read, and last named by this instruction of the same block.
    Local {
        block: usize,
        last: usize,
    },
    Global,
}

fn rows_of(register: &Register) -> usize {
    words(register.ty.size()) * register.vector as usize
}

pub fn for_each_register(operands: &[Operand], mut visit: impl FnMut(Reg, bool)) {
    for operand in operands {
        operand.for_each_leaf(&mut |leaf| {
            leaf.register().into_iter().for_each(|reg| visit(reg, matches!(leaf, Operand::Register(_))));
        });
    }
}

/// How many operands, from the first, every thread that runs `it` is sure to overwrite.
pub fn overwritten(it: &Instruction) -> usize {
    if it.overwrites_destinations() { it.destinations().len() } else { 0 }
}

fn lives(body: &Body, flow: &Flow<'_>) -> Vec<LiveRange> {
    let mut lives = vec![LiveRange::Unseen; body.registers.len()];
    for (block, instructions) in flow.blocks.iter().enumerate() {
        for (last, it) in instructions.iter().enumerate() {
            let (written, read) = it.operands.split_at(overwritten(it));
            for (operands, is_written) in [(read, false), (written, true)] {
                for_each_register(operands, |reg, is_whole| {
                    let life = &mut lives[reg.0 as usize];
                    *life = match *life {
                        LiveRange::Unseen if is_written && is_whole => LiveRange::Local { block, last },
                        LiveRange::Local { block: own, .. } if own == block => LiveRange::Local { block, last },
                        _ => LiveRange::Global,
                    };
                });
            }
        }
    }
    lives
}

impl<'a> Frame<'a> {
    /// The registers from `first_fixed` on are the preamble's.
    pub fn new(function: &'a Function, body: &'a Body, flow: &Flow<'_>, first_fixed: usize) -> Self {
        let mut frame = Self {
            registers: &body.registers,
            homes: vec![Assignment::Unplaced; body.registers.len()],
            variables: FxHashMap::default(),
            kernel_parameters: FxHashMap::default(),
            locals: LocalLayout::of(function),
            parameters: Vec::new(),
            results: Vec::new(),
            allocated: None,
            rows: 0,
            predicates: SCRATCH_PREDICATES,
        };
        frame.place_registers(body, flow, first_fixed);
        if function.is_kernel {
            frame.kernel_parameters =
                function.params.iter().map(|param| &param.name).zip(function.param_layout().0).collect();
        } else {
            frame.results = function.results.iter().map(|formal| frame.place_formal(formal)).collect();
            frame.parameters = function.params.iter().map(|formal| frame.place_formal(formal)).collect();
        }
        for variable in body.variables().filter(|variable| variable.space == StateSpace::Param) {
            frame.place_variable(variable);
        }
        if body.instructions().any(|it| matches!(it.op(), Op::Alloca(_))) {
            frame.allocated = Some(Slot::frame(frame.take(1)));
        }
        frame
    }

    fn take(&mut self, rows: usize) -> usize {
        self.rows += rows;
        self.rows - rows
    }

    fn place_registers(&mut self, body: &Body, flow: &Flow<'_>, first_fixed: usize) {
        let mut lives = lives(body, flow);
        for (index, register) in body.registers.iter().enumerate() {
            if register.ty == Type::Pred {
                self.homes[index] = Assignment::Predicate(self.predicates);
                self.predicates += 1;
                lives[index] = LiveRange::Global;
            } else if register.is_parameter || index >= first_fixed || lives[index] == LiveRange::Global {
                self.homes[index] = Assignment::Rows(self.take(rows_of(register)));
                lives[index] = LiveRange::Global;
            }
        }
        // By size. Rows are freed only after their last instruction, so its results never overlap its sources.
        let mut free = FxHashMap::<usize, Vec<usize>>::default();
        for (block, instructions) in flow.blocks.iter().enumerate() {
            for (last, it) in instructions.iter().enumerate() {
                for_each_register(&it.operands, |Reg(index), _| {
                    if let Assignment::Unplaced = self.homes[index as usize] {
                        let rows = rows_of(&body.registers[index as usize]);
                        let row = free.entry(rows).or_default().pop().unwrap_or_else(|| self.take(rows));
                        self.homes[index as usize] = Assignment::Rows(row);
                    }
                });
                for_each_register(&it.operands, |reg, _| {
                    let life = &mut lives[reg.0 as usize];
                    if let (true, Assignment::Rows(row)) =
                        (*life == LiveRange::Local { block, last }, self.homes[reg.0 as usize])
                    {
                        free.entry(rows_of(body.register(reg))).or_default().push(row);
                        *life = LiveRange::Unseen;
                    }
                });
            }
        }
    }

    fn place_formal(&mut self, formal: &'a Variable) -> Span {
        let is_it = |register: &Register| register.is_parameter && register.name == formal.name;
        let register = (formal.space == StateSpace::Reg).then(|| self.registers.iter().position(is_it)).flatten();
        register.and_then(|index| self.register(Reg(index as u32))).unwrap_or_else(|| self.place_variable(formal))
    }

    fn place_variable(&mut self, variable: &'a Variable) -> Span {
        let words = words(variable.size().min(PARAM_END.into()));
        let span = Span { slot: Slot::frame(self.take(words)), words };
        self.variables.insert(&variable.name, span);
        span
    }

    /// The rows of a register that is not a predicate.
    pub fn register(&self, reg: Reg) -> Option<Span> {
        let Assignment::Rows(row) = self.homes[reg.0 as usize] else { return None };
        Some(Span { slot: Slot::frame(row), words: rows_of(&self.registers[reg.0 as usize]) })
    }

    pub fn predicate(&self, reg: Reg) -> Option<Predicate> {
        let Assignment::Predicate(index) = self.homes[reg.0 as usize] else { return None };
        Some(Predicate::register(index))
    }
}
