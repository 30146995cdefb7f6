//! Variables, their initializers, and the signatures of functions.

use super::{Parser, Result, Token};
use crate::limits::{MAX_DEPTH, MAX_FILLED, MAX_VARIABLE_SIZE};
use crate::query::vector_length;
use crate::*;

impl Parser<'_> {
    pub(super) fn linkage(&mut self) -> Result<Linkage> {
        let linkage = match self.token {
            Token::Directive("visible") => Linkage::Visible,
            Token::Directive("extern") => Linkage::Extern,
            Token::Directive("weak") => Linkage::Weak,
            Token::Directive("common") => Linkage::Common,
            _ => return Ok(Linkage::Internal),
        };
        self.advance()?;
        Ok(linkage)
    }

    /// The text inside `.attribute(…)`, if that comes next.
    fn attribute(&mut self) -> Result<Option<Name>> {
        if !self.eat_token(Token::Directive("attribute"))? {
            return Ok(None);
        }
        self.expect('(')?;
        let attributes = self.list(')', |parser| {
            let Token::Directive(name) = parser.token else { return parser.expected("an attribute") };
            parser.advance()?;
            if !parser.eat('(')? {
                return Ok(format!(".{name}"));
            }
            let values = parser.list(')', |parser| Ok(parser.unsigned::<u64>()?.to_string()))?;
            Ok(format!(".{name}({})", values.join(", ")))
        })?;
        Ok(Some(attributes.join(", ").into()))
    }

    fn alignment(&mut self) -> Result<u64> {
        let align: u64 = self.unsigned()?;
        if align.is_power_of_two() && align <= MAX_VARIABLE_SIZE {
            Ok(align)
        } else {
            self.fail(format!("{align} is no alignment: it must be a power of two"))
        }
    }

    /// A declaration up to its first name.
    pub(super) fn variable_type(&mut self, linkage: Linkage) -> Result<Variable> {
        let space = if let Token::Directive(space) = self.token { StateSpace::from_name(space) } else { None };
        let Some(space) = space else { return self.expected("a declaration") };
        let mut variable =
            Variable { linkage, line: self.line(), ..Variable::scalar(space, Type::B8, Name::default()) };
        self.advance()?;
        variable.ty = loop {
            let Token::Directive(word) = self.token else { return self.expected("a type") };
            if word == "attribute" {
                variable.attribute = self.attribute()?;
            } else if word == "align" {
                self.advance()?;
                variable.align = Some(self.alignment()?);
            } else if let Some(length) = vector_length(word) {
                self.advance()?;
                variable.vector = length;
            } else {
                let Some(ty) = Type::from_name(word) else { return self.expected("a type") };
                self.advance()?;
                break ty;
            }
        };
        if self.eat_token(Token::Directive("ptr"))? {
            let mut pointer = String::from(".ptr");
            while let Token::Directive(word) = self.token {
                self.advance()?;
                pointer +=
                    &if word == "align" { format!(" .align {}", self.alignment()?) } else { format!(" .{word}") };
            }
            variable.pointer = Some(pointer.into());
        }
        Ok(variable)
    }

    /// A name, its dimensions and its initializer, as a variable of type `of`.
    pub(super) fn declarator(&mut self, of: &Variable) -> Result<Variable> {
        let mut variable = Variable { name: self.word("a name")?.into(), ..of.clone() };
        while self.eat('[')? {
            let length = if self.token == Token::Punctuation(']') { 0 } else { self.integer()? as u64 };
            if variable.dimensions.len() == MAX_DEPTH as usize - 1 {
                return self.fail(format!("`{}` has {MAX_DEPTH} or more dimensions", variable.name));
            }
            variable.dimensions.push(length);
            self.expect(']')?;
        }
        let mut shape = variable.dimensions.clone();
        shape.extend((variable.vector > 1).then_some(u64::from(variable.vector)));
        if shape.iter().fold(variable.ty.size(), |size, &length| size.saturating_mul(length.max(1))) > MAX_VARIABLE_SIZE
        {
            return self.fail(format!("`{}` is larger than 1 TiB", variable.name));
        }
        if self.eat('=')? {
            let mut scalars = Vec::new();
            self.initializer(&shape, &mut scalars)?;
            if variable.dimensions.first() == Some(&0) {
                variable.dimensions[0] = (scalars.len() as u64).div_ceil(shape[1..].iter().product::<u64>().max(1));
            }
            if !variable.ty.is_opaque() && scalars.len() as u64 * variable.ty.size() > variable.size() {
                return self.fail(format!("`{}` has more initial values than elements", variable.name));
            }
            variable.initializer = Some(scalars);
        }
        Ok(variable)
    }

    /// A declaration of one or more variables, and its semicolon.
    pub(super) fn variables(&mut self, linkage: Linkage) -> Result<Vec<Variable>> {
        let of = self.variable_type(linkage)?;
        let variables = self.separated(|parser| parser.declarator(&of))?;
        self.expect(';')?;
        self.types.extend(variables.iter().map(|variable| (variable.name.clone(), (variable.ty, variable.space))));
        Ok(variables)
    }

    fn initializer(&mut self, shape: &[u64], scalars: &mut Vec<Initial>) -> Result<()> {
        if !self.eat('{')? {
            scalars.push(self.initial()?);
            return Ok(());
        }
        let inner = shape.get(1..).unwrap_or_default();
        let (start, stride) = (scalars.len() as u64, inner.iter().product::<u64>());
        let mut index = 0;
        self.list('}', |parser| {
            let at = start.saturating_add(stride.saturating_mul(index));
            if at > scalars.len() as u64 {
                parser.filled = parser.filled.saturating_add(at - scalars.len() as u64);
                if parser.filled > MAX_FILLED {
                    return parser
                        .fail(format!("the initializers so far leave gaps of more than {MAX_FILLED} elements"));
                }
                scalars.resize(at as usize, Initial::Constant(Constant::Int(0)));
            }
            index += 1;
            parser.initializer(inner, scalars)
        })?;
        Ok(())
    }

    fn initial(&mut self) -> Result<Initial> {
        let mask = match self.token {
            Token::Word(field) if self.lexer.clone().next()? == Token::Punctuation('=') => {
                self.advance()?;
                self.advance()?;
                let (Token::Word(value) | Token::Number(value)) = self.token else { return self.expected("a value") };
                self.advance()?;
                return Ok(Initial::Field(Box::new((field.into(), value.into()))));
            }
            Token::Word(word) if word != "WARP_SZ" => None,
            _ => match self.constant()? {
                Constant::Int(mask) if self.eat('(')? => Some(mask as u64),
                constant => return Ok(Initial::Constant(constant)),
            },
        };
        let initial = if let (Some(mask), false) = (mask, matches!(self.token, Token::Word(_))) {
            let selected = (self.integer()? as u64 & mask).checked_shr(mask.trailing_zeros());
            Initial::Constant(Constant::Int(selected.unwrap_or(0) as i64))
        } else {
            let generic = self.eat_token(Token::Word("generic"))? && self.eat('(')?;
            let symbol = self.used_name()?;
            if generic {
                self.expect(')')?;
            }
            Initial::Address(Box::new(InitialAddress { symbol, offset: self.offset()?, generic, mask }))
        };
        if mask.is_some() {
            self.expect(')')?;
        }
        Ok(initial)
    }

    fn parameters(&mut self) -> Result<Vec<Variable>> {
        if !self.eat('(')? {
            return Ok(Vec::new());
        }
        self.list(')', |parser| {
            let of = parser.variable_type(Linkage::Internal)?;
            parser.declarator(&of)
        })
    }

    /// From a function's attribute or results up to its body.
    pub(super) fn signature(&mut self) -> Result<Function> {
        let mut function = Function { line: self.line(), attribute: self.attribute()?, ..Function::default() };
        function.results = self.parameters()?;
        function.name = self.word("the function's name")?.into();
        function.params = self.parameters()?;
        while let Token::Directive(name) = self.token {
            if matches!(name, "entry" | "func" | "visible" | "extern" | "weak") || StateSpace::from_name(name).is_some()
            {
                break;
            }
            self.advance()?;
            function.directives.push(match self.token {
                _ if name == "pragma" => Directive::Pragma(self.pragma()?),
                Token::Number(_) => Directive::Tuning(name.into(), self.separated(Self::unsigned)?),
                _ => Directive::Tuning(name.into(), Vec::new()),
            });
        }
        Ok(function)
    }

    pub(super) fn function(&mut self, linkage: Linkage) -> Result<Function> {
        let is_kernel = self.advance()? == Token::Directive("entry");
        let mut function = Function { linkage, is_kernel, ..self.signature()? };
        if self.eat('{')? {
            function.body = Some(self.body(&function)?);
        } else if !(self.eat(';')? || linkage == Linkage::Extern && matches!(self.token, Token::Directive(_))) {
            return self.expected("`{` or `;`");
        }
        Ok(function)
    }
}
