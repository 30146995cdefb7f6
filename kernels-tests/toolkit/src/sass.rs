//! Reads a kernel's hot loop from nvdisasm's listing of its machine code.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::ops::Range;
use std::process::Command;

use crate::cache::{cached, run};

/// The opcodes that reach global or shared memory. Local memory is left out, since checks add accesses to it.
const ACCESSES: [&str; 13] =
    ["LD", "LDG", "LDS", "LDSM", "LDGSTS", "ST", "STG", "STS", "ATOM", "ATOMG", "ATOMS", "RED", "REDG"];

/// The innermost loop that has the most accesses, on its ways that neither make a call nor save registers for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HotLoop {
    /// Its machine instructions.
    pub instructions: usize,
    /// Those that reach global or shared memory. Unrolling multiplies both counts alike.
    pub accesses: usize,
    /// The most loads from global memory that are issued before any of their results is used.
    pub loads_in_flight: usize,
}

impl HotLoop {
    /// Machine instructions for each access.
    pub fn density(self) -> f64 {
        self.instructions as f64 / self.accesses as f64
    }
}

struct Instruction<'a> {
    is_guarded: bool,
    /// ptxas pads asynchronous copies with loads under a guard that is always false.
    never_runs: bool,
    /// With its modifiers.
    mnemonic: &'a str,
    operands: &'a str,
    /// For a branch, the index of its target.
    target: Option<usize>,
}

impl Instruction<'_> {
    fn opcode(&self) -> &str {
        self.mnemonic.split('.').next().unwrap_or_default()
    }

    fn falls_through(&self) -> bool {
        self.is_guarded || !matches!(self.opcode(), "BRA" | "EXIT" | "RET" | "BPT")
    }

    /// Whether it is a call, or the store of an address at itself with which ptxsan starts to save registers for one.
    fn is_cold(&self) -> bool {
        let stores_at_itself = || matches!(Vec::from_iter(self.registers())[..], [address, value] if address == value);
        self.opcode() == "CALL" || self.mnemonic == "ST.E.64.STRONG.SYS" && stores_at_itself()
    }

    fn registers(&self) -> impl Iterator<Item = u32> {
        let words = self.operands.split(|c: char| !c.is_ascii_alphanumeric());
        words.filter_map(|word| word.strip_prefix('R')?.parse().ok())
    }
}

/// The hot loop of an `entry` of `ptx` on `architecture`; `None` if no loop of it has an access.
pub fn hot_loop(ptx: &str, architecture: &str, entry: &str) -> Option<HotLoop> {
    let cubin = crate::ptxas::cubin(ptx, architecture);
    let listing = cached("listing", &cubin, |file| {
        let file = fs::File::create(file).expect("the cache can be written");
        run(Command::new(crate::tool("nvdisasm")).arg("--print-code").arg(&cubin).stdout(file));
    });
    hot_loop_in(&fs::read_to_string(listing).expect("the cache can be read"), entry)
}

fn hot_loop_in(listing: &str, entry: &str) -> Option<HotLoop> {
    let section = listing.split_once(&format!("\n.text.{entry}:\n"))?.1.split("\n//-----").next()?;
    // The section also has each function that the entry calls. Those of ptxsan's runtime are cold, but have loops too.
    let is_runtime = |function: &&str| function.starts_with("__asan_") || function.starts_with("__ptxsan_");
    let own = Vec::from_iter(section.split(&format!("\n${entry}$")).filter(|it| !is_runtime(it))).join("\n");
    let code = parse(&own);
    let back_edges =
        code.iter().enumerate().filter_map(|(at, it)| it.target.filter(|&to| to < at).map(|to| to..at + 1));
    let back_edges = back_edges.filter(|range| may_exit(&code, range.start));
    let loops: Vec<(Range<usize>, HotLoop)> =
        back_edges.filter_map(|range| Some((range.clone(), measure(&code, range)?))).collect();
    let holds = |outer: &Range<usize>, inner: &Range<usize>| outer.start < inner.start && inner.end <= outer.end;
    let innermost = loops.iter().filter(|(range, _)| !loops.iter().any(|(other, _)| holds(range, other)));
    innermost.map(|&(_, found)| found).max_by_key(|found| (found.accesses, usize::MAX - found.instructions))
}

/// Whether any way from this instruction ends otherwise than in a trap, as the report of a fault does.
fn may_exit(code: &[Instruction<'_>], start: usize) -> bool {
    let (mut is_seen, mut open) = (vec![false; code.len()], vec![start]);
    while let Some(at) = open.pop() {
        let Some(it) = code.get(at).filter(|_| !std::mem::replace(&mut is_seen[at], true)) else { continue };
        if matches!(it.opcode(), "EXIT" | "RET") {
            return true;
        }
        open.extend(it.target);
        open.extend(it.falls_through().then_some(at + 1));
    }
    false
}

fn parse(text: &str) -> Vec<Instruction<'_>> {
    let (mut code, mut labels) = (Vec::new(), HashMap::new());
    for line in text.lines().map(str::trim) {
        if let Some(label) = line.strip_suffix(':') {
            labels.insert(label, code.len());
        } else if let Some((_, text)) = line.strip_prefix("/*").and_then(|rest| rest.split_once("*/")) {
            let text = text.trim().trim_end_matches([';', ' ']);
            let unguarded = text.strip_prefix('@').and_then(|rest| rest.split_once(' ')).map(|(_, rest)| rest);
            let (mnemonic, operands) =
                unguarded.unwrap_or(text).split_once(' ').unwrap_or((unguarded.unwrap_or(text), ""));
            code.push(Instruction {
                is_guarded: unguarded.is_some(),
                never_runs: text.starts_with("@!PT"),
                mnemonic,
                operands,
                target: None,
            });
        }
    }
    for branch in code.iter_mut().filter(|it| it.opcode() == "BRA") {
        branch.target = branch.operands.split(['(', ')']).nth(1).and_then(|label| labels.get(label)).copied();
        // A second condition stands among its operands.
        branch.is_guarded |= branch.operands.contains(',');
    }
    code
}

/// The instructions of `range` that lie on a way from its first to its last that is not cold.
fn measure(code: &[Instruction<'_>], range: Range<usize>) -> Option<HotLoop> {
    let (start, body) = (range.start, &code[range]);
    let successors = |at: usize| {
        let it = &body[at];
        let next = [it.falls_through().then_some(at + 1), it.target.and_then(|to| to.checked_sub(start))];
        next.into_iter().flatten().filter(move |&to| at < to && to < body.len() && !it.is_cold())
    };
    let (mut is_reached, mut leads_on) = (vec![false; body.len()], vec![false; body.len()]);
    (is_reached[0], leads_on[body.len() - 1]) = (true, true);
    for at in 0..body.len() {
        successors(at).for_each(|to| is_reached[to] |= is_reached[at]);
        let back = body.len() - 1 - at;
        leads_on[back] |= successors(back).any(|to| leads_on[to]);
    }
    let hot = || body.iter().enumerate().filter(|&(at, _)| is_reached[at] && leads_on[at]).map(|(_, it)| it);
    let accesses = hot().filter(|it| ACCESSES.contains(&it.opcode()) && !it.never_runs).count();
    (accesses > 0).then(|| HotLoop { instructions: hot().count(), accesses, loads_in_flight: loads_in_flight(hot()) })
}

fn loads_in_flight<'a>(code: impl Iterator<Item = &'a Instruction<'a>>) -> usize {
    let (mut pending, mut most) = (VecDeque::<Range<u32>>::new(), 0);
    for it in code {
        // Loads return in order.
        let used = pending.iter().rposition(|results| it.registers().any(|register| results.contains(&register)));
        pending.drain(..used.map_or(0, |last| last + 1));
        if let ("LDG" | "LD", Some(first)) = (it.opcode(), it.registers().next()) {
            let words = it.mnemonic.split('.').find_map(|word| word.parse::<u32>().ok()).map_or(1, |bits| bits / 32);
            pending.push_back(first..first + words);
            most = most.max(pending.len());
        }
    }
    most
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_way_through_a_call_nor_the_runtime_nor_a_loop_before_a_trap_counts() {
        let listing = "
.text.k:
        /*0000*/ MOV R1, c[0x0][0x28] ;
.L_x_0:
        /*0010*/ LDG.E.64 R2, desc[UR4][R8.64] ;
        /*0020*/ @!P0 BRA `(.L_x_1) ;
        /*0028*/ ST.E.64.STRONG.SYS desc[UR4][R10.64], R10 ;
        /*0030*/ @P2 BRA `(.L_x_1) ;
        /*0040*/ CALL.REL.NOINC `($k$__asan_check) ;
.L_x_1:
        /*0042*/ @!P0 BRA `(.L_x_3) ;
        /*0044*/ STL [R1], R2 ;
        /*0046*/ CALL.REL.NOINC `($k$__asan_check) ;
.L_x_3:
        /*0050*/ LDG.E R4, desc[UR4][R8.64+0x8] ;
        /*0058*/ @!PT LDS RZ, [RZ] ;
        /*0060*/ FADD R5, R3, R5 ;
        /*0070*/ LDG.E R6, desc[UR4][R8.64+0xc] ;
        /*0080*/ @P1 BRA `(.L_x_0) ;
        /*0090*/ @P3 EXIT ;
.L_x_4:
        /*0092*/ LDG.E R2, desc[UR4][R8.64] ;
        /*0094*/ @P0 BRA `(.L_x_4) ;
        /*0096*/ BPT.TRAP 0x1 ;
        /*0098*/ EXIT ;
$k$__asan_check:
.L_x_2:
        /*00a0*/ LDG.E R2, desc[UR4][R8.64] ;
        /*00b0*/ LDG.E R3, desc[UR4][R8.64] ;
        /*00c0*/ LDG.E R4, desc[UR4][R8.64] ;
        /*00d0*/ LDG.E R5, desc[UR4][R8.64] ;
        /*00e0*/ @P0 BRA `(.L_x_2) ;
";
        assert_eq!(hot_loop_in(listing, "k"), Some(HotLoop { instructions: 8, accesses: 3, loads_in_flight: 2 }));
        assert_eq!(hot_loop_in(&listing.replace("@P1 BRA `(.L_x_0)", "NOP"), "k"), None);
    }
}
