//! A body under construction.

use ptxsan_ptx::{
    Body, Guard, Instruction, Label, Line, Name, Operand, Reg, Register, StateSpace, Statement, Type, Variable,
};
use smol_str::format_smolstr;

pub(super) struct Code {
    /// The original's registers and labels and the added ones, and the statements being written.
    pub body: Body,
    /// Registers that hold nothing from one check to the next, and whether each is in use.
    pub scratch: Vec<(Reg, bool)>,
    variables: u32,
}

/// The unsigned type of an address register of `bytes` bytes.
pub(super) fn unsigned(bytes: u64) -> Type {
    if bytes == 8 { Type::U64 } else { Type::U32 }
}

pub(super) fn aligned_bytes(name: Name, length: u64) -> Variable {
    Variable { align: Some(16), dimensions: vec![length], ..Variable::scalar(StateSpace::Param, Type::B8, name) }
}

pub(super) fn symbol(name: &str) -> Operand {
    Operand::Symbol(name.into(), 0)
}

pub(super) fn at(name: &str, offset: u64) -> Operand {
    Operand::Address(Box::new(symbol(name)), offset as i64)
}

pub(super) fn when(predicate: Reg, holds: bool) -> Option<Guard> {
    Some(Guard { predicate, negated: !holds })
}

impl Code {
    pub fn new(original: &Body) -> Self {
        let statements = Vec::with_capacity(original.statements.len() * 2);
        Self {
            body: Body { registers: original.registers.clone(), labels: original.labels.clone(), statements },
            scratch: Vec::new(),
            variables: 0,
        }
    }

    /// A register of its own.
    pub fn register(&mut self, ty: Type) -> Reg {
        let reg = Reg(self.body.registers.len() as u32);
        self.body.registers.push(Register {
            name: format_smolstr!("%san{}_", reg.0),
            ty,
            vector: 1,
            is_parameter: false,
        });
        reg
    }

    /// A register until [`Code::release_scratch`].
    pub fn scratch(&mut self, ty: Type) -> Reg {
        let free = self.scratch.iter_mut().find(|(reg, in_use)| !in_use && self.body.register(*reg).ty == ty);
        if let Some((reg, in_use)) = free {
            *in_use = true;
            return *reg;
        }
        let reg = self.register(ty);
        self.scratch.push((reg, true));
        reg
    }

    pub fn release_scratch(&mut self) {
        self.scratch.iter_mut().for_each(|(_, in_use)| *in_use = false);
    }

    pub fn label(&mut self) -> Label {
        let label = Label(self.body.labels.len() as u32);
        self.body.labels.push(format_smolstr!("$san{}_", label.0));
        label
    }

    /// Declares a `.param` variable for the result of a call, and returns its name.
    pub fn result(&mut self, bytes: u64) -> Name {
        self.variables += 1;
        let name = format_smolstr!("__ptxsan_result{}", self.variables);
        self.push(Statement::Variable(Box::new(aligned_bytes(name.clone(), bytes))));
        name
    }

    pub fn push(&mut self, statement: Statement) {
        self.body.statements.push(statement);
    }

    pub fn guarded(&mut self, guard: Option<Guard>, mnemonic: impl Into<Name>, operands: impl Into<Vec<Operand>>) {
        self.push(Statement::Instruction(Instruction {
            guard,
            mnemonic: mnemonic.into(),
            operands: operands.into(),
            line: Line(0),
        }));
    }

    /// `operation.type to, sources…`, in the type of `to`.
    pub fn assign(&mut self, to: Reg, operation: &str, sources: impl IntoIterator<Item = Operand>) -> Operand {
        let mnemonic = format_smolstr!("{operation}.{}", self.body.register(to).ty.name());
        self.guarded(None, mnemonic, [Operand::Register(to)].into_iter().chain(sources).collect::<Vec<_>>());
        Operand::Register(to)
    }

    /// [`Code::assign`] to a scratch register.
    pub fn compute(&mut self, ty: Type, operation: &str, sources: impl IntoIterator<Item = Operand>) -> Operand {
        let to = self.scratch(ty);
        self.assign(to, operation, sources)
    }

    /// `value + constant`, at no cost where that is 0.
    pub fn plus(&mut self, ty: Type, value: Operand, constant: i64) -> Operand {
        match value {
            _ if constant == 0 => value,
            Operand::Constant(ptxsan_ptx::Constant::Int(value)) => Operand::int(value.wrapping_add(constant)),
            _ => self.compute(ty, "add", [value, Operand::int(constant)]),
        }
    }

    /// An unsigned `value` of `bytes` bytes, in 64 bits.
    pub fn widen(&mut self, value: Operand, bytes: u64) -> Operand {
        let wide = Operand::Register(self.scratch(Type::U64));
        self.guarded(None, format_smolstr!("cvt.u64.u{}", 8 * bytes), [wide.clone(), value]);
        wide
    }

    /// An unsigned operand of any width, in 64 bits.
    pub fn as_wide(&mut self, value: &Operand) -> Operand {
        match value.register().map(|reg| self.body.register(reg).ty.size()) {
            None | Some(8) => value.clone(),
            Some(bytes) => self.widen(value.clone(), bytes),
        }
    }

    pub fn branch(&mut self, guard: Option<Guard>, target: Label) {
        self.guarded(guard, "bra", [Operand::Label(target)]);
    }

    pub fn call(&mut self, guard: Option<Guard>, results: Vec<Operand>, callee: Operand, arguments: Vec<Operand>) {
        let results = (!results.is_empty()).then_some(Operand::List(results));
        self.guarded(guard, "call", results.into_iter().chain([callee, Operand::List(arguments)]).collect::<Vec<_>>());
    }
}
