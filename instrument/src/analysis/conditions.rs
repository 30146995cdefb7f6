//! The comparisons that are known to hold at a statement, from the branches that lead to it and from its own guard.

use ptxsan_ptx::cfg::BlockId;
use rustc_hash::FxHashMap;

use super::values::{Choice, Node, Value, Values};

/// So that the time stays linear.
const MAX_STEPS: usize = 32;

/// How a predicate was computed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Predicate {
    Constant(bool),
    /// `low < high` or `low <= high`.
    Less {
        low: Value,
        high: Value,
        is_unsigned: bool,
    },
    And(Value, Value),
    Or(Value, Value),
    Not(Value),
}

/// A predicate with a known value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Condition {
    pub predicate: Value,
    pub holds: bool,
}

#[derive(Default)]
pub(super) struct Conditions {
    pub predicates: FxHashMap<Value, Predicate>,
    /// For each block, the condition of the nearest conditional edge that dominates it, and the block that edge leaves.
    pub of_block: Vec<Option<(Condition, BlockId)>>,
}

/// `value` is at least `bound`.
pub(crate) struct LowerBound {
    pub value: Value,
    pub bound: Value,
}

impl Values {
    /// Those that hold in `block` wherever `guard`, a predicate and its value, does.
    pub fn lower_bounds(&self, block: BlockId, guard: Option<(Value, bool)>) -> Vec<LowerBound> {
        let Conditions { predicates, of_block } = &self.conditions;
        let leading_to = |block: BlockId| {
            let edges = std::iter::successors(of_block[block], |&(_, from)| of_block[from]);
            edges.map(|(condition, _)| condition).take(MAX_STEPS)
        };
        let guard = guard.map(|(predicate, holds)| Condition { predicate, holds });
        let (mut known, mut bounds): (Vec<_>, _) = (guard.into_iter().chain(leading_to(block)).collect(), Vec::new());
        for step in 0..2 * MAX_STEPS {
            let Some(&Condition { predicate, holds }) = known.get(step) else { break };
            let same = |predicate| Condition { predicate, holds };
            match (predicates.get(&predicate), self.node(predicate)) {
                (Some(&Predicate::Less { low, high, is_unsigned }), _) => {
                    let (low, high) = if holds { (low, high) } else { (high, low) };
                    bounds.push(LowerBound { value: high, bound: low });
                    // Compilers test `first <= i && i < first + n` as `i - first < n`.
                    if let (&Node::Subtract(value, bound), true) = (self.node(low), is_unsigned) {
                        bounds.push(LowerBound { value, bound });
                    }
                }
                (Some(&Predicate::And(a, b)), _) if holds => known.extend([a, b].map(same)),
                (Some(&Predicate::Or(a, b)), _) if !holds => known.extend([a, b].map(same)),
                (Some(&Predicate::Not(predicate)), _) => known.push(Condition { predicate, holds: !holds }),
                // Unoptimized code computes `a && b` by a branch around `b`.
                (None, Node::Merge { inputs, by: Choice::Way { from, .. } }) => {
                    let is_ruled_out =
                        |input| matches!(predicates.get(input), Some(&Predicate::Constant(it)) if it != holds);
                    let mut possible = inputs.iter().zip(from).filter(|(input, _)| !is_ruled_out(*input));
                    if let (Some((&input, &from)), None) = (possible.next(), possible.next()) {
                        known.extend([same(input)].into_iter().chain(leading_to(from)));
                    }
                }
                _ => {}
            }
        }
        bounds
    }
}
