//! Video instructions: arithmetic on a selected part of a word, or on its two halves or four bytes at once.

use super::modifiers::Modifiers;
use super::{Comparison, Op, Overflow};
use crate::Type;

/// What a [`Video`] instruction computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VideoOp {
    /// `vadd`
    Add,
    /// `vsub`
    Sub,
    /// `vabsdiff`
    AbsDiff,
    /// `vavrg`
    Average,
    /// `vmin`
    Min,
    /// `vmax`
    Max,
    /// `vshl`
    Shl(Overflow),
    /// `vshr`
    Shr(Overflow),
    /// `vset`
    Set(Comparison),
}

/// Any video instruction but `vmad`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Video {
    /// What it does with its first two sources.
    pub op: VideoOp,
    /// What it then does with that result and its third source.
    pub secondary: Option<VideoOp>,
    /// 1, or 2 or 4 in the SIMD forms.
    pub count: u8,
    /// For the result and the first two sources.
    pub is_signed: [bool; 3],
    /// `.sat`
    pub saturates: bool,
}

pub(super) fn video(opcode: &str, words: &mut Modifiers<'_>) -> Option<Op> {
    let simd = [('2', 2), ('4', 4)].into_iter().find_map(|(end, count)| Some((opcode.strip_suffix(end)?, count)));
    let (name, count) = simd.unwrap_or((opcode, 1));
    let op = match name {
        "vadd" => VideoOp::Add,
        "vsub" => VideoOp::Sub,
        "vabsdiff" => VideoOp::AbsDiff,
        "vavrg" => VideoOp::Average,
        "vmin" => VideoOp::Min,
        "vmax" => VideoOp::Max,
        "vshl" => VideoOp::Shl(words.take(Overflow::from_name)?),
        "vshr" => VideoOp::Shr(words.take(Overflow::from_name)?),
        "vset" => VideoOp::Set(words.take(Comparison::from_name)?),
        _ => return None,
    };
    let result = if name == "vset" { Type::U32 } else { words.ty()? };
    Some(Op::Video(Video {
        op,
        secondary: words.choice(&[("add", VideoOp::Add), ("min", VideoOp::Min), ("max", VideoOp::Max)]),
        count,
        is_signed: [result, words.ty()?, words.ty()?].map(Type::is_signed),
        saturates: words.flag("sat"),
    }))
}

/// `vmad`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VideoProduct {
    /// For the result and the two factors.
    pub is_signed: [bool; 3],
    /// `.po`
    pub adds_one: bool,
    /// 0, or the N of `.shrN`.
    pub shift: u8,
    /// `.sat`
    pub saturates: bool,
}

pub(super) fn product(words: &mut Modifiers<'_>) -> Option<Op> {
    Some(Op::VideoProduct(VideoProduct {
        is_signed: [words.ty()?, words.ty()?, words.ty()?].map(Type::is_signed),
        adds_one: words.flag("po"),
        shift: words.choice(&[("shr7", 7), ("shr15", 15)]).unwrap_or(0),
        saturates: words.flag("sat"),
    }))
}
