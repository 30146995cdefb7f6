//! Integer, bitwise and floating-point arithmetic.

use super::Op;
use super::modifiers::Modifiers;
use crate::Type;
use crate::types::spelled;

spelled! {
    /// The part of a product that is kept.
    Product { Lo "lo" Hi "hi" Wide "wide" }
}

/// What an [`Integer`] instruction computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IntegerOp {
    /// `add` and `addc`
    Add,
    /// `sub` and `subc`
    Sub,
    /// `mul`
    Mul(Product),
    /// `mad` and `madc`
    Mad(Product),
    /// `mul24`
    Mul24(Product),
    /// `mad24`
    Mad24(Product),
    /// `sad`
    Sad,
    /// `div`
    Div,
    /// `rem`
    Rem,
    /// `abs`
    Abs,
    /// `neg`
    Neg,
    /// `min`
    Min,
    /// `max`
    Max,
}

/// Integer arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Integer {
    /// What it computes.
    pub op: IntegerOp,
    /// The type of its sources, or of each of their halves.
    pub ty: Type,
    /// `.u16x2` or `.s16x2`
    pub is_packed: bool,
    /// `.sat`
    pub saturates: bool,
    /// `.relu`
    pub relu: bool,
    /// `addc`, `subc` or `madc`
    pub reads_carry: bool,
    /// `.cc`
    pub writes_carry: bool,
}

impl Integer {
    /// Whether its result is that of [`Integer::op`] in wrapping arithmetic, and nothing else.
    pub fn is_plain(self) -> bool {
        !(self.is_packed || self.saturates || self.relu || self.reads_carry)
    }
}

pub(super) fn integer(opcode: &str, words: &mut Modifiers<'_>) -> Option<Op> {
    let mut product = || words.take(Product::from_name);
    let op = match opcode {
        "add" | "addc" => IntegerOp::Add,
        "sub" | "subc" => IntegerOp::Sub,
        "mul" => IntegerOp::Mul(product()?),
        "mad" | "madc" => IntegerOp::Mad(product()?),
        "mul24" => IntegerOp::Mul24(product()?),
        "mad24" => IntegerOp::Mad24(product()?),
        "sad" => IntegerOp::Sad,
        "div" => IntegerOp::Div,
        "rem" => IntegerOp::Rem,
        "abs" => IntegerOp::Abs,
        "neg" => IntegerOp::Neg,
        "min" => IntegerOp::Min,
        "max" => IntegerOp::Max,
        _ => return None,
    };
    let half = words.choice(&[("u16x2", Type::U16), ("s16x2", Type::S16)]);
    Some(Op::Integer(Integer {
        op,
        ty: half.or_else(|| words.ty()).filter(|ty| ty.is_integer() && ty.size() <= 8)?,
        is_packed: half.is_some(),
        saturates: words.flag("sat"),
        relu: words.flag("relu"),
        reads_carry: matches!(opcode, "addc" | "subc" | "madc"),
        writes_carry: words.flag("cc"),
    }))
}

/// `dp4a` and `dp2a`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DotProduct {
    /// 4 or 2.
    pub terms: u8,
    /// `.hi`: whether it takes the upper two bytes of its second source.
    pub is_high: bool,
    /// For each of the two sources that are multiplied.
    pub is_signed: [bool; 2],
}

pub(super) fn dot_product(opcode: &str, words: &mut Modifiers<'_>) -> Option<Op> {
    Some(Op::DotProduct(DotProduct {
        terms: if opcode == "dp4a" { 4 } else { 2 },
        is_high: words.choice(&[("lo", false), ("hi", true)]).unwrap_or(false),
        is_signed: [words.ty()?, words.ty()?].map(Type::is_signed),
    }))
}

spelled! {
    /// A Boolean function of two values.
    Logic { And "and" Or "or" Xor "xor" }
}

spelled! {
    /// What becomes of a shift or a length above 31.
    Overflow { Clamp "clamp" Wrap "wrap" }
}

spelled! {
    /// A mode of `prmt`.
    Permutation { F4e "f4e" B4e "b4e" Rc8 "rc8" Ecl "ecl" Ecr "ecr" Rc16 "rc16" }
}

/// Logic and shifts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BitOp {
    /// `and`, `or` and `xor`
    Logic(Logic),
    /// `not`
    Not,
    /// `cnot`
    Cnot,
    /// `lop3`, and how it combines its predicates, if it has any.
    Lop3(Option<Logic>),
    /// `shl`
    Shl,
    /// `shr`
    Shr,
    /// `shf.l`
    FunnelLeft(Overflow),
    /// `shf.r`
    FunnelRight(Overflow),
    /// `popc`
    Popc,
    /// `clz`
    Clz,
    /// `bfind`
    Bfind,
    /// `bfind.shiftamt`
    BfindShift,
    /// `fns`
    Fns,
    /// `brev`
    Brev,
    /// `bfe`
    Bfe,
    /// `bfi`
    Bfi,
    /// `bmsk`
    Bmsk(Overflow),
    /// `szext`
    Szext(Overflow),
    /// `prmt`
    Prmt(Option<Permutation>),
}

pub(super) fn bits(opcode: &str, words: &mut Modifiers<'_>) -> Option<Op> {
    let op = match opcode {
        "not" => BitOp::Not,
        "cnot" => BitOp::Cnot,
        "lop3" => BitOp::Lop3(words.take(Logic::from_name)),
        "shl" => BitOp::Shl,
        "shr" => BitOp::Shr,
        "shf" if words.flag("l") => BitOp::FunnelLeft(words.take(Overflow::from_name)?),
        "shf" if words.flag("r") => BitOp::FunnelRight(words.take(Overflow::from_name)?),
        "popc" => BitOp::Popc,
        "clz" => BitOp::Clz,
        "bfind" if words.flag("shiftamt") => BitOp::BfindShift,
        "bfind" => BitOp::Bfind,
        "fns" => BitOp::Fns,
        "brev" => BitOp::Brev,
        "bfe" => BitOp::Bfe,
        "bfi" => BitOp::Bfi,
        "bmsk" => BitOp::Bmsk(words.take(Overflow::from_name)?),
        "szext" => BitOp::Szext(words.take(Overflow::from_name)?),
        "prmt" => BitOp::Prmt(words.take(Permutation::from_name)),
        _ => BitOp::Logic(Logic::from_name(opcode)?),
    };
    Some(Op::Bits(op, words.ty()?))
}

spelled! {
    /// How an inexact result is rounded.
    Rounding { NearestEven "rn" NearestAway "rna" Zero "rz" Down "rm" Up "rp" }
}

spelled! {
    /// What a [`Float`] instruction computes. `mad` counts as `fma`.
    FloatOp {
        Add "add" Sub "sub" Mul "mul" Fma "fma" Div "div" Rcp "rcp" Sqrt "sqrt" Rsqrt "rsqrt"
        Sin "sin" Cos "cos" Lg2 "lg2" Ex2 "ex2" Tanh "tanh" Abs "abs" Neg "neg" Copysign "copysign" Min "min" Max "max"
    }
}

/// Floating-point arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Float {
    /// What it computes.
    pub op: FloatOp,
    /// The type of its result. For `.f32x2` that is `.b64`.
    pub ty: Type,
    /// In mixed precision, the type of all sources but the last.
    pub narrow: Option<Type>,
    /// `None` where it names none: it then rounds to nearest even, or is approximate.
    pub rounding: Option<Rounding>,
    /// `.approx`
    pub is_approximate: bool,
    /// `.ftz`
    pub flushes: bool,
    /// `.sat`
    pub saturates: bool,
    /// `.relu`
    pub relu: bool,
    /// `.NaN` of `min` and `max`.
    pub propagates_nan: bool,
    /// `.abs` of `min` and `max`.
    pub compares_magnitudes: bool,
    /// `.xorsign` of `min` and `max`.
    pub xors_signs: bool,
}

impl Float {
    /// Whether nothing is done to its sources or its result but rounding and flushing.
    pub fn is_plain(self) -> bool {
        self.narrow.is_none()
            && !(self.saturates || self.relu || self.propagates_nan || self.compares_magnitudes || self.xors_signs)
    }
}

pub(super) fn float(opcode: &str, words: &mut Modifiers<'_>) -> Option<Op> {
    let is_full_range = words.flag("full");
    let float = Float {
        op: if opcode == "mad" { FloatOp::Fma } else { FloatOp::from_name(opcode)? },
        ty: if words.flag("f32x2") { Type::B64 } else { words.ty().filter(|ty| ty.is_float())? },
        narrow: words.choice(&[("f16", Type::F16), ("bf16", Type::Bf16)]),
        rounding: words.take(Rounding::from_name),
        is_approximate: words.flag("approx"),
        flushes: words.flag("ftz"),
        saturates: words.flag("sat"),
        relu: words.flag("relu"),
        propagates_nan: words.flag("NaN"),
        compares_magnitudes: words.flag("abs"),
        xors_signs: words.flag("xorsign"),
    };
    // These have no default rounding, and ptxas refuses them without one.
    let needs_rounding = matches!(float.op, FloatOp::Div | FloatOp::Fma | FloatOp::Sqrt | FloatOp::Rcp);
    (!needs_rounding || float.rounding.is_some() || float.is_approximate || is_full_range).then_some(Op::Float(float))
}
