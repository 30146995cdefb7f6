//! The shape of a graph: adding, removing and listing its edges, and listing its nodes.
//!
//! An edge's data can only weaken it, so it is ignored, and reads back as its default: 8 bytes of zeros.

use super::graph::{Graph, Node};
use super::prelude::*;

/// Changes the dependencies of each node in `to`, or of none if `change` refuses one.
///
/// # Safety
/// There are `count` nodes in both arrays.
unsafe fn change_edges(
    graph: &Graph,
    (from, to, count): (*const CUgraphNode, *const CUgraphNode, usize),
    change: impl Fn(&mut Vec<CUgraphNode>, CUgraphNode) -> Result,
) -> Result {
    // SAFETY: as the caller promises.
    let (from, to) = unsafe { (array(from, count)?, array(to, count)?) };
    let (nodes, mut changed) = (graph.nodes.lock(), std::collections::BTreeMap::new());
    for (from, to) in from.iter().zip(to) {
        require(from != to && nodes.contains_key(from) && nodes.contains_key(to))?;
        change(changed.entry(to).or_insert_with(|| nodes[to].after.lock().clone()), *from)?;
    }
    changed.into_iter().for_each(|(to, after)| *nodes[to].after.lock() = after);
    Ok(())
}

/// Defines both versions of a function that changes edges.
macro_rules! changes {
    ($($plain:ident $with_data:ident($graph:ident) if $allowed:expr => $change:expr;)*) => {$(
        pub unsafe fn $plain(
            $graph: Arc<Graph>,
            from: *const CUgraphNode,
            to: *const CUgraphNode,
            count: usize,
        ) -> Result {
            require(count == 0 || $allowed)?;
            // SAFETY: the caller passes `count` of each.
            unsafe { change_edges(&$graph, (from, to, count), $change) }
        }

        pub unsafe fn $with_data(
            graph: Arc<Graph>,
            from: *const CUgraphNode,
            to: *const CUgraphNode,
            _: *const c_void,
            count: usize,
        ) -> Result {
            // SAFETY: the same promise.
            unsafe { $plain(graph, from, to, count) }
        }
    )*};
}

changes! {
    cuGraphAddDependencies cuGraphAddDependencies_v2(graph) if true
        => |after, new| require(!after.contains(&new)).map(|()| after.push(new));
    cuGraphRemoveDependencies cuGraphRemoveDependencies_v2(graph) if !graph.has_memory_nodes()
        => |after, old| require(after.contains(&old)).map(|()| after.retain(|&other| other != old));
}

/// With no `out` it gives the count alone. Room that is left over is cleared.
///
/// # Safety
/// `out` has room for `count` nodes, and `edges` is null or has room for as many edges.
unsafe fn list(nodes: &[CUgraphNode], out: Option<Out<CUgraphNode>>, edges: *mut c_void, count: &mut usize) -> Result {
    let Some(out) = out else {
        return require(edges.is_null()).map(|()| *count = nodes.len());
    };
    // SAFETY: as the caller promises.
    unsafe {
        out.set_all(nodes.iter().copied().chain(std::iter::repeat(CUgraphNode::NULL)).take(*count))?;
        Out::new(edges.cast::<u64>()).map_or(Ok(()), |edges| edges.set_all(std::iter::repeat_n(0, *count)))?;
    }
    *count = nodes.len().min(*count);
    Ok(())
}

impl Graph {
    fn nodes_where(&self, wanted: impl Fn(&[CUgraphNode]) -> bool) -> Vec<CUgraphNode> {
        self.nodes.lock().values().filter(|node| wanted(&node.after.lock())).map(|node| node.handle).collect()
    }
}

/// Defines a function that lists nodes, and its version that lists their edges' data too if it has one.
macro_rules! lists {
    ($($plain:ident $(| $with_data:ident)? ($of:ident: $ty:ty) => $nodes:expr;)*) => {$(
        lists!(@one $plain($of: $ty) => $nodes, std::ptr::null_mut());
        $(lists!(@one $with_data($of: $ty, edges) => $nodes, edges);)?
    )*};
    (@one $name:ident($of:ident: $ty:ty $(, $edges:ident)?) => $nodes:expr, $data:expr) => {
        pub unsafe fn $name(
            $of: $ty,
            out: Option<Out<CUgraphNode>>,
            $($edges: *mut c_void,)?
            count: &mut usize,
        ) -> Result {
            // SAFETY: the caller says how much room there is.
            unsafe { list(&$nodes, out, $data, count) }
        }
    };
}

lists! {
    cuGraphGetNodes(graph: Arc<Graph>) => graph.nodes_where(|_| true);
    cuGraphGetRootNodes(graph: Arc<Graph>) => graph.nodes_where(<[_]>::is_empty);
    cuGraphNodeGetDependencies | cuGraphNodeGetDependencies_v2 (node: Arc<Node>) => node.after.lock();
    cuGraphNodeGetDependentNodes | cuGraphNodeGetDependentNodes_v2 (node: Arc<Node>)
        => node.owner()?.nodes_where(|after| after.contains(&node.handle));
}

pub unsafe fn cuGraphGetEdges(
    graph: Arc<Graph>,
    from: Option<Out<CUgraphNode>>,
    to: Option<Out<CUgraphNode>>,
    count: &mut usize,
) -> Result {
    // SAFETY: the same promise.
    unsafe { cuGraphGetEdges_v2(graph, from, to, std::ptr::null_mut(), count) }
}

pub unsafe fn cuGraphGetEdges_v2(
    graph: Arc<Graph>,
    from: Option<Out<CUgraphNode>>,
    to: Option<Out<CUgraphNode>>,
    edges: *mut c_void,
    count: &mut usize,
) -> Result {
    require(from.is_some() == to.is_some())?;
    let (mut starts, mut ends) = (Vec::new(), Vec::new());
    for node in graph.nodes.lock().values() {
        starts.extend(node.after.lock().iter());
        ends.resize(starts.len(), node.handle);
    }
    // SAFETY: the caller says how much room there is in each.
    unsafe { list(&starts, from, edges, &mut { *count }).and_then(|()| list(&ends, to, edges, count)) }
}
