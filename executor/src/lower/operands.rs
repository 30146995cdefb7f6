//! Operands as rows and predicates. This is where a register is checked to be as wide as its use, which the unchecked
//! accesses of `registers.rs` rely on.

use ptxsan_ptx::op::Space;
use ptxsan_ptx::{Constant, Name, Operand, Type};

use super::Lowering;
use crate::code::vectorized;
use crate::context::Context;
use crate::float::Format;
use crate::memory::{Address, in_block};
use crate::program::Symbol;
use crate::registers::{Predicate, Row, Slot, Span, Value, each, words};

/// The bits of a literal used as a `ty`.
pub fn literal(constant: Constant, ty: Type) -> u64 {
    match (constant, Format::of(ty)) {
        (Constant::Int(value), _) if matches!(ty, Type::F32 | Type::F64) => {
            literal(Constant::F64((value as f64).to_bits()), ty)
        }
        (Constant::Int(value), _) => value as u64,
        (Constant::F32(bits), None | Some((Format::F32, _))) => bits.into(),
        (Constant::F32(bits), Some((format, _))) => format.encode(f32::from_bits(bits).into()),
        (Constant::F64(bits), Some((format, _))) => format.encode(f64::from_bits(bits)),
        (Constant::F64(bits), None) if ty.size() == 4 => Format::F32.encode(f64::from_bits(bits)),
        (Constant::F64(bits), None) => bits,
    }
}

/// The two parts of `d|p`; the second is a sink where there is only `d`.
pub fn pair(operand: &Operand) -> [&Operand; 2] {
    match operand {
        Operand::Pair(both) => [&both[0], &both[1]],
        alone => [alone, &Operand::Sink],
    }
}

impl Lowering<'_> {
    /// Rows that last until the end of the instruction.
    pub(super) fn scratch(&mut self, words: usize) -> Span {
        let slot = Slot::frame(self.frame.rows + self.scratch);
        self.scratch += words;
        self.most_scratch = self.most_scratch.max(self.scratch);
        Span { slot, words }
    }

    pub(super) fn constant(&mut self, bits: u64) -> Span {
        let row = *self.literals.entry(bits).or_insert_with(|| {
            self.constants.extend([Row::splat(bits as u32), Row::splat((bits >> 32) as u32)]);
            self.constants.len() - 2
        });
        Span { slot: Slot::constant(row), words: 2 }
    }

    /// Rows that hold a value which is the same in all lanes, and is known only when the op runs.
    pub(super) fn uniform(&mut self, value: impl Fn(&mut Context<'_>) -> u64 + Send + Sync + 'static) -> Span {
        let to = self.destination.take().unwrap_or_else(|| self.scratch(2));
        self.push(vectorized(
            #[inline(always)]
            move |context, lanes| {
                let value = value(context);
                context.registers.write(to.slot, &Row::splat(value as u32), lanes);
                if to.words > 1 {
                    context.registers.write(to.slot.word(1), &Row::splat((value >> 32) as u32), lanes);
                }
                Ok(())
            },
        ));
        to
    }

    /// The rows of a register, or of one element of a vector register.
    pub(super) fn register(&self, operand: &Operand) -> Option<Span> {
        match operand {
            Operand::Register(reg) => self.frame.register(*reg),
            Operand::Part(reg, name) => {
                let index = ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|part| part == name)? % 4;
                self.vector_elements(*reg)?.get(index).copied()
            }
            _ => None,
        }
    }

    fn vector_elements(&self, reg: ptxsan_ptx::Reg) -> Option<Vec<Span>> {
        let (whole, register) = (self.frame.register(reg)?, self.body.register(reg));
        let words = words(register.ty.size());
        Some((0..register.vector as usize).map(|index| Span { slot: whole.slot.word(index * words), words }).collect())
    }

    /// Rows, at least as many as `ty` takes, that hold the operand's value.
    pub(super) fn source(&mut self, operand: &Operand, ty: Type) -> Option<Span> {
        let span = match operand {
            Operand::Constant(constant) => self.constant(literal(*constant, ty)),
            Operand::Special(name) => self.special(name)?,
            Operand::Symbol(name, offset) => self.symbol(name, *offset)?.0,
            register => self.register(register)?,
        };
        (span.words >= words(ty.size())).then_some(span)
    }

    /// The rows, at least as many as `ty` takes, that a result goes to.
    pub(super) fn target(&mut self, operand: &Operand, ty: Type) -> Option<Span> {
        let span = if *operand == Operand::Sink { self.scratch(words(ty.size())) } else { self.register(operand)? };
        (span.words >= words(ty.size())).then_some(span)
    }

    /// The elements of `{a, b}`, of a vector register, or of a scalar, each through `place`.
    fn elements(
        &mut self,
        operand: &Operand,
        ty: Type,
        place: fn(&mut Self, &Operand, Type) -> Option<Span>,
    ) -> Option<Vec<Span>> {
        match operand {
            Operand::Vector(elements) => elements.iter().map(|element| place(self, element, ty)).collect(),
            Operand::Register(reg) => {
                self.vector_elements(*reg).filter(|all| all.iter().all(|one| one.words >= words(ty.size())))
            }
            scalar => Some(vec![place(self, scalar, ty)?]),
        }
    }

    pub(super) fn sources(&mut self, operand: &Operand, ty: Type) -> Option<Vec<Span>> {
        self.elements(operand, ty, |lowering, element, ty| match element {
            Operand::Sink => Some(lowering.scratch(words(ty.size()))),
            _ => lowering.source(element, ty),
        })
    }

    pub(super) fn targets(&mut self, operand: &Operand, ty: Type) -> Option<Vec<Span>> {
        self.elements(operand, ty, Self::target)
    }

    pub(super) fn value(&mut self, operand: &Operand, ty: Type) -> Option<Value> {
        Some(Value::new(self.source(operand, ty)?, ty))
    }

    pub(super) fn predicate(&self, operand: &Operand) -> Option<Predicate> {
        match *operand {
            Operand::Register(reg) => self.frame.predicate(reg),
            Operand::Not(reg) => Some(self.frame.predicate(reg)?.negated_if(true)),
            Operand::Constant(Constant::Int(value)) => Some(Predicate::TRUE.negated_if(value == 0)),
            _ => None,
        }
    }

    pub(super) fn target_predicate(&self, operand: &Operand) -> Option<Predicate> {
        match *operand {
            Operand::Register(reg) => self.frame.predicate(reg),
            Operand::Sink => Some(Predicate::register(0)),
            _ => None,
        }
    }

    /// The address of a symbol in its own state space, and that space.
    pub(super) fn symbol(&mut self, name: &Name, offset: i64) -> Option<(Span, Space)> {
        if let Some(&start) = self.frame.locals.offsets.get(name) {
            let address =
                self.uniform(move |context| u64::from(context.local_base + start).wrapping_add_signed(offset));
            return Some((address, Space::Local));
        }
        let (address, space) =
            match (self.frame.kernel_parameters.get(name), self.program.symbol(Some(self.index), name)) {
                (Some(&start), _) => (start, Space::Param),
                (_, Some(Symbol::Global(address))) => (address, Space::Global),
                (_, Some(Symbol::Const(start))) => (start, Space::Const),
                (_, Some(Symbol::Function(function))) => (self.program.address_of(function).into(), Space::Global),
                (_, Some(Symbol::Shared(variable))) => {
                    let address = move |context: &mut Context<'_>| {
                        let address = in_block(context.grid.resources.shared_address(variable), context.block.rank);
                        u64::from(address).wrapping_add_signed(offset)
                    };
                    return Some((self.uniform(address), Space::Shared));
                }
                (None, None) => return self.lacks(name),
            };
        Some((self.constant(address.wrapping_add_signed(offset)), space))
    }

    pub(super) fn address(&mut self, operand: &Operand, space: Space) -> Option<Address> {
        let Operand::Address(base, offset) = operand else { return None };
        let (base, space) = match &**base {
            Operand::Symbol(name, offset) => self.symbol(name, *offset)?,
            base => (self.source(base, Type::U32)?, space),
        };
        let wide = base.words > 1 && matches!(space, Space::Generic | Space::Global);
        Some(Address { space, base: base.slot, wide, offset: *offset as u64 })
    }

    /// The general form of an instruction with one result, which comes first in `operands` and in `types`. `compute`
    /// gets the sources extended as their types say, and zeros after them.
    pub(super) fn lanewise(
        &mut self,
        operands: &[Operand],
        types: &[Type],
        compute: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) -> Option<()> {
        let (result, sources) = self.values(operands, types)?;
        self.compute(result, sources, Box::new(compute));
        Some(())
    }

    pub(super) fn values(&mut self, operands: &[Operand], types: &[Type]) -> Option<(Value, Vec<Value>)> {
        (operands.len() == types.len()).then_some(())?;
        let sources = operands.iter().zip(types).skip(1).map(|(operand, &ty)| self.value(operand, ty));
        let sources = sources.collect::<Option<_>>()?;
        Some((Value::new(self.target(operands.first()?, types[0])?, types[0]), sources))
    }

    pub(super) fn compute(
        &mut self,
        result: Value,
        sources: Vec<Value>,
        compute: Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>,
    ) {
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let mut inputs = [0; 4];
                for (input, &source) in inputs.iter_mut().zip(&sources) {
                    *input = context.registers.get(source, lane);
                }
                context.registers.set(result, lane, compute(inputs));
            }
            Ok(())
        });
    }
}
