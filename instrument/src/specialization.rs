//! Specialization: a copy of an entry for the launches whose pointers each stand for one allocation alone.
//!
//! In general an access may rightly leave its root's allocation, so a failed compare calls the exact check and comes back.
//! Those calls and the runtime behind them are most of what an entry takes to compile. But whether a root may be left
//! mostly follows from the launch's arguments. Where it may not, a failed compare is [conclusive](crate::emit).

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use crate::analysis::values::{DIMENSIONS, Field};
use crate::plan::{self, Plan, Scalar, Source};
use crate::{DirectEntry, Shape};

/// An entry that reports every access which leaves the allocation of one of its `roots`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpecializedEntry {
    /// How to launch it.
    pub entry: DirectEntry,
    /// Each must be the exact start of a live allocation at which no other ends, and none of its terms may lead away.
    pub roots: Vec<RootArgument>,
}

impl SpecializedEntry {
    /// What its symbol has behind that of the general entry.
    pub const SUFFIX: &str = "$specialized";
}

/// A pointer among a kernel's arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RootArgument {
    param: u32,
    field: u32,
    /// The compares count on the pointer being a multiple of this.
    alignment: u64,
    terms: Vec<Term>,
}

/// A [term](plan::Term) that a launch gives a value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Term {
    source: Input,
    subtrahend: Input,
    factor: Input,
    scale: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Input {
    /// A signed number of 4 or 8 bytes.
    Argument {
        param: u32,
        offset: u32,
        bytes: u64,
    },
    /// An index into [`DIMENSIONS`].
    Dimension(usize),
    Constant(i64),
}

impl Input {
    fn of(source: Source) -> Option<Self> {
        match source {
            Source::Parameter(Scalar { field: Field { param, offset }, bytes }) => {
                Some(Self::Argument { param, offset, bytes })
            }
            Source::Dimension(name) => DIMENSIONS.iter().position(|&it| it == name).map(Self::Dimension),
            Source::Constant(constant) => Some(Self::Constant(constant)),
            Source::Loaded(_) => None,
        }
    }

    fn value(self, shape: Shape, read: &impl Fn(usize, usize, &mut [u8])) -> i64 {
        match self {
            Self::Argument { param, offset, bytes } => {
                let (mut word, unused) = ([0; 8], 8 - bytes.clamp(1, 8) as usize);
                read(param as usize, offset as usize, &mut word[unused..]);
                i64::from_le_bytes(word) >> (8 * unused)
            }
            Self::Dimension(index) => shape.block.into_iter().chain(shape.grid).nth(index).unwrap_or(0).into(),
            Self::Constant(constant) => constant,
        }
    }
}

impl Term {
    fn of(plan::Term { source, subtrahend, factor, scale }: plan::Term) -> Option<Self> {
        let or = |source: Option<Source>, absent| Input::of(source.unwrap_or(Source::Constant(absent)));
        Some(Self { source: Input::of(source)?, subtrahend: or(subtrahend, 0)?, factor: or(factor, 1)?, scale })
    }
}

impl RootArgument {
    /// The pointer, if it is aligned as the entry needs. `read(param, offset, bytes)` reads from an argument.
    pub fn pointer(&self, read: impl Fn(usize, usize, &mut [u8])) -> Option<u64> {
        let mut word = [0; 8];
        read(self.param as usize, self.field as usize, &mut word);
        Some(u64::from_le_bytes(word)).filter(|pointer| pointer.is_multiple_of(self.alignment))
    }

    /// The values that the exact check would be given as the terms of its addresses.
    pub fn terms(&self, shape: Shape, read: impl Fn(usize, usize, &mut [u8])) -> impl Iterator<Item = u64> {
        self.terms.iter().map(move |&Term { source, subtrahend, factor, scale }| {
            let [source, subtrahend, factor] = [source, subtrahend, factor].map(|input| input.value(shape, &read));
            source.wrapping_sub(subtrahend).wrapping_mul(factor).wrapping_mul(scale) as u64
        })
    }
}

/// The parameters that the plan's compares can be conclusive for.
pub(crate) fn roots(plan: &Plan) -> Vec<RootArgument> {
    let mut roots = IndexMap::<Field, RootArgument, FxBuildHasher>::default();
    let checks = plan.steps.iter().flat_map(|(_, step)| step.checks()).filter(|_| plan.stops_at_faults);
    for (check, field) in checks.flat_map(|check| plan.decisive_parameters(check).iter().map(move |&it| (check, it))) {
        let Field { param, offset } = field;
        let root = roots.entry(field).or_insert(RootArgument { param, field: offset, alignment: 1, terms: Vec::new() });
        root.alignment = root.alignment.max(check.root_alignment());
        for term in check.jump.terms.iter().copied().filter_map(Term::of) {
            root.terms.extend((!root.terms.contains(&term)).then_some(term));
        }
    }
    roots.into_values().collect()
}
