//! Whether a kernel has the instructions by which a flag is set or polled, and so may order work in other streams.

use ptxsan_ptx::Instruction;
use serde::{Deserialize, Serialize};

/// What a kernel may do with flags in global memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flags {
    /// It has a fence that reaches beyond its cluster, a volatile or atomic store, or an atomic that publishes.
    pub sets: bool,
    /// It has a volatile or atomic load, or an atomic with a result.
    pub polls: bool,
}

impl Flags {
    pub(crate) fn of<'a>(instructions: impl Iterator<Item = &'a Instruction>) -> Self {
        instructions.map(Self::of_one).fold(Self::default(), Self::or)
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self { sets: self.sets || other.sets, polls: self.polls || other.polls }
    }

    fn of_one(instruction: &Instruction) -> Self {
        let has = |wanted: &[&str]| {
            instruction.mnemonic.split('.').any(|part| wanted.contains(&part.split("::").next().unwrap_or(part)))
        };
        let is_far = || !has(&["shared", "local", "param", "cta", "cluster", "proxy"]);
        let is_strong = || has(&["volatile", "relaxed", "acquire", "release"]);
        let (sets, polls) = match instruction.opcode() {
            "membar" | "fence" if is_far() => (true, false),
            "st" if is_strong() && is_far() => (true, false),
            "ld" if is_strong() && is_far() => (false, true),
            opcode @ ("atom" | "red") if is_far() => (has(&["exch", "release", "acq_rel", "sys"]), opcode == "atom"),
            _ => (false, false),
        };
        Self { sets, polls }
    }
}
