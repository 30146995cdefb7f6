//! Runs a graph's nodes one by one, and gives each the clock that its edges call for.

use ptxsan_observer::Work as Observed;

use super::Work;
use crate::api::Context;

/// The bits of a slot below its stream's id, which number the branches of a graph.
pub const BRANCH_BITS: u32 = 24;

/// A node of a graph that is ready to run.
#[derive(Clone)]
pub struct GraphNode {
    pub work: Work,
    /// The indices of the earlier nodes that it depends on.
    pub after: Vec<usize>,
}

/// A node takes over the slot of a dependency that has not passed its own on; else it starts another branch.
/// `branches` counts those of the whole replay.
pub fn run(nodes: &[GraphNode], context: &Context, whole: &mut Observed, branches: &mut u64) {
    if whole.checks == 0 {
        return nodes.iter().for_each(|node| node.work.run_in(context, whole, branches));
    }
    let (start, mut own_slot) = (whole.clone(), Some(whole.slot));
    let mut ended: Vec<(Observed, Option<u64>)> = Vec::with_capacity(nodes.len());
    for GraphNode { work, after } in nodes {
        let inherited = after.iter().find_map(|&earlier| ended[earlier].1.take()).or_else(|| own_slot.take());
        let slot = inherited.unwrap_or_else(|| {
            *branches += 1;
            start.slot >> BRANCH_BITS << BRANCH_BITS | *branches
        });
        let mut own = Observed { slot, ..start.clone() };
        after.iter().for_each(|&earlier| own.clock.join(&ended[earlier].0.clock));
        work.run_in(context, &mut own, branches);
        whole.clock.join(&own.clock);
        ended.push((own, Some(slot)));
    }
}
