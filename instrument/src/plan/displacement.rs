//! Addresses of the form `root + displacement + index`, where the index varies from thread to thread or in a loop.
//!
//! A pool's block and its first piece have the same address. A kernel that is given the block reaches the other pieces
//! by such addresses, and a kernel that is given the piece overflows it by its index alone.

use rustc_hash::FxHashSet;

use super::Subject;
use crate::analysis::values::{Node, Value};

/// So that the time stays linear.
const MAX_STEPS: usize = 32;

impl Subject<'_> {
    /// The constant that is added to the root, besides an index; `None` with no index. Arguments and loaded 64-bit values
    /// are [terms](super::terms), and count as neither. With a narrower loaded value, the displacement may be anything.
    pub(super) fn displacement(&self, address: Value, offset: i64, may_be_indexed_by_caller: bool) -> Option<u64> {
        let values = &self.analysis.values;
        let (mut has_index, mut has_loaded, mut largest) = (may_be_indexed_by_caller, false, 0);
        let (mut work, mut seen) = (vec![(address, 1i64)], FxHashSet::default());
        while let Some((value, scale)) = work.pop().filter(|_| seen.len() < MAX_STEPS) {
            let Some((value, constant)) = values.linear(value) else {
                has_index = true;
                continue;
            };
            largest = largest.max(constant.saturating_add(values.constant(value).unwrap_or(0)).saturating_mul(scale));
            if !seen.insert(value) || values.constant(value).is_some() || self.as_argument(value).is_some() {
                continue;
            }
            match *values.node(value) {
                Node::Add(a, b) | Node::Or(a, b) => work.extend([(a, scale), (b, scale)]),
                Node::Subtract(of, _) | Node::Resize { of, .. } | Node::Convert { of, .. } => work.push((of, scale)),
                Node::Multiply(of, factor) if let Some(factor) = values.constant(factor) => {
                    work.extend((factor > 0).then(|| (of, scale.saturating_mul(factor))));
                }
                Node::Multiply(a, b) if self.as_argument(a).and(self.as_argument(b)).is_some() => {}
                Node::Merge { ref inputs, .. } => {
                    has_index = true;
                    work.extend(inputs.iter().map(|&input| (input, scale)));
                }
                Node::Returned { argument, .. } => {
                    has_index = true;
                    work.push((argument, scale));
                }
                Node::Wide { .. } => {}
                Node::Mixed(from, _) if matches!(values.node(from), Node::Received(_)) => has_loaded = true,
                _ => has_index = true,
            }
        }
        has_index.then(|| if has_loaded { u64::MAX } else { largest.saturating_add(offset).max(0) as u64 })
    }
}
