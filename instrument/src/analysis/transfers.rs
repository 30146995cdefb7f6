//! The memory that asynchronous copies, matrix instructions and barrier objects touch.

use ptxsan_abi::check::Operation::{self, Atomic, Read, Write};
use ptxsan_ptx::{Body, Constant, Instruction, Operand, StateSpace, Type};

use super::access::{Amount, MemoryAccess, addresses, space_of};

const BARRIER_SIZE: u64 = 8;
/// A row of `ldmatrix` and `stmatrix`; also what bulk copies need of their addresses.
const ROW_SIZE: u64 = 16;

/// What an instruction of these families touches, in the order of its operands; `None` for a form that is not known.
pub(super) fn accesses(instruction: &Instruction, body: &Body) -> Option<Vec<MemoryAccess>> {
    let mut spaces = instruction.modifiers().filter_map(space_of);
    let (first, second) = (spaces.next(), spaces.next());
    let at = |position, space, operation, width| MemoryAccess::new(instruction, position, space, operation, width);
    let barrier = |position| at(position, first, Atomic, BARRIER_SIZE);
    let has = |modifier| instruction.has(modifier);
    match instruction.opcode() {
        "cp" if has("commit_group") || has("wait_group") || has("wait_all") || has("prefetch") => Some(Vec::new()),
        "cp" if has("tensor") || has("cp_mask") || has("ignore_oob") => None,
        "cp" if has("bulk") => {
            let size = Amount::Bytes(instruction.operands.get(2)?.clone());
            let sized = |access| MemoryAccess { amount: size.clone(), ..access };
            let to = at(0, first, if has("reduce") { Atomic } else { Write }, ROW_SIZE)?;
            Some([sized(to), sized(at(1, second, Read, ROW_SIZE)?)].into_iter().chain(barrier(2)).collect())
        }
        "cp" if has("mbarrier") => Some(vec![barrier(0)?]),
        "cp" if has("async") => {
            let &Operand::Constant(Constant::Int(size @ (4 | 8 | 16))) = instruction.operands.get(2)? else {
                return None;
            };
            let rest = &instruction.operands[3..];
            let is_predicate =
                |operand: &Operand| operand.register().is_some_and(|reg| body.register(reg).ty == Type::Pred);
            // A cache policy comes last, and only with its hint.
            let amount = match rest.first().filter(|_| rest.len() > has("L2::cache_hint").into()) {
                None => Amount::Fixed,
                Some(ignored) if is_predicate(ignored) => Amount::Unless(ignored.clone()),
                Some(size) => Amount::Prefix(size.clone()),
            };
            let from = MemoryAccess { amount, ..at(1, second, Read, size as u64)? };
            Some(vec![at(0, first, Write, size as u64)?, from])
        }
        "st" if has("bulk") => Some(vec![MemoryAccess {
            amount: Amount::Bytes(instruction.operands.get(1)?.clone()),
            ..at(0, first, Write, 8)?
        }]),
        opcode @ ("st" | "red") => {
            let width = stored_bytes(instruction)?;
            let to = at(0, first, if opcode == "st" { Write } else { Atomic }, width)?;
            Some([to].into_iter().chain(barrier(1)).collect())
        }
        "mbarrier" if addresses(instruction).next().is_none() => Some(Vec::new()),
        "mbarrier" => Some(vec![MemoryAccess { operation: barrier_operation(instruction), ..barrier(0)? }]),
        opcode @ ("ldmatrix" | "stmatrix") => {
            let matrices = [1, 2, 4].into_iter().zip(["x1", "x2", "x4"]).find(|(_, word)| has(word))?.0;
            let lanes = matrices * if has("m16n16") { 16 } else { 8 };
            let row = at(0, first, if opcode == "ldmatrix" { Read } else { Write }, ROW_SIZE)?;
            Some(vec![MemoryAccess { lanes, ..row }])
        }
        "wmma" if has("mma") => Some(Vec::new()),
        "wmma" => Some(vec![tile(instruction, body, first)?]),
        _ => None,
    }
}

/// Whether it asks if a barrier's phase is complete.
pub(crate) fn is_barrier_wait(instruction: &Instruction) -> bool {
    instruction.opcode() == "mbarrier" && (instruction.has("test_wait") || instruction.has("try_wait"))
}

/// What an instruction tells a barrier object.
pub(crate) enum Signal {
    None,
    /// That `count` bytes have arrived. The barrier is its address number `barrier`.
    Bytes {
        barrier: usize,
        count: Operand,
    },
    /// Anything else, or the same to many barriers.
    Other,
}

pub(crate) fn signal(instruction: &Instruction) -> Signal {
    let barrier = addresses(instruction).count().saturating_sub(1);
    let count = match instruction.opcode() {
        "mbarrier" if !is_barrier_wait(instruction) => None,
        "cp" if instruction.has("mbarrier") || instruction.has("multicast::cluster") => None,
        "cp" if barrier == 2 => instruction.operands.get(2).cloned(),
        "st" | "red" if barrier == 1 => stored_bytes(instruction).map(|bytes| Operand::int(bytes as i64)),
        _ => return Signal::None,
    };
    count.map_or(Signal::Other, |count| Signal::Bytes { barrier, count })
}

fn stored_bytes(instruction: &Instruction) -> Option<u64> {
    Some(instruction.types().next_back()?.size() * u64::from(instruction.vector()))
}

fn barrier_operation(instruction: &Instruction) -> Operation {
    match () {
        () if instruction.has("init") || instruction.has("inval") => Write,
        () if is_barrier_wait(instruction) => Read,
        () => Atomic,
    }
}

/// From the first element of a `wmma` tile to its last: the gaps between its lines belong to the same matrix.
fn tile(instruction: &Instruction, body: &Body, space: Option<(StateSpace, bool)>) -> Option<MemoryAccess> {
    let shape = |word: &str| {
        let (m, rest) = word.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some([m.parse::<u8>().ok()?, n.parse().ok()?, k.parse().ok()?].map(u64::from))
    };
    let [m, n, k] = instruction.modifiers().find_map(shape)?;
    let (rows, columns) = match () {
        () if instruction.has("a") => (m, k),
        () if instruction.has("b") => (k, n),
        () => (m, n),
    };
    let (lines, length) = if instruction.has("col") { (columns, rows) } else { (rows, columns) };
    let bits = match instruction.modifiers().next_back()? {
        "b1" => 1,
        "s4" | "u4" => 4,
        "tf32" => 32,
        word => 8 * Type::from_name(word)?.size(),
    };

    let is_load = instruction.has("load");
    let mut fragment = 0;
    instruction.operands.get(usize::from(!is_load))?.for_each_leaf(&mut |leaf| {
        fragment += leaf.register().map_or(4, |reg| body.register(reg).ty.size());
    });
    let operation = if is_load { Read } else { Write };
    let access = MemoryAccess::new(instruction, 0, space, operation, fragment.clamp(1, ROW_SIZE).next_power_of_two())?;
    let stride = instruction.operands.get(2).cloned().unwrap_or(Operand::int(length as i64));
    let amount = Amount::Lines { stride, bits: lines.checked_sub(1)? * bits };
    Some(MemoryAccess { used: 0..length * bits / 8, amount, ..access })
}
