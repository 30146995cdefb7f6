//! Literals and constant expressions, which are folded as they are read.

use super::{Parser, Result, Token};
use crate::Constant;

fn literal(text: &str) -> Option<Constant> {
    let integer = |digits: &str, radix| u64::from_str_radix(digits.strip_suffix('U').unwrap_or(digits), radix).ok();
    Some(match text.as_bytes() {
        [b'1'..=b'9', ..] | [b'0'] if let Ok(value) = text.parse() => Constant::Int(value),
        [b'0', b'f' | b'F', bits @ ..] if bits.len() == 8 => Constant::F32(integer(&text[2..], 16)? as u32),
        [b'0', b'd' | b'D', bits @ ..] if bits.len() == 16 => Constant::F64(integer(&text[2..], 16)?),
        [b'0', b'x' | b'X', ..] => Constant::Int(integer(&text[2..], 16)? as i64),
        [b'0', b'b' | b'B', ..] => Constant::Int(integer(&text[2..], 2)? as i64),
        _ if text.contains(['.', 'e', 'E']) => Constant::F64(text.parse::<f64>().ok()?.to_bits()),
        [b'0', ..] => Constant::Int(integer(text, 8)? as i64),
        _ => Constant::Int(integer(text, 10)? as i64),
    })
}

/// How tightly a binary operator binds; a shift is named by its first character.
fn precedence(operator: char) -> Option<u8> {
    Some(match operator {
        '|' => 0,
        '^' => 1,
        '&' => 2,
        '<' | '>' => 3,
        '+' | '-' => 4,
        '*' | '/' | '%' => 5,
        _ => return None,
    })
}

fn apply(operator: char, left: Constant, right: Constant) -> Option<Constant> {
    if let (Constant::Int(left), Constant::Int(right)) = (left, right) {
        return Some(Constant::Int(match operator {
            '|' => left | right,
            '^' => left ^ right,
            '&' => left & right,
            '<' => left.checked_shl(right.try_into().ok()?)?,
            '>' => left.checked_shr(right.try_into().ok()?)?,
            '+' => left.wrapping_add(right),
            '-' => left.wrapping_sub(right),
            '*' => left.wrapping_mul(right),
            '/' => left.checked_div(right)?,
            _ => (left as u64).checked_rem(right as u64)? as i64,
        }));
    }
    let (Constant::F64(left), Constant::F64(right)) = (left, right) else { return None };
    let (left, right) = (f64::from_bits(left), f64::from_bits(right));
    Some(Constant::F64(f64::to_bits(match operator {
        '+' => left + right,
        '-' => left - right,
        '*' => left * right,
        '/' => left / right,
        _ => return None,
    })))
}

impl Parser<'_> {
    pub(super) fn constant(&mut self) -> Result<Constant> {
        self.binary(0)
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        match self.constant()? {
            Constant::Int(value) => Ok(value),
            _ => self.fail("expected an integer, found a floating-point number".into()),
        }
    }

    /// A single literal that fits `T`.
    pub(super) fn unsigned<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let Token::Number(text) = self.token else { return self.expected("a number") };
        let Some(Constant::Int(value)) = literal(text) else { return self.expected("a whole number") };
        let Ok(value) = T::try_from(value as u64) else { return self.fail(format!("{text} is too large here")) };
        self.advance()?;
        Ok(value)
    }

    /// What is added to or taken from an address; 0 if nothing is.
    pub(super) fn offset(&mut self) -> Result<i64> {
        if matches!(self.token, Token::Punctuation('+' | '-')) { self.integer() } else { Ok(0) }
    }

    fn binary(&mut self, loosest: u8) -> Result<Constant> {
        let mut left = self.unary()?;
        while let Token::Punctuation(operator) = self.token
            && let Some(level) = precedence(operator).filter(|&level| level >= loosest)
        {
            self.advance()?;
            if matches!(operator, '<' | '>') {
                self.expect(operator)?;
            }
            let right = self.binary(level + 1)?;
            let Some(value) = apply(operator, left, right) else {
                return self.fail(format!("`{operator}` has no value for these operands"));
            };
            left = value;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Constant> {
        let value = match self.token {
            Token::Number(text) => literal(text),
            Token::Word("WARP_SZ") => Some(Constant::Int(32)),
            Token::Punctuation('(') => {
                self.advance()?;
                let value = self.nested(Self::constant)?;
                self.expect(')')?;
                return Ok(value);
            }
            Token::Punctuation(operator @ ('+' | '-' | '~' | '!')) => {
                self.advance()?;
                return match (operator, self.nested(Self::unary)?) {
                    ('+', value) => Ok(value),
                    ('-', Constant::Int(value)) => Ok(Constant::Int(value.wrapping_neg())),
                    ('-', Constant::F32(bits)) => Ok(Constant::F32(bits ^ 1 << 31)),
                    ('-', Constant::F64(bits)) => Ok(Constant::F64(bits ^ 1 << 63)),
                    ('~', Constant::Int(value)) => Ok(Constant::Int(!value)),
                    (_, Constant::Int(value)) => Ok(Constant::Int((value == 0).into())),
                    _ => self.fail(format!("`{operator}` needs an integer")),
                };
            }
            _ => None,
        };
        let Some(value) = value else { return self.expected("a number") };
        self.advance()?;
        Ok(value)
    }
}
