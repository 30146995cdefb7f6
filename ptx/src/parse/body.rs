//! The statements of a function.

use std::borrow::Cow;

use super::scope::Scopes;
use super::{ParseError, Parser, Result, Token, conversion, element};
use crate::op::{BitOp, Float, FloatOp, Integer, IntegerOp};
use crate::*;

/// How many operands it must have. One that is not listed may have any number.
fn least_operands(op: Op) -> usize {
    match op {
        Op::Branch | Op::Call => 1,
        Op::Load(_) | Op::Store(_) | Op::Reduction(..) | Op::IndexedBranch => 2,
        Op::Integer(Integer { op: IntegerOp::Mad(_), .. }) | Op::Float(Float { op: FloatOp::Fma, .. }) => 4,
        Op::Select(_) => 4,
        Op::Integer(Integer { op: IntegerOp::Abs | IntegerOp::Neg, .. }) => 2,
        Op::Float(Float { op: FloatOp::Add | FloatOp::Sub | FloatOp::Mul | FloatOp::Div, .. })
        | Op::Float(Float { op: FloatOp::Min | FloatOp::Max, .. })
        | Op::Bits(BitOp::Logic(_) | BitOp::Shl | BitOp::Shr, _)
        | Op::Integer(_)
        | Op::Compare(_)
        | Op::Atomic(..) => 3,
        _ if op.is_arithmetic() => 2,
        _ => 0,
    }
}

impl<'a> Parser<'a> {
    /// What follows the opening brace of `function`.
    pub(super) fn body(&mut self, function: &Function) -> Result<Body> {
        let mut scopes = Scopes::new(function);
        self.block(&mut scopes)?;
        let used_early = |register: &Register| scopes.specials.get_key_value(register.name.as_str());
        if let Some((name, &line)) = scopes.body.registers.iter().find_map(used_early) {
            return Err(ParseError { line, cause: format!("`{name}` is used before it is declared") });
        }
        let cause = || format!("a `.branchtargets` of `{}` names something that is no label", function.name);
        scopes.finish().ok_or_else(|| ParseError { line: function.line.0, cause: cause() })
    }

    fn block(&mut self, scopes: &mut Scopes<'a>) -> Result<()> {
        scopes.open();
        while !self.eat('}')? {
            self.statement(scopes)?;
        }
        self.used.extend(scopes.close().into_iter().map(|pending| (pending.name.into(), pending.line)));
        Ok(())
    }

    fn statement(&mut self, scopes: &mut Scopes<'a>) -> Result<()> {
        let line = self.line();
        let statement = match self.token {
            Token::Punctuation('{') => {
                self.advance()?;
                return self.nested(|parser| parser.block(scopes));
            }
            Token::Punctuation(';') => return self.advance().map(drop),
            Token::Punctuation('@') => {
                self.advance()?;
                let guard = Guard { negated: self.eat('!')?, predicate: self.predicate(scopes)? };
                let mnemonic = self.word("an instruction")?;
                self.instruction(Some(guard), mnemonic, line, scopes)?
            }
            Token::Word(word) => {
                self.advance()?;
                if self.eat(':')? {
                    return self.labelled(word, line, scopes);
                }
                self.instruction(None, word, line, scopes)?
            }
            Token::Directive("loc") => {
                // LLVM numbers the lines of inline assembly as if they followed one another in the source. Those of
                // Triton's loads would then be blamed on the lines below, so the statement's own place stays.
                let is_counted = self.lexer.in_inline_asm;
                self.advance()?;
                let loc = self.loc()?;
                if is_counted {
                    return Ok(());
                }
                Statement::Loc(loc)
            }
            Token::Directive("pragma") => {
                self.advance()?;
                Statement::Pragma(self.pragma()?)
            }
            Token::Directive("reg") => return self.registers(scopes),
            Token::Directive("entry" | "func" | "visible") | Token::End => {
                return self.expected("`}` to end the function");
            }
            Token::Directive(_) => return self.local_variables(scopes),
            _ => return self.expected("an instruction"),
        };
        scopes.body.statements.push(statement);
        Ok(())
    }

    fn instruction(
        &mut self,
        guard: Option<Guard>,
        word: &'a str,
        line: Line,
        scopes: &mut Scopes<'a>,
    ) -> Result<Statement> {
        if !word.starts_with(|first: char| first.is_ascii_lowercase() || first == '_') {
            return Err(ParseError {
                line: line.0,
                cause: format!("expected an instruction, found {}", Token::Word(word)),
            });
        }
        let mut mnemonic = Cow::Borrowed(word);
        while let Token::Directive(modifier) = self.token {
            mnemonic.to_mut().extend([".", modifier]);
            self.advance()?;
        }
        let mnemonic = self.mnemonics.entry(mnemonic).or_insert_with_key(|text| Mnemonic::new(&**text)).clone();
        let op = mnemonic.op();
        let mut operands = Vec::new();
        if self.token != Token::Punctuation(';') {
            let (is_call, mut is_source) = (op == Op::Call, op.destinations() == 0);
            operands =
                self.separated(|parser| parser.operand(scopes, is_call, std::mem::replace(&mut is_source, true)))?;
        }
        if !self.eat(';')? {
            let cause = format!("expected `,` or `;` in this `{mnemonic}`, found {}", self.token);
            return Err(ParseError { line: line.0, cause });
        }
        let mut instruction = Instruction { guard, mnemonic, operands, line };
        element::resolve(&mut instruction, scopes);
        let (least, found) = (least_operands(op), instruction.operands.len());
        if found < least {
            let cause = format!("this `{}` lacks an operand: it has {found} of {least}", instruction.mnemonic);
            return Err(ParseError { line: line.0, cause });
        }
        if let Op::Convert(convert) = op
            && let Some(objection) = conversion::objection(convert)
        {
            return Err(ParseError { line: line.0, cause: format!("this `{}` {objection}", instruction.mnemonic) });
        }
        Ok(Statement::Instruction(instruction))
    }

    fn labelled(&mut self, name: &'a str, line: Line, scopes: &mut Scopes<'a>) -> Result<()> {
        let Some(label) = scopes.declare_label(name) else {
            return Err(ParseError { line: line.0, cause: format!("the label `{name}` is defined twice") });
        };
        if self.eat_token(Token::Directive("branchtargets"))? {
            let targets = self.separated(|parser| Ok(scopes.defer(parser.word("a label")?, line.0)))?;
            scopes.add_branch_targets(label, targets);
        } else if self.eat_token(Token::Directive("calltargets"))? {
            scopes.body.statements.push(Statement::CallTargets(label, self.separated(Self::used_name)?));
        } else if self.eat_token(Token::Directive("callprototype"))? {
            scopes.body.statements.push(Statement::Prototype(label, Box::new(self.signature()?)));
        } else {
            scopes.body.statements.push(Statement::Label(label));
            return Ok(());
        }
        self.expect(';')
    }

    fn registers(&mut self, scopes: &mut Scopes<'a>) -> Result<()> {
        let of = self.variable_type(Linkage::Internal)?;
        self.separated(|parser| {
            let name = parser.word("a register's name")?;
            let mut count = None;
            if parser.eat('<')? {
                count = Some(parser.unsigned()?);
                parser.expect('>')?;
            }
            if scopes.declare_register(name, count, &of) {
                Ok(())
            } else {
                parser.fail(format!("`{name}` is declared twice"))
            }
        })?;
        self.expect(';')
    }

    fn local_variables(&mut self, scopes: &mut Scopes<'a>) -> Result<()> {
        let linkage = self.linkage()?;
        let of = self.variable_type(linkage)?;
        self.separated(|parser| {
            let Token::Word(name) = parser.token else { return parser.expected("a name") };
            scopes.declare_variable(name, parser.declarator(&of)?);
            Ok(())
        })?;
        self.expect(';')
    }
}
