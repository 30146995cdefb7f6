//! `.file`, `.loc` and `.section`.

use super::{Parser, Result, Token};
use crate::*;

/// Undoes LLVM's escapes: `\\`, `\"`, and three octal digits for any other byte. Other backslashes are a path's own.
fn unescape(text: &str) -> String {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let Some((&first, after)) = rest.split_first() {
        let (byte, tail) = match rest {
            [b'\\', byte @ (b'\\' | b'"'), tail @ ..] => (*byte, tail),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', tail @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), tail)
            }
            _ => (first, after),
        };
        bytes.push(byte);
        rest = tail;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// `path:line:column` or `path:line`, and any closing brackets.
fn commented_call(text: &str) -> Option<CommentedCall> {
    let (rest, last) = text.trim_end_matches([' ', ']', '\r']).rsplit_once(':')?;
    let last = last.parse().ok()?;
    let with_column = rest.rsplit_once(':').and_then(|(path, line)| Some((path, line.parse().ok()?, last)));
    let (path, line, column) = with_column.unwrap_or((rest, last, 0));
    Some(CommentedCall { path: unescape(path).into(), line, column })
}

impl Parser<'_> {
    pub(super) fn file(&mut self) -> Result<Item> {
        let index = self.unsigned()?;
        let mut path = unescape(self.string()?);
        if let Token::String(_) = self.token {
            // LLVM can give the directory and the name apart.
            let name = unescape(self.string()?);
            path = if path.is_empty() || name.starts_with('/') { name } else { format!("{path}/{name}") };
        }
        // The timestamp and the size tell us nothing.
        while self.eat(',')? {
            self.integer()?;
        }
        Ok(Item::File { index, path })
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position { file: self.unsigned()?, line: self.unsigned()?, column: self.unsigned()? })
    }

    fn keyword(&mut self, keyword: &str) -> Result<()> {
        if self.eat_token(Token::Word(keyword))? { Ok(()) } else { self.expected(&format!("`{keyword}`")) }
    }

    pub(super) fn loc(&mut self) -> Result<Loc> {
        let comment = self.lexer.comment_after_numbers();
        let position = self.position()?;
        if !self.eat(',')? {
            let callers = match comment {
                "" => Vec::new(),
                _ => comment.split(" @[ ").skip(1).map_while(commented_call).collect(),
            };
            return Ok(Loc { position, inlined: None, callers });
        }
        self.keyword("function_name")?;
        let function_label = self.label_or_section()?;
        let function_offset = self.offset()? as u64;
        self.expect(',')?;
        self.keyword("inlined_at")?;
        let inlined = Inlined { function_label, function_offset, at: self.position()? };
        Ok(Loc { position, inlined: Some(Box::new(inlined)), callers: Vec::new() })
    }

    fn label_or_section(&mut self) -> Result<Name> {
        let Token::Directive(section) = self.token else { return self.word("a label").map(Name::new) };
        self.advance()?;
        Ok(format!(".{section}").into())
    }

    pub(super) fn section(&mut self) -> Result<Section> {
        let name = self.label_or_section()?;
        self.expect('{')?;
        let mut data = Vec::new();
        while !self.eat('}')? {
            if let Token::Word(label) = self.token {
                self.advance()?;
                self.expect(':')?;
                data.push(Datum::Label(label.into()));
                continue;
            }
            let Token::Directive(ty @ ("b8" | "b16" | "b32" | "b64")) = self.token else {
                return self.expected("debug data or `}`");
            };
            self.advance()?;
            let width = Type::from_name(ty).map_or(1, Type::size) as u8;
            self.separated(|parser| parser.datum(width, &mut data))?;
        }
        Ok(Section { name, data })
    }

    fn datum(&mut self, width: u8, data: &mut Vec<Datum>) -> Result<()> {
        if !matches!(self.token, Token::Word(_) | Token::Directive(_)) {
            let bytes = &self.integer()?.to_le_bytes()[..width.into()];
            match data.last_mut() {
                Some(Datum::Bytes(run)) => run.extend_from_slice(bytes),
                _ => data.push(Datum::Bytes(bytes.to_vec())),
            }
            return Ok(());
        }
        let mut text = self.label_or_section()?.to_string();
        while let Token::Punctuation(sign @ ('+' | '-')) = self.token {
            self.advance()?;
            text.push(sign);
            match self.token {
                Token::Number(_) => text += &self.unsigned::<u64>()?.to_string(),
                _ => text += &self.label_or_section()?,
            }
        }
        data.push(Datum::Reference(width, text.into()));
        Ok(())
    }
}
