//! The operands of an instruction.

use super::scope::Scopes;
use super::{Parser, Result, Token};
use crate::*;

/// Whether an undeclared `%name` is one of the ISA's special registers. Those that end in a digit are listed, so that
/// a mistyped `%r12` is an error; any other is let through, since later versions of PTX add more.
fn is_special(name: &str) -> bool {
    let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
    name.starts_with('%')
        && (stem == name
            || matches!(stem, "%clock" | "%envreg" | "%reserved_smem_offset_" | "%pm")
            || stem.starts_with("%pm"))
}

impl<'a> Parser<'a> {
    pub(super) fn predicate(&mut self, scopes: &mut Scopes<'a>) -> Result<Reg> {
        let register = if let Token::Word(name) = self.token { scopes.resolve(name) } else { None };
        let Some(Operand::Register(reg)) = register else { return self.expected("a declared predicate register") };
        self.advance()?;
        Ok(reg)
    }

    /// In a call, parentheses make a list; elsewhere they belong to a constant expression.
    pub(super) fn operand(&mut self, scopes: &mut Scopes<'a>, in_call: bool, is_source: bool) -> Result<Operand> {
        let first = if is_source { self.sum(scopes, in_call)? } else { self.single(scopes, in_call)? };
        if self.eat('|')? { Ok(Operand::Pair(Box::new([first, self.single(scopes, false)?]))) } else { Ok(first) }
    }

    /// An operand, or an integer register plus a constant. The tree has no operand for that, so an `add` comes first.
    fn sum(&mut self, scopes: &mut Scopes<'a>, in_call: bool) -> Result<Operand> {
        let (line, mut first) = (self.line(), self.single(scopes, in_call)?);
        let ty = match first {
            _ if self.token != Token::Punctuation('+') => return Ok(first),
            Operand::Register(reg) => Some(scopes.body.register(reg)).filter(|it| it.vector == 1).map(|it| it.ty),
            Operand::Special(ref name) if !name.contains('.') && !name.contains("64") => Some(Type::U32),
            _ => None,
        };
        let Some(ty) = ty.filter(|ty| ty.is_integer() && matches!(ty.size(), 2 | 4 | 8)) else {
            return self.fail("a constant can be added only to an integer register of 16 to 64 bits".into());
        };
        let (constant, sum) = (Operand::int(self.offset()?), Operand::Register(scopes.temporary(ty)));
        let mut push = |opcode: &str, operands| {
            let mnemonic = Mnemonic::new(format!("{opcode}.u{}", 8 * ty.size()));
            scopes.body.statements.push(Statement::Instruction(Instruction { guard: None, mnemonic, operands, line }));
        };
        if matches!(first, Operand::Special(_)) {
            push("mov", vec![sum.clone(), std::mem::replace(&mut first, sum.clone())]);
        }
        push("add", vec![sum.clone(), first, constant]);
        Ok(sum)
    }

    fn word_follows(&self) -> Result<bool> {
        Ok(matches!(self.lexer.clone().next()?, Token::Word(word) if word != "WARP_SZ"))
    }

    fn single(&mut self, scopes: &mut Scopes<'a>, in_call: bool) -> Result<Operand> {
        Ok(match self.token {
            Token::Word(word) if word != "WARP_SZ" => self.named(word, scopes)?,
            Token::Punctuation('{') => {
                self.advance()?;
                Operand::Vector(self.list('}', |parser| parser.single(scopes, false))?)
            }
            Token::Punctuation('(') if in_call => {
                self.advance()?;
                Operand::List(self.list(')', |parser| parser.sum(scopes, false))?)
            }
            Token::Punctuation('[') => {
                self.advance()?;
                self.nested(|parser| parser.address(scopes))?
            }
            Token::Punctuation('!') if self.word_follows()? => {
                self.advance()?;
                Operand::Not(self.predicate(scopes)?)
            }
            Token::Punctuation('-') if self.word_follows()? => {
                self.advance()?;
                Operand::Negated(Box::new(self.single(scopes, false)?))
            }
            Token::Word(_) | Token::Number(_) | Token::Punctuation('(' | '+' | '-' | '~' | '!') => {
                Operand::Constant(self.constant()?)
            }
            _ => return self.expected("an operand"),
        })
    }

    fn named(&mut self, word: &'a str, scopes: &mut Scopes<'a>) -> Result<Operand> {
        let dot = word.bytes().position(|byte| byte == b'.');
        let (name, part) = dot.map_or((word, ""), |dot| (&word[..dot], &word[dot + 1..]));
        let operand = match scopes.resolve(name) {
            Some(Operand::Register(reg)) if !part.is_empty() => Operand::Part(reg, part.into()),
            Some(operand) if part.is_empty() => operand,
            _ if word == "_" => Operand::Sink,
            _ if is_special(name) => {
                scopes.specials.entry(name).or_insert(self.lexer.line);
                Operand::Special(word.into())
            }
            _ => scopes.defer(word, self.lexer.line),
        };
        self.advance()?;
        match operand {
            Operand::Symbol(name, _) if self.eat('[')? => self.element(name, scopes),
            Operand::Symbol(name, _) => Ok(Operand::Symbol(name, self.offset()?)),
            operand => Ok(operand),
        }
    }

    /// What follows `[`.
    fn address(&mut self, scopes: &mut Scopes<'a>) -> Result<Operand> {
        let base = self.single(scopes, false)?;
        if self.eat(',')? {
            let mut parts = self.list(']', |parser| parser.single(scopes, false))?;
            parts.insert(0, base);
            return Ok(Operand::Coordinates(parts));
        }
        let address = match base {
            Operand::Symbol(name, offset) => Operand::Address(Box::new(Operand::Symbol(name, 0)), offset),
            base => Operand::Address(Box::new(base), self.offset()?),
        };
        self.expect(']')?;
        Ok(address)
    }
}
