//! Comparison and selection.

use super::modifiers::Modifiers;
use super::{Logic, Op};
use crate::Type;
use crate::types::spelled;

spelled! {
    /// A comparison operator. `.lo`, `.ls`, `.hi` and `.hs` are for unsigned types; those in `u` also hold for a NaN.
    Comparison {
        Eq "eq" Ne "ne" Lt "lt" Le "le" Gt "gt" Ge "ge" Lo "lo" Ls "ls" Hi "hi" Hs "hs"
        Equ "equ" Neu "neu" Ltu "ltu" Leu "leu" Gtu "gtu" Geu "geu" Num "num" Nan "nan"
    }
}

/// `setp` and `set`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Compare {
    /// How it compares.
    pub comparison: Comparison,
    /// The type of the result: a predicate for `setp`.
    pub result: Type,
    /// The type of what is compared.
    pub ty: Type,
    /// How the outcome is combined with a predicate, the last operand.
    pub combine: Option<Logic>,
    /// `.ftz`
    pub flushes: bool,
}

pub(super) fn compare(opcode: &str, words: &mut Modifiers<'_>) -> Option<Op> {
    Some(Op::Compare(Compare {
        comparison: words.take(Comparison::from_name)?,
        result: if opcode == "setp" { Type::Pred } else { words.ty()? },
        ty: words.ty()?,
        combine: words.take(Logic::from_name),
        flushes: words.flag("ftz"),
    }))
}

/// `slct`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SelectBySign {
    /// The type of what is selected.
    pub ty: Type,
    /// The type of the operand whose sign selects.
    pub by: Type,
    /// `.ftz`
    pub flushes: bool,
}

pub(super) fn select_by_sign(words: &mut Modifiers<'_>) -> Option<Op> {
    Some(Op::SelectBySign(SelectBySign { ty: words.ty()?, by: words.ty()?, flushes: words.flag("ftz") }))
}

spelled! {
    /// What `testp` asks of a value.
    FloatClass {
        Finite "finite" Infinite "infinite" Number "number" NotANumber "notanumber" Normal "normal" Subnormal "subnormal"
    }
}
