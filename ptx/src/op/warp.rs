//! Instructions for which the lanes of a member mask wait for each other.

use super::modifiers::Modifiers;
use super::{AtomicOp, Op};
use crate::Type;
use crate::types::spelled;

spelled! {
    /// How `shfl` finds the lane that it reads.
    ShuffleMode { Up "up" Down "down" Butterfly "bfly" Index "idx" }
}

spelled! {
    /// What `vote` makes of the lanes' predicates.
    VoteMode { All "all" Any "any" Uniform "uni" Ballot "ballot" }
}

/// `redux`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WarpReduction {
    /// How two values are combined.
    pub op: AtomicOp,
    /// Their type.
    pub ty: Type,
    /// `.abs`
    pub compares_magnitudes: bool,
    /// `.NaN`
    pub propagates_nan: bool,
}

/// What the lanes do when they have met. Only [`WarpOp::Barrier`] orders memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WarpOp {
    /// `bar.warp.sync`
    Barrier,
    /// `shfl`
    Shuffle(ShuffleMode),
    /// `vote`
    Vote(VoteMode),
    /// `match.any`
    MatchAny(Type),
    /// `match.all`
    MatchAll(Type),
    /// `redux`
    Reduce(WarpReduction),
    /// `elect`
    Elect,
}

/// A warp-level operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Warp {
    /// What it does.
    pub op: WarpOp,
    /// `.sync`: its last operand names the members. Without it, they are the lanes that are active.
    pub has_member_mask: bool,
}

pub(super) fn exchange(opcode: &str, words: &mut Modifiers<'_>) -> Option<Op> {
    let ty = words.ty();
    let op = match opcode {
        "shfl" => WarpOp::Shuffle(words.take(ShuffleMode::from_name)?),
        "vote" => WarpOp::Vote(words.take(VoteMode::from_name)?),
        "match" if words.flag("any") => WarpOp::MatchAny(ty?),
        "match" if words.flag("all") => WarpOp::MatchAll(ty?),
        "redux" => WarpOp::Reduce(WarpReduction {
            op: words.take(AtomicOp::from_name)?,
            ty: ty?,
            compares_magnitudes: words.flag("abs"),
            propagates_nan: words.flag("NaN"),
        }),
        "elect" => WarpOp::Elect,
        _ => return None,
    };
    Some(Op::Warp(Warp { op, has_member_mask: words.flag("sync") }))
}
