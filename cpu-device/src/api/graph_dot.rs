//! A graph in Graphviz's DOT language. Each child graph is a cluster of its own.

use std::fmt::Write;

use super::graph::{GRAPHS, Graph, Node};
use super::prelude::*;
use crate::work::{Extent, Region};

const VERBOSE: c_uint = 1;
const KERNEL_PARAMS: c_uint = 1 << 2;
const MEMCPY_PARAMS: c_uint = 1 << 3;
const MEMSET_PARAMS: c_uint = 1 << 4;
const HOST_PARAMS: c_uint = 1 << 5;
const EVENT_PARAMS: c_uint = 1 << 6;
const KERNEL_ATTRIBUTES: c_uint = 1 << 9;
const HANDLES: c_uint = 1 << 10;
const ALLOC_PARAMS: c_uint = 1 << 11;
const FREE_PARAMS: c_uint = 1 << 12;
/// The flag for the lines that are written whatever the flags.
const ALWAYS: c_uint = 0;

fn letter(region: Region) -> char {
    let found = memory().ok().and_then(|memory| memory.find(region.start));
    if region.pageable || found.is_some_and(|found| found.kind.is_host()) { 'H' } else { 'D' }
}

fn bytes(Extent { width, height, depth }: Extent) -> String {
    format!("{width} x {height} x {depth} bytes")
}

/// The lines of a node's label after the first, each with the flag that asks for it.
fn details(node: &Node) -> Vec<(c_uint, String)> {
    let mut lines = match &*node.work.lock() {
        Work::Launch(launch) => {
            let CUDA_KERNEL_NODE_PARAMS_v1 { grid, block, shared_mem_bytes, .. } = launch.describe(&mut Vec::new());
            let shape = format!("grid {grid:?}, block {block:?}, {shared_mem_bytes} bytes of dynamic shared memory");
            let attributes = launch.attributes().iter().map(|(&id, value)| {
                (KERNEL_ATTRIBUTES, format!("{:?} {}", CUlaunchAttributeID(id), value[0] as c_int))
            });
            [(ALWAYS, launch.name().to_owned()), (KERNEL_PARAMS, shape)].into_iter().chain(attributes).collect()
        }
        &Work::Copy { to, from, extent, .. } => vec![
            (ALWAYS, format!("{}to{}", letter(from), letter(to))),
            (MEMCPY_PARAMS, format!("{} from {:#x} to {:#x}", bytes(extent), from.start, to.start)),
        ],
        &Work::Fill { to, extent, value, .. } => {
            vec![(MEMSET_PARAMS, format!("{} at {:#x}, value {value}", bytes(extent), to.start))]
        }
        &Work::HostFunction(function, data) => vec![(HOST_PARAMS, format!("function {function:p}, data {data:#x}"))],
        Work::Record(event) | Work::Wait(event) => vec![(EVENT_PARAMS, format!("event {:#x}", event.handle.0))],
        Work::Allocate(memory) => vec![(ALLOC_PARAMS, format!("{} bytes at {:#x}", memory.size, memory.base))],
        Work::Free(memory) => vec![(FREE_PARAMS, format!("{:#x}", memory.base))],
        _ => Vec::new(),
    };
    lines.push((HANDLES, format!("node {:#x}", node.handle.0)));
    lines
}

fn dot(root: Arc<Graph>, flags: c_uint) -> std::result::Result<String, std::fmt::Error> {
    let (mut text, mut graphs, mut number) = (String::from("digraph dot {\n"), vec![root], 0);
    while let Some(graph) = graphs.get(number) {
        number += 1;
        let nodes = Vec::from_iter(graph.nodes.lock().values().cloned());
        writeln!(text, "subgraph cluster_{number} {{\nlabel=\"graph_{number}\";")?;
        for (index, node) in nodes.iter().enumerate() {
            let mut label = format!("{index}: {:?}", node.work.lock().node_type());
            for (_, line) in details(node).iter().filter(|(flag, _)| *flag == ALWAYS || flags & (flag | VERBOSE) != 0) {
                write!(label, "\\n{}", line.replace('\\', "\\\\").replace('"', "\\\""))?;
            }
            if let Some(child) = node.child.as_ref().and_then(|child| GRAPHS.get(child.0.0).ok()) {
                graphs.push(child);
                write!(label, "\\ngraph_{}", graphs.len())?;
            }
            writeln!(text, "\"graph_{number}_node_{index}\" [shape=\"box\" label=\"{label}\"];")?;
            for earlier in node.after.lock().iter() {
                if let Ok(from) = nodes.binary_search_by_key(earlier, |other| other.handle) {
                    writeln!(text, "\"graph_{number}_node_{from}\" -> \"graph_{number}_node_{index}\";")?;
                }
            }
        }
        text += "}\n";
    }
    Ok(text + "}\n")
}

pub fn cuGraphDebugDotPrint(graph: Arc<Graph>, path: &std::path::Path, flags: c_uint) -> Result {
    std::fs::write(path, dot(graph, flags).or(Err(CUresult::UNKNOWN))?).or(Err(CUresult::OPERATING_SYSTEM))
}
