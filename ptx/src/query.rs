//! Questions that every user of the tree asks of it.

use crate::*;

impl Module {
    /// Its functions, declarations included.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.items.iter().filter_map(|item| if let Item::Function(function) = item { Some(function) } else { None })
    }

    /// Its functions, to change.
    pub fn functions_mut(&mut self) -> impl Iterator<Item = &mut Function> {
        self.items.iter_mut().filter_map(|item| if let Item::Function(function) = item { Some(function) } else { None })
    }

    /// Its module-scope variables.
    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.items.iter().filter_map(|item| if let Item::Variable(variable) = item { Some(variable) } else { None })
    }

    /// The section with this name, such as `.debug_str`.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.items.iter().find_map(|item| match item {
            Item::Section(section) if section.name == name => Some(section),
            _ => None,
        })
    }

    /// The number of its target: 90 for `sm_90a`.
    pub fn sm(&self) -> Option<u32> {
        let digits = self.target.iter().find_map(|word| word.strip_prefix("sm_").or(word.strip_prefix("compute_")))?;
        digits.trim_end_matches(char::is_alphabetic).parse().ok()
    }
}

impl Function {
    /// The numbers of a directive such as `maxntid`.
    pub fn tuning(&self, name: &str) -> Option<&[u64]> {
        self.directives.iter().find_map(|directive| match directive {
            Directive::Tuning(found, values) if found == name => Some(values.as_slice()),
            _ => None,
        })
    }

    /// Where each parameter lies in the parameter block, and the block's size.
    pub fn param_layout(&self) -> (Vec<u64>, u64) {
        let mut end = 0u64;
        let mut place = |param: &Variable| {
            let offset = end.next_multiple_of(param.alignment());
            end = offset + param.size();
            offset
        };
        (self.params.iter().map(&mut place).collect(), end)
    }
}

impl Variable {
    /// A scalar with nothing special about it.
    pub fn scalar(space: StateSpace, ty: Type, name: Name) -> Self {
        Self {
            linkage: Linkage::Internal,
            space,
            attribute: None,
            align: None,
            vector: 1,
            ty,
            pointer: None,
            name,
            dimensions: Vec::new(),
            initializer: None,
            line: Line(0),
        }
    }

    /// Its size in bytes, which the parser keeps below 2^40; 0 for an array of unknown length.
    pub fn size(&self) -> u64 {
        self.dimensions.iter().fold(self.element_size(), |size, &length| size.saturating_mul(length))
    }

    /// The size of one scalar or vector.
    pub fn element_size(&self) -> u64 {
        self.ty.size() * u64::from(self.vector)
    }

    /// Its alignment, stated or natural.
    pub fn alignment(&self) -> u64 {
        self.align.unwrap_or(0).max(self.element_size())
    }

    /// Whether it stands for the launch's dynamic shared memory.
    pub fn is_dynamic_shared(&self) -> bool {
        self.space == StateSpace::Shared && (self.linkage == Linkage::Extern || self.size() == 0)
    }
}

impl Body {
    /// Its instructions.
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.statements.iter().filter_map(Statement::instruction)
    }

    /// The variables that it declares.
    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.statements.iter().filter_map(|statement| match statement {
            Statement::Variable(variable) => Some(&**variable),
            _ => None,
        })
    }

    /// The declaration of `reg`.
    #[inline]
    pub fn register(&self, reg: Reg) -> &Register {
        &self.registers[reg.0 as usize]
    }
}

impl Statement {
    /// The instruction, if it is one.
    #[inline]
    pub fn instruction(&self) -> Option<&Instruction> {
        if let Self::Instruction(instruction) = self { Some(instruction) } else { None }
    }
}

/// The parts of a `call`.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// Registers or `.param` variables.
    pub results: &'a [Operand],
    /// A symbol, or a register that holds a function's address.
    pub callee: &'a Operand,
    /// Registers, constants or `.param` variables.
    pub arguments: &'a [Operand],
}

impl<'a> Call<'a> {
    /// The callee of a direct call.
    pub fn name(&self) -> Option<&'a Name> {
        if let Operand::Symbol(name, _) = self.callee { Some(name) } else { None }
    }
}

impl Instruction {
    /// Its parts, if it is a call.
    #[inline]
    pub fn as_call(&self) -> Option<Call<'_>> {
        if self.op() != Op::Call {
            return None;
        }
        let (results, rest) = match self.operands.as_slice() {
            [Operand::List(results), rest @ ..] => (results.as_slice(), rest),
            rest => (&[][..], rest),
        };
        let arguments = if let Some(Operand::List(arguments)) = rest.get(1) { arguments.as_slice() } else { &[] };
        Some(Call { results, callee: rest.first()?, arguments })
    }
}

/// The N of the modifier `vN`.
pub(crate) fn vector_length(word: &str) -> Option<u32> {
    match word {
        "v2" => Some(2),
        "v4" => Some(4),
        "v8" => Some(8),
        _ => None,
    }
}

impl Operand {
    /// An integer literal.
    pub fn int(value: i64) -> Self {
        Self::Constant(Constant::Int(value))
    }

    /// Calls `visit` on every operand in it that holds no other.
    pub fn for_each_leaf<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        match self {
            Self::Address(inner, _) | Self::Negated(inner) => inner.for_each_leaf(visit),
            Self::Coordinates(all) | Self::Vector(all) | Self::List(all) => {
                all.iter().for_each(|one| one.for_each_leaf(visit))
            }
            Self::Pair(both) => both.iter().for_each(|one| one.for_each_leaf(visit)),
            leaf => visit(leaf),
        }
    }

    /// [`Operand::for_each_leaf`], to change them.
    pub fn for_each_leaf_mut(&mut self, visit: &mut impl FnMut(&mut Self)) {
        match self {
            Self::Address(inner, _) | Self::Negated(inner) => inner.for_each_leaf_mut(visit),
            Self::Coordinates(all) | Self::Vector(all) | Self::List(all) => {
                all.iter_mut().for_each(|one| one.for_each_leaf_mut(visit));
            }
            Self::Pair(both) => both.iter_mut().for_each(|one| one.for_each_leaf_mut(visit)),
            leaf => visit(leaf),
        }
    }

    /// Calls `visit` on every register in it.
    #[inline]
    pub fn for_each_register(&self, visit: &mut impl FnMut(Reg)) {
        match self {
            Self::Register(reg) => visit(*reg),
            Self::Constant(_) => {}
            _ => self.for_each_leaf(&mut |leaf| leaf.register().into_iter().for_each(&mut *visit)),
        }
    }

    /// The register that a leaf names, whole or in part.
    #[inline]
    pub fn register(&self) -> Option<Reg> {
        match self {
            Self::Register(reg) | Self::Part(reg, _) | Self::Not(reg) => Some(*reg),
            _ => None,
        }
    }
}
