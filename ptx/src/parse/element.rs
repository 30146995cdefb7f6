//! `array[index]`, which the tree has no operand for: it becomes an address.
//!
//! ptxas counts the index in scalars, even in an array of vectors or rows. From a register it makes an unsigned
//! 32-bit count of bytes, and so do the instructions that are written here.

use super::scope::Scopes;
use super::{Parser, Result, Token};
use crate::op::Space;
use crate::*;

/// An element whose address the current instruction expects in a register.
pub(super) struct Element {
    address: Reg,
    array: Name,
    space: StateSpace,
    index: Reg,
    size: i64,
    offset: i64,
}

impl<'a> Parser<'a> {
    /// What follows `array[`.
    pub(super) fn element(&mut self, array: Name, scopes: &mut Scopes<'a>) -> Result<Operand> {
        let Some(&(ty, space)) = scopes.types.get(&array).or(self.types.get(&array)) else {
            return self.fail(format!("`{array}` is indexed, but is not declared as a variable"));
        };
        let size = ty.size() as i64;
        let (base, offset) = match self.token {
            Token::Word(word) if word != "WARP_SZ" => {
                let index = scopes.resolve(word).and_then(|found| found.register());
                let is_index = |reg: &Reg| {
                    let Register { ty, vector, .. } = *scopes.body.register(*reg);
                    ty.is_integer() && ty.size() <= 8 && vector == 1
                };

                let Some(index) = index.filter(is_index) else {
                    return self.expected("an integer register as the index");
                };
                self.advance()?;
                let (address, offset) = (scopes.temporary(Type::U64), self.offset()?.wrapping_mul(size));
                scopes.elements.push(Element { address, array, space, index, size, offset });
                (Operand::Register(address), 0)
            }
            _ => (Operand::Symbol(array, 0), self.integer()?.wrapping_mul(size)),
        };
        self.expect(']')?;
        Ok(Operand::Address(Box::new(base), offset))
    }
}

/// Writes what must come before `instruction` for its elements to have addresses.
pub(super) fn resolve(instruction: &mut Instruction, scopes: &mut Scopes<'_>) {
    // To these, `array[index]` is the element's address and not the element.
    let takes_address = matches!(instruction.op(), Op::Move(..) | Op::ToGeneric(..) | Op::FromGeneric(..));
    let is_narrow = takes_address && instruction.ty().is_some_and(|ty| ty.size() < 8);
    if let (true, [_, source]) = (takes_address, &mut instruction.operands[..])
        && let Operand::Address(base, offset) = source
    {
        match &**base {
            Operand::Symbol(array, _) => *source = Operand::Symbol(array.clone(), *offset),
            Operand::Register(reg) if !scopes.elements.is_empty() => *source = Operand::Register(*reg),
            _ => {}
        }
    }
    for Element { address, array, space, index, size, offset } in std::mem::take(&mut scopes.elements) {
        let index_type = scopes.body.register(index).ty.name().replace('b', "u");
        let bytes = Operand::Register(scopes.temporary(Type::U32));
        let (array, index) = (Operand::Symbol(array, 0), Operand::Register(index));
        let mut steps = vec![
            (format!("cvt.u32.{index_type}"), vec![bytes.clone(), index]),
            ("mad.lo.u32".into(), vec![bytes.clone(), bytes.clone(), Operand::int(size), Operand::int(offset)]),
        ];
        let sum = Operand::Register(address);
        if is_narrow {
            scopes.body.registers[address.0 as usize].ty = Type::U32;
            steps.extend([
                ("mov.u32".into(), vec![sum.clone(), array]),
                ("add.u32".into(), vec![sum.clone(), sum, bytes]),
            ]);
        } else {
            let is_generic = !takes_address && instruction.mnemonic.space() == Space::Generic;
            let start = if is_generic { format!("cvta.{}.u64", space.name()) } else { "mov.u64".into() };
            steps.extend([
                (start, vec![sum.clone(), array]),
                ("mad.wide.u32".into(), vec![sum.clone(), bytes, Operand::int(1), sum]),
            ]);
        }
        let line = instruction.line;
        let step = |(mnemonic, operands): (String, _)| Instruction {
            guard: None,
            mnemonic: Mnemonic::new(mnemonic),
            operands,
            line,
        };
        scopes.body.statements.extend(steps.into_iter().map(step).map(Statement::Instruction));
    }
}

/// Puts the registers back in order of first use, which the instructions for elements have upset.
pub(super) fn renumber(body: &mut Body) {
    let old = std::mem::take(&mut body.registers);
    let mut numbers = vec![None; old.len()];
    let mut renumber = |reg: &mut Reg| {
        *reg = *numbers[reg.0 as usize].get_or_insert_with(|| {
            body.registers.push(old[reg.0 as usize].clone());
            Reg(body.registers.len() as u32 - 1)
        });
    };
    (0..).zip(&old).take_while(|(_, register)| register.is_parameter).for_each(|(index, _)| renumber(&mut Reg(index)));
    for statement in &mut body.statements {
        let Statement::Instruction(Instruction { guard, operands, .. }) = statement else { continue };
        guard.iter_mut().for_each(|guard| renumber(&mut guard.predicate));
        for operand in operands {
            operand.for_each_leaf_mut(&mut |leaf| {
                if let Operand::Register(reg) | Operand::Part(reg, _) | Operand::Not(reg) = leaf {
                    renumber(reg);
                }
            });
        }
    }
}
