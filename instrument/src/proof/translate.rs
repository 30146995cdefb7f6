//! One PTX instruction as ops of a proof. Whatever is not known exactly becomes [`Opcode::Unknown`].

use indexmap::IndexSet;
use ptxsan_ptx::op::{self, BitOp, Compare, Comparison, Convert, Integer, IntegerOp, Logic, Product, Warp, WarpOp};
use ptxsan_ptx::{Body, Constant, Function, Instruction, Name, Op as PtxOp, Operand, Reg, StateSpace, Type};
use rustc_hash::FxBuildHasher;
use smallvec::{SmallVec, smallvec};

use super::program::{Input, Op, Opcode, Slot, Space};
use crate::SymbolKind;
use crate::analysis::symbols::Objects;

/// Until slots are numbered, a register's is its index, and an input's is its index plus this.
pub(super) const FIRST_INPUT: Slot = 1 << 31;

/// One for each destination of an instruction.
type Few<T> = SmallVec<[T; 4]>;

pub(super) struct Translator<'a> {
    pub kernel: &'a Function,
    pub body: &'a Body,
    /// The kernel's objects, then the module's.
    pub scopes: [&'a Objects; 2],
    /// Each write of a register, with its statement, in order of registers.
    pub writes: &'a [(Reg, usize)],
    pub inputs: IndexSet<Input, FxBuildHasher>,
    pub variables: IndexSet<Name, FxBuildHasher>,
    /// How many slots are registers or temporaries.
    pub slots: Slot,
    pub ops: Vec<Op>,
}

pub(super) fn space_of(space: StateSpace) -> Option<Space> {
    Some(match space {
        StateSpace::Global => Space::Global,
        StateSpace::Shared => Space::Shared,
        StateSpace::Local => Space::Local,
        StateSpace::Const => Space::Const,
        StateSpace::Param => Space::Param,
        StateSpace::Reg | StateSpace::Tex => return None,
    })
}

fn bits_of(ty: Type) -> u8 {
    if ty == Type::Pred { 1 } else { 8 * ty.size() as u8 }
}

fn integer(operand: &Operand) -> Option<i64> {
    if let Operand::Constant(Constant::Int(value)) = operand { Some(*value) } else { None }
}

impl<'a> Translator<'a> {
    /// The width of a register that can be a slot.
    pub fn width(&self, reg: Reg) -> Option<u8> {
        let register = self.body.register(reg);
        Some(bits_of(register.ty)).filter(|&bits| bits <= 64 && register.vector == 1)
    }

    pub fn writers(&self, reg: Reg) -> impl Iterator<Item = usize> + use<'a> {
        let start = self.writes.partition_point(|&(written, _)| written < reg);
        self.writes[start..].iter().take_while(move |(written, _)| *written == reg).map(|&(_, statement)| statement)
    }

    pub fn input(&mut self, input: Input) -> Slot {
        FIRST_INPUT + self.inputs.insert_full(input).0 as Slot
    }

    pub fn constant(&mut self, value: i64) -> Slot {
        self.input(Input::Constant(value))
    }

    /// Adds an op that writes a new temporary.
    pub fn op(&mut self, code: Opcode, bits: u8, is_signed: bool, from: &[Slot]) -> Slot {
        let mut operands = [FIRST_INPUT; 3];
        operands[..from.len()].copy_from_slice(from);
        self.ops.push(Op(code, bits, is_signed, self.slots, operands));
        self.slots += 1;
        self.slots - 1
    }

    pub fn variable(&mut self, name: &Name) -> Option<(Slot, Space)> {
        let object = self.scopes.iter().find_map(|objects| objects.get(name))?;
        let size = (object.kind? != SymbolKind::DynamicShared).then_some(object.size);
        let (space, alignment) = (space_of(object.space)?, 1 << object.alignment.max(1).trailing_zeros());
        let name = self.variables.insert_full(name.clone()).0 as u32;
        Some((self.input(Input::Variable { name, space, size, alignment }), space))
    }

    pub fn convert(&mut self, address: Slot, space: Space, to_generic: bool) -> Slot {
        if space == Space::Global {
            return address;
        }
        let window = self.input(Input::Window(space));
        self.op(if to_generic { Opcode::Add } else { Opcode::Sub }, 64, false, &[address, window])
    }

    pub fn read(&mut self, operand: &Operand, bits: u8) -> Option<Slot> {
        Some(match operand {
            Operand::Register(reg) => {
                self.width(*reg).filter(|&width| width >= bits && (width == 1) == (bits == 1)).map(|_| reg.0)?
            }
            Operand::Not(reg) if bits == 1 => self.op(Opcode::Not, 1, false, &[reg.0]),
            Operand::Constant(Constant::Int(value)) => self.constant(*value),
            Operand::Symbol(name, 0) => self.variable(name)?.0,
            Operand::Symbol(name, offset) => {
                let from = [self.variable(name)?.0, self.constant(*offset)];
                self.op(Opcode::Add, 64, false, &from)
            }
            Operand::Special(name) => {
                let (name, axis) = name.split_once('.').unwrap_or((name, ""));
                let axis = ["x", "y", "z"].iter().position(|&known| known == axis).map(|axis| axis as u8);
                self.input(match name {
                    "%tid" => Input::Thread(axis?),
                    "%ntid" => Input::Threads(axis?),
                    "%ctaid" => Input::Block(axis?),
                    "%nctaid" => Input::Blocks(axis?),
                    "%laneid" => Input::Lane,
                    "%dynamic_smem_size" => Input::DynamicSharedSize,
                    _ => return None,
                })
            }
            _ => return None,
        })
    }

    /// Whether a predicate is true, or a number is not 0.
    pub fn is_not_zero(&mut self, operand: &Operand) -> Option<Slot> {
        let bits = self.width(operand.register()?)?;
        let value = self.read(operand, bits)?;
        if bits == 1 {
            return Some(value);
        }
        let from = [value, self.constant(0)];
        let is_zero = self.op(Opcode::Equal, bits, false, &from);
        Some(self.op(Opcode::Not, 1, false, &[is_zero]))
    }

    /// Adds the ops of an instruction. `is_uniform` says that whole warps run it together.
    pub fn instruction(&mut self, instruction: &Instruction, is_uniform: bool) {
        let start = self.ops.len();
        let mut results = self.results(instruction, is_uniform).unwrap_or_else(|| {
            self.ops.truncate(start);
            Few::new()
        });
        instruction.for_each_written(|reg| {
            if let (Some(bits), false) = (self.width(reg), results.iter().any(|&(known, _)| known == reg)) {
                // A narrow load extends what it gets.
                let loaded = if let PtxOp::Load(access) = instruction.op() { Some(access.ty) } else { None };
                let loaded = loaded.filter(|ty| ty.is_integer() && ty.size() <= 8 && bits_of(*ty) < bits);
                let (bits, is_signed) = loaded.map_or((bits, true), |ty| (bits_of(ty), ty.is_signed()));
                results.push((reg, self.op(Opcode::Unknown, bits, is_signed, &[])));
            }
        });
        if let Some(guard) = instruction.guard {
            for (reg, value) in &mut results {
                let [yes, no] = if guard.negated { [reg.0, *value] } else { [*value, reg.0] };
                *value = self.op(Opcode::Select, self.width(*reg).unwrap_or(64), false, &[yes, no, guard.predicate.0]);
            }
        }
        match (results.as_slice(), self.ops[start..].last_mut()) {
            (&[(reg, value)], Some(last)) if last.3 == value => last.3 = reg.0,
            _ => self.ops.extend(
                results
                    .iter()
                    .map(|&(reg, value)| Op(Opcode::Copy, 64, false, reg.0, [value, FIRST_INPUT, FIRST_INPUT])),
            ),
        }
    }

    /// The destinations whose values are known. Where there are several, each value is in a temporary.
    fn results(&mut self, instruction: &Instruction, is_uniform: bool) -> Option<Few<(Reg, Slot)>> {
        let (destination, sources) = instruction.operands.split_first()?;
        let ty = instruction.ty().filter(|ty| ty.size() <= 8 && instruction.mnemonic.is_understood())?;
        let (bits, mut leaves) = (bits_of(ty), Few::new());
        destination.for_each_leaf(&mut |leaf| leaves.push(leaf));
        let register = |leaf: &Operand| if let Operand::Register(reg) = leaf { Some(*reg) } else { None };
        let values = match (instruction.op(), destination) {
            (PtxOp::Load(access), _) if access.space == op::Space::Param => {
                let Operand::Address(base, offset) = sources.first()? else { return None };
                let (param, start) = self.param_place(base, *offset, 4)?;
                let mut values = Few::new();
                for (index, leaf) in leaves.iter().enumerate() {
                    let offset = u32::try_from(start.checked_add(index as i64 * ty.size() as i64)?).ok()?;
                    let width = register(leaf).map_or(Some(bits), |reg| self.width(reg))?;
                    if u64::from(offset) + ty.size() > self.kernel.params[param].size() {
                        return None;
                    }
                    let argument = self.input(Input::Argument { param: param as u32, offset, bytes: ty.size() as u8 });
                    let extends = ty.is_signed() && width > bits;
                    values.push((
                        if extends { self.op(Opcode::Extend, bits, true, &[argument]) } else { argument },
                        width,
                    ));
                }
                values
            }
            _ if !ty.is_integer() && ty != Type::Pred => return None,
            (PtxOp::Compare(Compare { comparison, result: Type::Pred, combine, .. }), _) => {
                let truth = self.comparison(comparison, ty, sources)?;
                let mut values: Few<Slot> = smallvec![truth];
                values.extend((leaves.len() == 2).then(|| self.op(Opcode::Not, 1, false, &[truth])));
                if let Some(other) = sources.get(2) {
                    let (code, other) = (logical(combine?), self.read(other, 1)?);
                    values.iter_mut().for_each(|value| *value = self.op(code, 1, false, &[*value, other]));
                }
                values.into_iter().map(|value| (value, 1)).collect()
            }
            (PtxOp::Move(_, 1), Operand::Vector(parts)) if matches!(parts.len(), 2 | 4) => {
                let (whole, each) = (self.read(sources.first()?, bits)?, bits / parts.len() as u8);
                let part = |index: u8| {
                    let by = self.constant((index * each).into());
                    (self.op(Opcode::Shr, bits, true, &[whole, by]), each)
                };
                (0..parts.len() as u8).map(part).collect()
            }
            (PtxOp::Warp(Warp { op: WarpOp::Shuffle(_), .. }), _)
                if is_uniform
                    && instruction.guard.is_none()
                    && matches!(sources.get(3).and_then(integer), Some(-1 | 0xffff_ffff)) =>
            {
                let value = self.read(sources.first()?, 32)?;
                smallvec![(self.op(Opcode::AnyLane, 32, false, &[value]), 32)]
            }
            (
                PtxOp::Convert(Convert { to, from, saturates: false, saturates_to_finite: false, relu: false, .. }),
                &Operand::Register(reg),
            ) if from.ty() == Some(ty) && sources.len() == 1 => {
                let (to, width) = (to.ty().filter(|to| to.is_integer())?, self.width(reg)?);
                let mut value = self.read(&sources[0], bits)?;
                if bits_of(to) > bits {
                    value = self.op(Opcode::Extend, bits, ty.is_signed(), &[value]);
                }
                if width > bits_of(to) {
                    value = self.op(Opcode::Extend, bits_of(to), to.is_signed(), &[value]);
                }
                smallvec![(value, width)]
            }
            (op, Operand::Register(_)) => smallvec![self.arithmetic(op, ty, sources)?],
            _ => return None,
        };
        let known = leaves.into_iter().zip(values).filter_map(|(leaf, (value, bits))| {
            register(leaf).filter(|&reg| self.width(reg) == Some(bits)).map(|reg| (reg, value))
        });
        Some(known.collect())
    }

    /// The kernel's parameter that an address is in, and how far.
    fn param_place(&self, base: &Operand, offset: i64, steps: u32) -> Option<(usize, i64)> {
        let reg = match base {
            Operand::Symbol(name, more) => {
                return self.kernel.params.iter().position(|param| param.name == *name).zip(offset.checked_add(*more));
            }
            Operand::Register(reg) => *reg,
            _ => return None,
        };
        let mut writers = self.writers(reg);
        let (Some(writer), None) = (writers.next(), writers.next()) else { return None };
        let writer = self.body.statements[writer].instruction().filter(|writer| writer.guard.is_none())?;
        match (writer.op(), writer.operands.as_slice()) {
            (PtxOp::Move(_, 1), [Operand::Register(_), from]) => self.param_place(from, offset, steps.checked_sub(1)?),
            (PtxOp::Integer(add @ Integer { op: IntegerOp::Add, .. }), [_, from, more]) if add.is_plain() => {
                self.param_place(from, offset.checked_add(integer(more)?)?, steps.checked_sub(1)?)
            }
            _ => None,
        }
    }

    fn comparison(&mut self, comparison: Comparison, ty: Type, sources: &[Operand]) -> Option<Slot> {
        use Comparison::*;
        let bits = bits_of(ty);
        let (a, b) = (self.read(sources.first()?, bits)?, self.read(sources.get(1)?, bits)?);
        let (code, from, is_negated) = match comparison {
            Eq => (Opcode::Equal, [a, b], false),
            Ne => (Opcode::Equal, [a, b], true),
            Lt | Lo => (Opcode::Less, [a, b], false),
            Ge | Hs => (Opcode::Less, [a, b], true),
            Gt | Hi => (Opcode::Less, [b, a], false),
            Le | Ls => (Opcode::Less, [b, a], true),
            _ => return None,
        };
        let truth = self.op(code, bits, ty.is_signed() && matches!(comparison, Lt | Le | Gt | Ge), &from);
        Some(if is_negated { self.op(Opcode::Not, 1, false, &[truth]) } else { truth })
    }

    /// The result and its width.
    fn arithmetic(&mut self, op: PtxOp, ty: Type, sources: &[Operand]) -> Option<(Slot, u8)> {
        let bits = bits_of(ty);
        let value = match (op, sources) {
            (PtxOp::Integer(integer), _) if integer.is_plain() => return self.integer(integer.op, ty, sources),
            (PtxOp::Bits(op, _), _) => self.bitwise(op, ty, sources)?,
            (PtxOp::Move(_, 1), [Operand::Vector(parts)]) => {
                let [low, high] = parts.as_slice() else { return None };
                let (low, high, by) =
                    (self.read(low, bits / 2)?, self.read(high, bits / 2)?, self.constant((bits / 2).into()));
                let low = self.op(Opcode::Extend, (bits / 2).max(2), false, &[low]);
                let high = self.op(Opcode::Shl, bits, false, &[high, by]);
                self.op(Opcode::Add, bits, false, &[low, high])
            }
            (PtxOp::Move(_, 1), [a]) => self.read(a, bits)?,
            (PtxOp::Select(_), [a, b, choice]) => {
                let from = [self.read(a, bits)?, self.read(b, bits)?, self.read(choice, 1)?];
                self.op(Opcode::Select, bits, false, &from)
            }
            (PtxOp::ToGeneric(space, _) | PtxOp::FromGeneric(space, _), [a])
                if bits == 64 && space != op::Space::Cluster =>
            {
                let address = self.read(a, bits)?;
                self.convert(address, space_of(space.state_space()?)?, matches!(op, PtxOp::ToGeneric(..)))
            }
            _ => return None,
        };
        Some((value, bits))
    }

    /// The result and its width.
    fn integer(&mut self, op: IntegerOp, ty: Type, sources: &[Operand]) -> Option<(Slot, u8)> {
        use IntegerOp::*;
        let bits = bits_of(ty);
        let a = self.read(sources.first()?, bits)?;
        let (code, b) = match (op, sources) {
            (Add, [_, b]) => (Opcode::Add, b),
            (Sub, [_, b]) => (Opcode::Sub, b),
            (Div, [_, b]) => (Opcode::Div, b),
            (Rem, [_, b]) => (Opcode::Rem, b),
            (Min, [_, b]) => (Opcode::Min, b),
            (Max, [_, b]) => (Opcode::Max, b),
            (Neg | Abs, [_]) => {
                let zero = self.constant(0);
                let negated = self.op(Opcode::Sub, bits, false, &[zero, a]);
                return Some((if op == Abs { self.op(Opcode::Max, bits, true, &[a, negated]) } else { negated }, bits));
            }
            (Mul(part) | Mul24(part), [_, b]) | (Mad(part) | Mad24(part), [_, b, _]) => {
                let b = self.read(b, bits)?;
                let (product, bits) = self.product(part, matches!(op, Mul24(_) | Mad24(_)), ty, [a, b])?;
                let Some(addend) = sources.get(2) else { return Some((product, bits)) };
                let addend = self.read(addend, bits)?;
                return Some((self.op(Opcode::Add, bits, false, &[product, addend]), bits));
            }
            _ => return None,
        };
        let b = self.read(b, bits)?;
        Some((self.op(code, bits, ty.is_signed(), &[a, b]), bits))
    }

    fn bitwise(&mut self, op: BitOp, ty: Type, sources: &[Operand]) -> Option<Slot> {
        let (bits, signed) = (bits_of(ty), ty.is_signed());
        let a = self.read(sources.first()?, bits)?;
        Some(match (op, sources) {
            (BitOp::Logic(logic), [_, b]) => {
                let b = self.read(b, bits)?;
                self.op(logical(logic), bits, signed, &[a, b])
            }
            (BitOp::Shl | BitOp::Shr, [_, by]) => {
                let by = self.read(by, 32)?;
                self.op(if op == BitOp::Shl { Opcode::Shl } else { Opcode::Shr }, bits, signed, &[a, by])
            }
            (BitOp::Not, [_]) if bits == 1 => self.op(Opcode::Not, 1, false, &[a]),
            (BitOp::Not, [_]) => {
                let ones = self.constant(-1);
                self.op(Opcode::Sub, bits, false, &[ones, a])
            }
            (BitOp::Bfe, [_, start, length]) => {
                let (start, length) = (integer(start)? & 0xff, integer(length)? & 0xff);
                if length < 1 || start + length > bits.into() || signed && length < 2 {
                    return None;
                }
                let (by, mask) = (self.constant(start), self.constant((u64::MAX >> (64 - length)) as i64));
                let field = self.op(Opcode::Shr, bits, true, &[a, by]);
                if signed {
                    self.op(Opcode::Extend, length as u8, true, &[field])
                } else {
                    self.op(Opcode::And, bits, false, &[field, mask])
                }
            }
            (BitOp::Bfi, [_, into, start, length]) => {
                let (start, length) = (integer(start)? & 0xff, integer(length)? & 0xff);
                if length < 1 || start + length > bits.into() {
                    return None;
                }
                let (into, mask) = (self.read(into, bits)?, (u64::MAX >> (64 - length) << start) as i64);
                let [by, mask, others] = [start, mask, !mask].map(|value| self.constant(value));
                let moved = self.op(Opcode::Shl, bits, false, &[a, by]);
                let from = [
                    self.op(Opcode::And, bits, false, &[moved, mask]),
                    self.op(Opcode::And, bits, false, &[into, others]),
                ];
                self.op(Opcode::Add, bits, false, &from)
            }
            _ => return None,
        })
    }

    /// That `part` of a product, and its width. `is_24` if only the low 24 bits of each factor count.
    fn product(&mut self, part: Product, is_24: bool, ty: Type, factors: [Slot; 2]) -> Option<(Slot, u8)> {
        let (bits, signed, is_double) = (bits_of(ty), ty.is_signed(), part != Product::Lo);
        if bits == 64 && part == Product::Hi {
            return Some((self.op(Opcode::MulHigh, bits, signed, &factors), bits));
        } else if is_double && (is_24 || bits > 32) {
            return None;
        }
        let own = if is_24 { 24 } else { bits };
        let factors = factors
            .map(|factor| if is_double || is_24 { self.op(Opcode::Extend, own, signed, &[factor]) } else { factor });
        let width = if is_double { 2 * bits } else { bits };
        let product = self.op(Opcode::Mul, width, false, &factors);
        if part != Product::Hi {
            return Some((product, width));
        }
        let by = self.constant(bits.into());
        Some((self.op(Opcode::Shr, width, signed, &[product, by]), bits))
    }
}

fn logical(logic: Logic) -> Opcode {
    match logic {
        Logic::And => Opcode::And,
        Logic::Or => Opcode::Or,
        Logic::Xor => Opcode::Xor,
    }
}
