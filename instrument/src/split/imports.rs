//! Lets an entry that is a module of its own use the variables of the program's image.
//!
//! It reads their addresses from an array in its constant bank, as ptxas does for a module's own variables. The host fills
//! that array, so the text is the same in every run and the driver can cache it.
//!
//! No instruction reaches the constant bank of another module, but the bank lies in global memory. So an address in `.const`
//! stays an offset in the image's bank, and each use of one adds the bank's start. That happens after the checks are in,
//! which therefore see constants as they do in a whole module.

use ptxsan_ptx::op::Space;
use ptxsan_ptx::{
    Body, Constant, Initial, Instruction, Item, Line, Linkage, Mnemonic, Module, Name, Op, Operand, Reg, Register,
    StateSpace, Statement, Type, Variable,
};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

/// The `.const` array of `u64` that takes the result of [`Imports::resolve`].
pub const IMPORTS_SYMBOL: &str = "__ptxsan_imports";

/// Places in that array. The addresses of the variables follow.
const BANK_START: usize = 0;
const BANK_SIZE: usize = 1;
const FIRST_VARIABLE: usize = 2;

/// How the names of the added registers start. By them, the CPU device knows the load of a variable and of a constant.
const TEMPORARY: &str = "%san_import";
const CONSTANT_ADDRESS: &str = "%san_constant";

/// The variables that a kernel takes from the program's image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Imports {
    globals: Vec<String>,
    /// All that the image has, if the kernel uses any.
    constants: Vec<String>,
}

impl Imports {
    pub(super) fn new(globals: &[&Variable], constants: &[&Variable]) -> Self {
        let names = |variables: &[&Variable]| variables.iter().map(|variable| variable.name.to_string()).collect();
        Self { globals: names(globals), constants: names(constants) }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.symbols().next().is_none()
    }

    fn symbols(&self) -> impl Iterator<Item = &str> {
        self.globals.iter().chain(&self.constants).map(String::as_str)
    }

    /// The content of [`IMPORTS_SYMBOL`], given the address and size that `find` has for each symbol. With no imports, there
    /// is none.
    pub fn resolve<E>(&self, find: impl FnMut(&str) -> Result<(u64, u64), E>) -> Result<Vec<u64>, E> {
        let found = self.symbols().map(find).collect::<Result<Vec<_>, E>>()?;
        let constants = &found[self.globals.len()..];
        let start = constants.iter().map(|&(address, _)| address).min().unwrap_or(0);
        let end = constants.iter().map(|&(address, size)| address + size).max().unwrap_or(0);
        let bank = [start, end - start].into_iter().filter(|_| !found.is_empty());
        Ok(bank.chain(found.iter().map(|&(address, _)| address)).collect())
    }

    /// The module without its own copies of the variables.
    pub(super) fn apply(&self, mut module: Module) -> Module {
        let slots: FxHashMap<&str, usize> = self.symbols().zip(FIRST_VARIABLE..).collect();
        module.items.retain(|item| !matches!(item, Item::Variable(it) if slots.contains_key(it.name.as_str())));
        for item in &mut module.items {
            match item {
                // That is the list of addresses to register, and the image's variables are registered already.
                Item::Variable(variable) => (variable.initializer.iter_mut().flatten())
                    .filter(|initial| matches!(initial, Initial::Address(to) if slots.contains_key(to.symbol.as_str())))
                    .for_each(|initial| *initial = Initial::Constant(Constant::Int(0))),
                Item::Function(function) => {
                    let Some(body) = &mut function.body else { continue };
                    let own = function.params.iter().chain(&function.results).chain(body.variables());
                    let hidden = own.map(|variable| variable.name.clone()).collect();
                    let (statements, prologue, known) = Default::default();
                    Rewriter { imports: self, slots: &slots, hidden, body, statements, prologue, known }.run();
                }
                _ => {}
            }
        }
        let array = Variable {
            linkage: Linkage::Visible,
            dimensions: vec![(FIRST_VARIABLE + self.symbols().count()) as u64],
            ..Variable::scalar(StateSpace::Const, Type::U64, IMPORTS_SYMBOL.into())
        };
        module.items.insert(0, Item::Variable(array));
        module
    }
}

/// A value that a function works out once, at its start.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Value {
    slot: usize,
    offset: i64,
    /// Whether it counts from the start of the bank.
    is_in_bank: bool,
    ty: Type,
}

impl Value {
    fn of(slot: usize) -> Self {
        Self { slot, offset: 0, is_in_bank: false, ty: Type::U64 }
    }
}

struct Rewriter<'a> {
    imports: &'a Imports,
    slots: &'a FxHashMap<&'a str, usize>,
    /// The function's own names, which win over the module's.
    hidden: FxHashSet<Name>,
    body: &'a mut Body,
    statements: Vec<Statement>,
    prologue: Vec<Statement>,
    known: FxHashMap<Value, Operand>,
}

fn statement(mnemonic: &str, operands: Vec<Operand>) -> Statement {
    Statement::Instruction(Instruction { guard: None, mnemonic: Mnemonic::new(mnemonic), operands, line: Line(0) })
}

impl Rewriter<'_> {
    fn run(mut self) {
        for mut statement in std::mem::take(&mut self.body.statements) {
            // A pragma speaks of the instruction behind it.
            let pragmas = self.statements.iter().rev().take_while(|it| matches!(it, Statement::Pragma(_))).count();
            let pragmas = self.statements.split_off(self.statements.len() - pragmas);
            if let Statement::Instruction(instruction) = &mut statement {
                if !self.imports.constants.is_empty() {
                    self.redirect_bank(instruction);
                }
                self.replace_symbols(instruction);
            }
            self.statements.extend(pragmas.into_iter().chain([statement]));
        }
        self.prologue.append(&mut self.statements);
        self.body.statements = self.prologue;
    }

    fn slot(&self, name: &Name) -> Option<usize> {
        self.slots.get(name.as_str()).copied().filter(|_| !self.hidden.contains(name))
    }

    /// A constant that is still named in brackets is the address of a generic access.
    fn replace_symbols(&mut self, instruction: &mut Instruction) {
        let ty = if instruction.ty().is_some_and(|ty| ty.size() == 4) { Type::U32 } else { Type::U64 };
        for operand in &mut instruction.operands {
            let is_bare = matches!(operand, Operand::Symbol(..));
            operand.for_each_leaf_mut(&mut |leaf| {
                if let Operand::Symbol(name, offset) = leaf
                    && let Some(slot) = self.slot(name)
                {
                    let is_in_bank = is_bare && slot >= FIRST_VARIABLE + self.imports.globals.len();
                    let ty = if is_in_bank { ty } else { Type::U64 };
                    *leaf = self.value(Value { slot, offset: *offset, is_in_bank, ty });
                }
            });
        }
    }

    fn redirect_bank(&mut self, instruction: &mut Instruction) {
        let mnemonic = match (instruction.op(), &mut instruction.operands[..]) {
            (Op::Load(access), [_, Operand::Address(base, _), ..]) if access.space == Space::Const => {
                let address = self.in_global_memory((**base).clone());
                **base = self.register(CONSTANT_ADDRESS, Type::U64);
                self.statements.push(statement("mov.u64", vec![(**base).clone(), address]));
                let vector = if access.vector > 1 { format!(".v{}", access.vector) } else { String::new() };
                format!("ld.global.nc{vector}.{}", access.ty.name())
            }
            (Op::ToGeneric(Space::Const, _), [_, offset]) => {
                *offset = self.in_global_memory(offset.clone());
                "mov.u64".into()
            }
            (Op::FromGeneric(Space::Const, _), [_, _]) => {
                instruction.operands.push(self.value(Value::of(BANK_START)));
                "sub.u64".into()
            }
            (Op::IsInSpace(Space::Const), [_, address]) => {
                let start = self.value(Value::of(BANK_START));
                *address = self.compute("sub.u64", Type::U64, vec![address.clone(), start]);
                instruction.operands.push(self.value(Value::of(BANK_SIZE)));
                "setp.lt.u64".into()
            }
            _ => return,
        };
        instruction.mnemonic = Mnemonic::new(mnemonic);
    }

    /// Only the low 32 bits of an offset count, whatever the width of its register.
    fn in_global_memory(&mut self, offset: Operand) -> Operand {
        let low = match &offset {
            Operand::Register(reg) if self.body.register(*reg).ty.size() == 8 => {
                self.compute("cvt.u32.u64", Type::U32, vec![offset])
            }
            Operand::Symbol(name, bytes) if let Some(slot) = self.slot(name) => {
                return self.value(Value { offset: *bytes, ..Value::of(slot) });
            }
            _ => offset,
        };
        let start = self.value(Value::of(BANK_START));
        self.compute("mad.wide.s32", Type::U64, vec![low, Operand::int(1), start])
    }

    fn value(&mut self, value: Value) -> Operand {
        if let Some(known) = self.known.get(&value) {
            return known.clone();
        }
        let (mnemonic, sources) = match value {
            Value { ty: Type::U32, .. } => ("cvt.u32.u64", vec![self.value(Value { ty: Type::U64, ..value })]),
            Value { is_in_bank: true, .. } => {
                let address = self.value(Value { is_in_bank: false, ..value });
                ("sub.u64", vec![address, self.value(Value::of(BANK_START))])
            }
            Value { offset: 0, slot, .. } => {
                let array = Box::new(Operand::Symbol(IMPORTS_SYMBOL.into(), 0));
                ("ld.const.u64", vec![Operand::Address(array, 8 * slot as i64)])
            }
            Value { offset, slot, .. } => ("add.u64", vec![self.value(Value::of(slot)), Operand::int(offset)]),
        };
        let result = self.register(TEMPORARY, value.ty);
        self.prologue.push(statement(mnemonic, [vec![result.clone()], sources].concat()));
        self.known.entry(value).or_insert(result).clone()
    }

    fn compute(&mut self, mnemonic: &str, ty: Type, sources: Vec<Operand>) -> Operand {
        let result = self.register(TEMPORARY, ty);
        self.statements.push(statement(mnemonic, [vec![result.clone()], sources].concat()));
        result
    }

    fn register(&mut self, prefix: &str, ty: Type) -> Operand {
        let index = self.body.registers.len();
        let name = format!("{prefix}{index}").into();
        self.body.registers.push(Register { name, ty, vector: 1, is_parameter: false });
        Operand::Register(Reg(index as u32))
    }
}
