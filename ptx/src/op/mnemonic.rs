//! An instruction's opcode and modifiers, as text and decoded.

use std::fmt;

use rustc_hash::FxHashMap;
use smol_str::{SmolStrBuilder, format_smolstr};

use super::modifiers::Modifiers;
use super::{Float, FloatOp, Op, Space, decode};
use crate::{Instruction, Name, Type};

/// Such as `ld.global.nc.v4.f32`. Its text is only for printing.
#[derive(Clone, Debug, PartialEq)]
pub struct Mnemonic {
    pub(crate) text: Name,
    op: Op,
    ty: Option<Type>,
    is_understood: bool,
}

impl Mnemonic {
    /// Decodes any text.
    pub fn new(text: impl Into<Name>) -> Self {
        let text: Name = text.into();
        let (opcode, modifiers) = Modifiers::split(&text);
        let ty = modifiers.last_type();
        let (op, is_understood) = decode::decode(opcode, modifiers);
        Self { text, op, ty, is_understood }
    }

    /// What it means.
    #[inline]
    pub fn op(&self) -> Op {
        self.op
    }

    /// Whether its opcode and every modifier are known. Only then does [`Mnemonic::op`] tell all that it does.
    pub fn is_understood(&self) -> bool {
        self.is_understood
    }

    /// Its first words, by which a message names all its forms: `wgmma.mma_async`, `cp.async.bulk.tensor`.
    pub fn family(&self) -> &str {
        let words = if matches!(self.op, Op::BulkCopy(_) | Op::ZeroFill(_)) { 4 } else { 2 };
        self.text.match_indices('.').nth(words - 1).map_or(&self.text, |(end, _)| &self.text[..end])
    }

    /// The first state space that it names.
    pub fn space(&self) -> Space {
        Space::take(&mut Modifiers::split(&self.text).1)
    }

    /// Names the default rounding of an `add`, `sub` or `mul` on `.f32` or `.f64`. The assembler may fuse those that name
    /// none into an `fma`, which changes their results.
    pub fn forbid_contraction(&mut self) {
        use FloatOp::{Add, Mul, Sub};
        if let Op::Float(Float { op: Add | Sub | Mul, ty: Type::F32 | Type::F64, rounding: None, narrow: None, .. }) =
            self.op
            && let Some((opcode, modifiers)) = self.text.split_once('.')
        {
            *self = Self::new(format_smolstr!("{opcode}.rn.{modifiers}"));
        }
    }
}

impl fmt::Display for Mnemonic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Decodes each text once, for code that writes PTX.
#[derive(Default)]
pub struct Mnemonics(FxHashMap<Name, Mnemonic>);

impl Mnemonics {
    /// The mnemonic that is `words` with dots between.
    pub fn get(&mut self, words: &[&str]) -> &Mnemonic {
        let mut text = SmolStrBuilder::new();
        for (index, word) in words.iter().enumerate() {
            text.push_str(if index > 0 { "." } else { "" });
            text.push_str(word);
        }
        self.0.entry(text.finish()).or_insert_with_key(|text| Mnemonic::new(text.clone()))
    }
}

impl Instruction {
    /// What it means.
    #[inline]
    pub fn op(&self) -> Op {
        self.mnemonic.op
    }

    /// The last fundamental type that it names, known or not: that of its sources, where the result has another.
    #[inline]
    pub fn ty(&self) -> Option<Type> {
        self.mnemonic.ty
    }
}
