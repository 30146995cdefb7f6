//! Loads, stores and atomics, and the terms of the memory consistency model.

use super::Op;
use super::modifiers::Modifiers;
use crate::types::spelled;
use crate::{StateSpace, Type};

/// Where an address points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// The instruction names no state space.
    Generic,
    /// `.global`
    Global,
    /// `.shared` or `.shared::cta`
    Shared,
    /// `.shared::cluster`
    Cluster,
    /// `.local`
    Local,
    /// `.const`
    Const,
    /// `.param`, `.param::entry` or `.param::func`
    Param,
}

impl Space {
    /// Takes the first that is named.
    pub(super) fn take(words: &mut Modifiers<'_>) -> Self {
        let space = |word: &str| match word {
            "global" => Some(Self::Global),
            "shared" | "shared::cta" => Some(Self::Shared),
            "shared::cluster" => Some(Self::Cluster),
            "local" => Some(Self::Local),
            "const" => Some(Self::Const),
            "param" | "param::entry" | "param::func" => Some(Self::Param),
            _ => None,
        };
        words.take(space).unwrap_or(Self::Generic)
    }

    /// The state space of the variables that lie in it; `None` if it is generic.
    pub fn state_space(self) -> Option<StateSpace> {
        Some(match self {
            Self::Generic => return None,
            Self::Global => StateSpace::Global,
            Self::Shared | Self::Cluster => StateSpace::Shared,
            Self::Local => StateSpace::Local,
            Self::Const => StateSpace::Const,
            Self::Param => StateSpace::Param,
        })
    }
}

spelled! {
    /// The semantics of a memory operation. All but `.weak` are strong; `.volatile` is `.relaxed` at system scope.
    Order {
        Weak "weak" Volatile "volatile" Relaxed "relaxed" Acquire "acquire" Release "release" AcqRel "acq_rel" Sc "sc"
    }
}

impl Order {
    /// Whether later operations are ordered after it.
    pub fn acquires(self) -> bool {
        matches!(self, Self::Acquire | Self::AcqRel | Self::Sc)
    }

    /// Whether earlier operations are ordered before it.
    pub fn releases(self) -> bool {
        matches!(self, Self::Release | Self::AcqRel | Self::Sc)
    }
}

spelled! {
    /// The threads with which a strong operation can synchronize, from the fewest to the most.
    #[derive(PartialOrd, Ord)]
    Scope { Cta "cta" Cluster "cluster" Gpu "gpu" Sys "sys" }
}

/// What a load, a store and an atomic have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The space of its address.
    pub space: Space,
    /// The type of an element.
    pub ty: Type,
    /// 1, or the N of `.vN`.
    pub vector: u8,
    /// Its semantics.
    pub order: Order,
    /// Its scope, which a weak access lacks.
    pub scope: Option<Scope>,
    /// `.cv`: it does not trust the caches, so a loop may wait on it though it is weak.
    pub is_uncached: bool,
}

impl Access {
    /// Its bytes, which is also the alignment that it needs.
    pub fn size(self) -> u64 {
        self.ty.size() * u64::from(self.vector)
    }

    /// `order` and `scope` are the defaults.
    fn take(words: &mut Modifiers<'_>, order: Order, scope: Scope) -> Option<Self> {
        words.ignore(&["mmio", "nc", "ca", "cg", "cs", "lu", "wb", "wt", "L1", "L2", "noftz", "unified"]);
        let order = words.take(Order::from_name).unwrap_or(order);
        let scope = words.take(Scope::from_name).unwrap_or(scope);
        Some(Self {
            space: Space::take(words),
            ty: words.ty()?,
            vector: words.vector(),
            order,
            scope: (order != Order::Weak).then_some(scope),
            is_uncached: words.flag("cv"),
        })
    }

    /// `st.async` and `red.async`
    fn take_async(words: &mut Modifiers<'_>, order: Order) -> Option<Self> {
        words.ignore(&["mbarrier"]);
        Self::take(words, order, Scope::Cluster)
    }
}

spelled! {
    /// What an atomic or a reduction does to the value in memory.
    AtomicOp { Add "add" Min "min" Max "max" And "and" Or "or" Xor "xor" Exch "exch" Cas "cas" Inc "inc" Dec "dec" }
}

pub(super) fn load(words: &mut Modifiers<'_>) -> Option<Op> {
    Access::take(words, Order::Weak, Scope::Sys).map(Op::Load)
}

pub(super) fn store(words: &mut Modifiers<'_>) -> Option<Op> {
    if words.flag("bulk") {
        words.ignore(&["weak"]);
        Some(Op::ZeroFill(Space::take(words)))
    } else if words.flag("async") {
        Some(Op::AsyncStore(None, Access::take_async(words, Order::Weak)?))
    } else {
        Access::take(words, Order::Weak, Scope::Sys).map(Op::Store)
    }
}

pub(super) fn atomic(opcode: &str, words: &mut Modifiers<'_>) -> Option<Op> {
    let op = words.take(AtomicOp::from_name)?;
    if opcode == "red" && words.flag("async") {
        return Some(Op::AsyncStore(Some(op), Access::take_async(words, Order::Relaxed)?));
    }
    let access = Access::take(words, Order::Relaxed, Scope::Gpu)?;
    Some(if opcode == "atom" { Op::Atomic(op, access) } else { Op::Reduction(op, access) })
}
