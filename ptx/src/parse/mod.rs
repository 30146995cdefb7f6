//! The parser: a token cursor, and the grammar of a module's top level.
//!
//! It checks syntax, that every name is declared, and that no common instruction lacks an operand. Whether an
//! instruction exists and its operands suit it is left to whoever assembles or runs it.

mod body;
mod constant;
mod conversion;
mod debug;
mod declaration;
mod element;
mod lex;
mod operand;
mod scope;

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::limits::MAX_DEPTH;
use crate::*;
use lex::{Lexer, Token};

/// Why a text is not PTX.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ParseError {
    /// The line at fault, from 1.
    pub line: u32,
    /// What is wrong there.
    pub cause: String,
}

type Result<T, E = ParseError> = std::result::Result<T, E>;

/// PTX without the byte-order mark that editors add, and the terminator that drivers and NVRTC do.
pub fn trimmed(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_end_matches('\0')
}

/// Reads a module. A byte-order mark, CRLF line ends and trailing NULs make no difference.
pub fn parse(text: &str) -> Result<Module> {
    if text.len() > MAX_MODULE_SIZE {
        let cause = format!("the module has {} bytes, and ptxsan takes at most 1 GiB", text.len());
        return Err(ParseError { line: 1, cause });
    }
    let (lexer, types) = (Lexer::new(text), FxHashMap::default());
    let mut parser = Parser {
        lexer,
        token: Token::End,
        depth: 0,
        filled: 0,
        used: Vec::new(),
        types,
        mnemonics: FxHashMap::default(),
    };
    parser.advance()?;
    parser.module()
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    /// The next token to be used.
    token: Token<'a>,
    depth: u32,
    /// How many scalars initializers have left out so far.
    filled: u64,
    /// The module-scope names that were used, with their lines.
    used: Vec<(Name, u32)>,
    /// The types of the module-scope variables so far.
    types: FxHashMap<Name, (Type, StateSpace)>,
    /// Each is decoded once.
    mnemonics: FxHashMap<Cow<'a, str>, Mnemonic>,
}

impl<'a> Parser<'a> {
    fn line(&self) -> Line {
        Line(self.lexer.line)
    }

    fn advance(&mut self) -> Result<Token<'a>> {
        let next = self.lexer.next()?;
        Ok(std::mem::replace(&mut self.token, next))
    }

    fn fail<T>(&self, cause: String) -> Result<T> {
        Err(ParseError { line: self.lexer.line, cause })
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        self.fail(format!("expected {what}, found {}", self.token))
    }

    #[inline(always)]
    fn eat_token(&mut self, token: Token<'_>) -> Result<bool> {
        let found = self.token == token;
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    #[inline]
    fn eat(&mut self, mark: char) -> Result<bool> {
        self.eat_token(Token::Punctuation(mark))
    }

    fn expect(&mut self, mark: char) -> Result<()> {
        if self.eat(mark)? { Ok(()) } else { self.expected(&format!("`{mark}`")) }
    }

    fn word(&mut self, what: &str) -> Result<&'a str> {
        let Token::Word(word) = self.token else { return self.expected(what) };
        self.advance()?;
        Ok(word)
    }

    fn string(&mut self) -> Result<&'a str> {
        let Token::String(text) = self.token else { return self.expected("a string") };
        self.advance()?;
        Ok(text)
    }

    /// One or more of `item`, with commas between.
    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::with_capacity(4);
        loop {
            items.push(item(self)?);
            if !self.eat(',')? {
                return Ok(items);
            }
        }
    }

    /// Any number of `item`, with commas between, and the `close` that ends them.
    fn list<T>(&mut self, close: char, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.eat(close)? {
            return Ok(Vec::new());
        }
        let items = self.nested(|parser| parser.separated(item))?;
        self.expect(close)?;
        Ok(items)
    }

    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return self.fail(format!("this is nested more than {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    /// The strings of a `.pragma`, and its semicolon.
    fn pragma(&mut self) -> Result<Vec<Name>> {
        let strings = self.separated(|parser| parser.string().map(Name::new))?;
        self.expect(';')?;
        Ok(strings)
    }

    fn version(&mut self) -> Result<(u32, u32)> {
        if !self.eat_token(Token::Directive("version"))? {
            return self.expected("`.version`, with which PTX starts");
        }
        let Token::Number(text) = self.token else { return self.expected("a version such as 8.0") };
        let version = text.split_once('.').and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)));
        let Some(version) = version else { return self.expected("a version such as 8.0") };
        self.advance()?;
        Ok(version)
    }

    fn module(&mut self) -> Result<Module> {
        let mut module = Module { version: self.version()?, address_size: 32, ..Module::default() };
        if self.token != Token::Directive("target") {
            return self.expected("`.target`");
        }
        while self.token != Token::End {
            if self.eat_token(Token::Directive("target"))? {
                module.target = self.separated(|parser| parser.word("a target such as sm_80").map(Name::new))?;
            } else if self.eat_token(Token::Directive("address_size"))? {
                module.address_size = self.unsigned()?;
            } else if !self.eat(';')? {
                self.item(&mut module.items)?;
            }
        }
        self.check_names(&module)?;
        Ok(module)
    }

    fn item(&mut self, items: &mut Vec<Item>) -> Result<()> {
        if self.eat_token(Token::Directive("file"))? {
            items.push(self.file()?);
        } else if self.eat_token(Token::Directive("section"))? {
            items.push(Item::Section(self.section()?));
        } else if self.eat_token(Token::Directive("pragma"))? {
            items.push(Item::Pragma(self.pragma()?));
        } else if self.eat_token(Token::Directive("loc"))? {
            // Every function starts with no position, so this one speaks of nothing.
            self.loc()?;
        } else if self.eat_token(Token::Directive("alias"))? {
            let alias = self.used_name()?;
            self.expect(',')?;
            items.push(Item::Alias { alias, aliasee: self.used_name()? });
            self.expect(';')?;
        } else {
            let linkage = self.linkage()?;
            match self.token {
                Token::Directive("entry" | "func") => items.push(Item::Function(self.function(linkage)?)),
                _ => items.extend(self.variables(linkage)?.into_iter().map(Item::Variable)),
            }
        }
        Ok(())
    }

    /// A name that the module must declare.
    fn used_name(&mut self) -> Result<Name> {
        let line = self.lexer.line;
        let name = Name::new(self.word("a name")?);
        self.used.push((name.clone(), line));
        Ok(name)
    }

    fn check_names(&self, module: &Module) -> Result<()> {
        let mut declared: FxHashSet<&Name> = FxHashSet::default();
        for function in module.functions().filter(|function| function.body.is_some()) {
            if !declared.insert(&function.name) {
                return Err(ParseError {
                    line: function.line.0,
                    cause: format!("`{}` is defined twice", function.name),
                });
            }
        }
        declared.extend(module.functions().map(|function| &function.name));
        declared.extend(module.variables().map(|variable| &variable.name));
        match self.used.iter().find(|(name, _)| !declared.contains(name)) {
            Some((name, line)) => Err(ParseError { line: *line, cause: format!("`{name}` is not declared") }),
            None => Ok(()),
        }
    }
}
