//! The cap on a checked kernel's registers.
//!
//! It has two reasons. The registers that checks add must not make a launch fail that worked without them. And left to
//! itself, ptxas spreads code with calls over more registers than it needs. But it also takes a cap as leave to use that
//! many, so the cap is the least that is unlikely to make it spill.

use ptxsan_ptx::op::{Element, Mma};
use ptxsan_ptx::{Directive, Instruction, Module, Op};

use super::output::{Checked, Replacements};
use crate::call_graph::CallGraph;
use crate::plan::Subject;

/// With this many registers a thread, any block of 1,024 threads fits.
const FOR_ANY_BLOCK: u64 = 64;
/// With this many registers a thread, any device holds as many threads at once as it ever can, as a cooperative grid may need.
pub const FOR_ANY_GRID: u64 = 32;
/// So many live words nearly always fit those with no spill, in an entry that looks up no bounds of its parameters.
const FEW_WORDS: u64 = 24;
/// No thread can have more.
const MOST: u64 = 255;
/// Devices hand registers out in steps of this many.
const STEP: u64 = 8;

/// What a kernel's launches need of it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Launches {
    /// Nothing: the host takes another entry where this one does not fit.
    Optional,
    /// Nothing either; and it is so like the plain kernel that ptxas chooses as well for it.
    Proved,
    Ordinary,
    Cooperative,
}

/// What the instructions that a kernel reaches allow.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Callees {
    /// It calls none of the module's functions, so its own live values show what it needs.
    Leaf,
    Calling,
    /// It has an instruction that [`needs_many`].
    Wide,
}

/// Whether ptxas refuses it under a cap below [`FOR_ANY_BLOCK`].
pub(super) fn needs_many(instruction: &Instruction) -> bool {
    matches!(instruction.op(), Op::Mma(Mma { shape, elements: [Element::F64, ..], .. }) if shape.m > 8)
}

/// Whether it may need more than any cap gives. Its kernel then never ran in large blocks.
pub(super) fn takes_no_cap(instruction: &Instruction) -> bool {
    matches!(instruction.op(), Op::Wgmma(_) | Op::TensorMemory(_) | Op::SetMaxRegisters)
}

/// What ptxas needs for so many words that are live in the PTX; fitted to its results for sm_90.
fn enough(live_words: u64) -> u64 {
    (live_words + live_words / 8 + 13).max(FOR_ANY_GRID).next_multiple_of(STEP)
}

/// The most that a thread can have in a block of this shape. A multiprocessor deals its warps out to four quarters.
fn most_in(block: &[u64]) -> u64 {
    let threads = block.iter().fold(1, |all: u64, &size| all.saturating_mul(size)).clamp(1, 1024);
    (FOR_ANY_BLOCK * 1024 / threads.next_multiple_of(4 * 32) / STEP * STEP).min(MOST)
}

pub(super) fn cap(Checked { head, body }: &mut Checked, launches: Launches, code: Callees) {
    let Some(live_words) = body.live_words.filter(|_| head.tuning("maxnreg").is_none()) else { return };
    let block = head.tuning("maxntid").or(head.tuning("reqntid"));
    // A count of blocks is the program's own way to set a cap, which may be lower.
    let is_free = code == Callees::Leaf && head.tuning("minnctapersm").is_none();
    let lean = Some(enough(live_words)).filter(|&enough| is_free && enough < FOR_ANY_BLOCK);
    // Told the block and no cap, ptxas spills a large kernel's values to fit one more block on a multiprocessor.
    let roomy = block.filter(|_| is_free && lean.is_none()).map(most_in);
    let full_occupancy = Some(FOR_ANY_GRID).filter(|_| is_free && live_words <= FEW_WORDS);
    let cap = match launches {
        Launches::Cooperative if code != Callees::Wide => Some(FOR_ANY_GRID),
        Launches::Ordinary | Launches::Cooperative if block.is_none() => lean.or(Some(FOR_ANY_BLOCK)),
        Launches::Ordinary | Launches::Cooperative => lean.or(roomy),
        Launches::Optional => full_occupancy.or(roomy),
        Launches::Proved => full_occupancy,
    };
    head.directives.extend(cap.map(|cap| Directive::Tuning("maxnreg".into(), vec![cap])));
}

/// Whether registers can keep no block of the entry from being resident.
pub(super) fn allows_any_grid(entry: &Checked) -> bool {
    entry.head.tuning("maxnreg").is_some_and(|cap| cap <= &[FOR_ANY_GRID][..])
}

const FUNCTION_CAP: &str = "local_maxnreg";

/// Whether its `.version` lets a device function have a cap.
pub(super) fn can_cap_functions(module: &Module) -> bool {
    module.version >= (8, 8)
}

/// Gives each device function the lowest cap of the kernels that reach it. In relocatable code ptxas compiles a function
/// by itself, and then refuses a kernel whose cap is below what the function took.
pub(super) fn cap_functions(subjects: &[Subject<'_>], graph: &CallGraph, replacements: &mut Replacements) {
    let mut caps = vec![MOST; subjects.len()];
    for kernel in subjects.iter().filter(|subject| subject.function.is_kernel) {
        let own = replacements[&kernel.function.name].iter().filter_map(|entry| entry.head.tuning("maxnreg")?.first());
        let cap = own.min().copied().unwrap_or(MOST);
        graph.reachable(kernel.id).into_iter().for_each(|id| caps[id] = caps[id].min(cap));
    }
    for (Subject { function, .. }, cap) in subjects.iter().zip(caps) {
        if cap < MOST && !function.is_kernel && function.tuning(FUNCTION_CAP).is_none() {
            let forms = replacements.get_mut(&function.name).into_iter().flatten();
            forms.for_each(|form| form.head.directives.push(Directive::Tuning(FUNCTION_CAP.into(), vec![cap])));
        }
    }
}

/// The same for the text of the runtime, in which only a function's body starts a line with a brace.
pub(super) fn cap_runtime(text: &str) -> String {
    text.replace(")\n{\n", &format!(")\n.{FUNCTION_CAP} {FOR_ANY_GRID}\n{{\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_block_allows_what_the_assembler_would_give_it() {
        let blocks: [&[u64]; 6] = [&[32], &[256], &[288], &[16, 24], &[640], &[1024, 1, 1]];
        assert_eq!(blocks.map(super::most_in), [255, 255, 168, 168, 96, 64]);
    }
}
