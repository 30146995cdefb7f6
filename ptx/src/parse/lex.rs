//! PTX text to tokens.

use super::ParseError;

/// A token; its text borrows from the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// An identifier with any dotted suffixes: `ld.shared::cta.u32`, `%tid.x`, `_`.
    Word(&'a str),
    /// One dotted word, without its dot.
    Directive(&'a str),
    Number(&'a str),
    /// What stands between the quotes, still escaped.
    String(&'a str),
    Punctuation(char),
    End,
}

impl std::fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let excerpt = |text: &str| text.chars().take(60).flat_map(char::escape_debug).collect::<String>();
        match *self {
            Self::Word(text) | Self::Number(text) => write!(f, "`{}`", excerpt(text)),
            Self::Directive(text) => write!(f, "`.{}`", excerpt(text)),
            Self::String(text) => write!(f, "the string \"{}\"", excerpt(text)),
            Self::Punctuation(mark) => write!(f, "`{}`", mark.escape_debug()),
            Self::End => f.write_str("the end of the file"),
        }
    }
}

#[derive(Clone)]
pub(super) struct Lexer<'a> {
    text: &'a str,
    at: usize,
    /// The line of the token last returned.
    pub line: u32,
    /// Whether that token lies between the comments that LLVM puts around inline assembly.
    pub in_inline_asm: bool,
}

fn continues_identifier(byte: u8) -> bool {
    const TABLE: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$';
            byte += 1;
        }
        table
    };
    TABLE[byte as usize]
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text: super::trimmed(text), at: 0, line: 1, in_inline_asm: false }
    }

    /// The comment that ends this line, if only numbers stand before it.
    pub fn comment_after_numbers(&self) -> &'a str {
        let rest = self.text[self.at..].trim_start_matches(|found: char| matches!(found, '0'..='9' | ' ' | '\t'));
        rest.strip_prefix("//").and_then(|comment| comment.lines().next()).unwrap_or_default()
    }

    fn byte(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.at + ahead).copied().unwrap_or(0)
    }

    fn skip_while(&mut self, keep: impl Fn(u8) -> bool) {
        let rest = &self.text.as_bytes()[self.at..];
        self.at += rest.iter().position(|&byte| !keep(byte)).unwrap_or(rest.len());
    }

    fn error(&self, cause: &str) -> ParseError {
        ParseError { line: self.line, cause: cause.into() }
    }

    fn skip_blanks(&mut self) -> Result<(), ParseError> {
        loop {
            match self.byte(0) {
                b'\n' => (self.at, self.line) = (self.at + 1, self.line + 1),
                b' ' | b'\t' | b'\r' | b'\x0c' => self.at += 1,
                b'/' if self.byte(1) == b'/' => {
                    let comment = &self.text[self.at..];
                    self.in_inline_asm |= comment.starts_with("// begin inline asm");
                    self.in_inline_asm &= !comment.starts_with("// end inline asm");
                    self.at += comment.find('\n').unwrap_or(comment.len());
                }
                b'/' if self.byte(1) == b'*' => {
                    let rest = &self.text[self.at + 2..];
                    let length = rest.find("*/").ok_or_else(|| self.error("this comment is never closed"))?;
                    self.line += rest[..length].matches('\n').count() as u32;
                    self.at += length + 4;
                }
                _ => return Ok(()),
            }
        }
    }

    pub fn next(&mut self) -> Result<Token<'a>, ParseError> {
        self.skip_blanks()?;
        let start = self.at;
        Ok(match (self.byte(0), self.byte(1)) {
            (b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$', _) => self.word(),
            (b'%', next) if continues_identifier(next) => self.word(),
            (b'0'..=b'9', _) | (b'.', b'0'..=b'9') => self.number(),
            (b'.', next) if continues_identifier(next) => {
                self.at += 1;
                self.skip_while(continues_identifier);
                Token::Directive(&self.text[start + 1..self.at])
            }
            (b'"', _) => self.string()?,
            (mark @ 1..0x80, _) => {
                self.at += 1;
                Token::Punctuation(mark.into())
            }
            _ => match self.text[start..].chars().next() {
                Some(mark) => {
                    self.at += mark.len_utf8();
                    Token::Punctuation(mark)
                }
                None => Token::End,
            },
        })
    }

    #[inline]
    fn word(&mut self) -> Token<'a> {
        let start = self.at;
        self.at += 1;
        loop {
            self.skip_while(continues_identifier);
            match (self.byte(0), self.byte(1)) {
                (b'.', next) if continues_identifier(next) => self.at += 1,
                (b':', b':') => self.at += 2,
                _ => return Token::Word(&self.text[start..self.at]),
            }
        }
    }

    fn number(&mut self) -> Token<'a> {
        let start = self.at;
        let in_number = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'.';
        self.skip_while(in_number);
        let mantissa = || self.text[start..self.at].strip_suffix(['e', 'E']);
        let is_decimal = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        if matches!(self.byte(0), b'+' | b'-') && mantissa().is_some_and(is_decimal) {
            self.at += 1;
            self.skip_while(in_number);
        }
        Token::Number(&self.text[start..self.at])
    }

    fn string(&mut self) -> Result<Token<'a>, ParseError> {
        let start = self.at + 1;
        self.at = start;
        loop {
            match (self.byte(0), self.byte(1)) {
                (b'"', _) => break,
                (b'\n' | 0, _) => return Err(self.error("this string is never closed")),
                (b'\\', b'"' | b'\\') => self.at += 2,
                _ => self.at += 1,
            }
        }
        self.at += 1;
        Ok(Token::String(&self.text[start..self.at - 1]))
    }
}
