//! The list of opcodes. Each family reads its own modifiers, in the file that declares its types.

use super::modifiers::Modifiers;
use super::{
    Op, Space, TensorMemoryOp, arithmetic, compare, convert, copy, matrix, memory, sync, texture, video, warp,
};

/// The operation, and whether all of the mnemonic was understood.
pub(super) fn decode(opcode: &str, mut modifiers: Modifiers<'_>) -> (Op, bool) {
    let mut rest = modifiers.clone();
    match operation(opcode, &mut rest) {
        Some(op) if rest.is_empty() => (op, true),
        Some(op) if !op.is_arithmetic() => (op, false),
        _ => (Op::Unknown(Space::take(&mut modifiers)), false),
    }
}

fn operation(opcode: &str, words: &mut Modifiers<'_>) -> Option<Op> {
    let is_integer = |words: &Modifiers<'_>| match words.last_type() {
        Some(ty) => ty.is_integer(),
        None => !words.clone().flag("f32x2"),
    };
    let uniform = |op, words: &mut Modifiers<'_>| {
        words.ignore(&["uni"]);
        op
    };
    Some(match opcode {
        "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" if is_integer(words) => {
            arithmetic::integer(opcode, words)?
        }
        "addc" | "subc" | "madc" | "mul24" | "mad24" | "rem" | "sad" => arithmetic::integer(opcode, words)?,
        "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" | "fma" | "rcp" | "sqrt" | "rsqrt"
        | "sin" | "cos" | "lg2" | "ex2" | "tanh" | "copysign" => arithmetic::float(opcode, words)?,
        "dp4a" | "dp2a" => arithmetic::dot_product(opcode, words)?,
        "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc" | "clz" | "bfind" | "fns"
        | "brev" | "bfe" | "bfi" | "bmsk" | "szext" | "prmt" => arithmetic::bits(opcode, words)?,
        "setp" | "set" => compare::compare(opcode, words)?,
        "testp" => Op::Classify(words.take(super::FloatClass::from_name)?, words.ty()?),
        "selp" => Op::Select(words.ty()?),
        "slct" => compare::select_by_sign(words)?,
        "mov" => Op::Move(words.ty()?, words.vector()),
        "cvt" => convert::convert(words)?,
        "vmad" => video::product(words)?,
        "vote" | "shfl" | "match" | "redux" | "elect" => warp::exchange(opcode, words)?,
        _ if opcode.starts_with('v') => video::video(opcode, words)?,

        "cvta" if words.flag("to") => Op::FromGeneric(Space::take(words), words.ty()?),
        "cvta" => Op::ToGeneric(Space::take(words), words.ty()?),
        "isspacep" => Op::IsInSpace(Space::take(words)),
        "mapa" | "getctarank" => {
            Space::take(words);
            (if opcode == "mapa" { Op::MapToRank } else { Op::RankOf })(words.ty()?)
        }

        "ld" | "ldu" => memory::load(words)?,
        "st" => memory::store(words)?,
        "atom" | "red" => memory::atomic(opcode, words)?,
        "cp" => copy::copy(words)?,
        "tensormap" => copy::tensor_map(words)?,
        "tex" | "tld4" => texture::texture(opcode, words)?,
        "suld" | "sust" => texture::surface(opcode, words)?,
        "txq" | "suq" => words.ignore_rest(Op::TextureQuery),
        "prefetch" | "prefetchu" | "applypriority" => words.ignore_rest(Op::CacheHint),
        "createpolicy" => words.ignore_rest(Op::CreatePolicy),
        "discard" => words.ignore_rest(Op::Discard),

        "bar" | "barrier" => sync::barrier(opcode, words)?,
        "fence" | "membar" => sync::fence(opcode, words),
        "mbarrier" => sync::mbarrier(words)?,
        "griddepcontrol" => {
            words.choice(&[("launch_dependents", Op::LaunchDependents), ("wait", Op::WaitForPrerequisites)])?
        }
        "activemask" => words.ignore_rest(Op::ActiveMask),

        "mma" => Op::Mma(matrix::mma(words)?),
        "wmma" => matrix::wmma(words)?,
        "ldmatrix" | "stmatrix" => matrix::rows(opcode, words)?,
        "movmatrix" => {
            words.ignore(&["sync", "aligned", "m8n8", "trans", "b16"]);
            Op::TransposeMatrix
        }
        "wgmma" => matrix::wgmma(words)?,
        "tcgen05" => Op::TensorMemory(TensorMemoryOp::take(words)),
        "setmaxnreg" => words.ignore_rest(Op::SetMaxRegisters),

        "bra" => uniform(Op::Branch, words),
        "brx" if words.flag("idx") => uniform(Op::IndexedBranch, words),
        "call" => uniform(Op::Call, words),
        "ret" => uniform(Op::Return, words),
        "exit" => Op::Exit,
        "trap" => Op::Trap,
        "brkpt" => Op::Breakpoint,
        "nanosleep" => words.ignore_rest(Op::Sleep),
        "pmevent" => words.ignore_rest(Op::PerformanceEvent),
        "alloca" => {
            words.ignore(&["local"]);
            Op::Alloca(words.ty()?)
        }
        "stacksave" => Op::StackSave(words.ty()?),
        "stackrestore" => Op::StackRestore(words.ty()?),
        _ => return None,
    })
}
