//! What instructions decode to: registers, memory effects, and synchronization.

use std::collections::BTreeSet;
use std::fs;

use ptxsan_ptx::op::*;
use ptxsan_ptx::{Body, Instruction, Reg, parse};
use ptxsan_test_toolkit::{files, home};

fn body(instruction: &str) -> Body {
    let declarations = ".reg .b64 a, b, c, d; .reg .pred p, q; .reg .v2 .b32 v;";
    let text =
        format!(".version 9.0\n.target sm_90a\n.entry k() {{ {declarations} t: .branchtargets e; {instruction}; e: }}");
    parse(&text).unwrap().functions().next().unwrap().body.clone().unwrap()
}

fn only(body: &Body) -> &Instruction {
    body.instructions().next().unwrap()
}

/// As `written <- read`.
fn registers(instruction: &str) -> String {
    let body = body(instruction);
    let (mut written, mut read) = (String::new(), String::new());
    let name = |reg: Reg| body.register(reg).name.as_str();
    only(&body).for_each_written(|reg| written += name(reg));
    only(&body).for_each_read(|reg| read += name(reg));
    format!("{written} <- {read}")
}

#[test]
fn registers_are_written_and_read() {
    for (instruction, expected) in [
        ("add.s64 a, b, c", "a <- bc"),
        ("@p add.s64 a, b, 1", "a <- pab"),
        ("setp.lt.s64 p|q, a, b", "pq <- ab"),
        ("mov.b32 v.x, 1", "v <- v"),
        ("ld.v2.u64 {a, b}, [c]", "ab <- c"),
        ("st.u64 [a], b", " <- ab"),
        ("atom.cas.b64 a, [b], c, d", "a <- bcd"),
        ("red.add.u64 [a], b", " <- ab"),
        ("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {a, b}, c, d, p, 1, 1, 0, 0", "ab <- abcdp"),
        ("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {a, b}, {c}, {c}, {d, d}", "ab <- ccdd"),
        ("tcgen05.ld.red.sync.aligned.32x32b.x2.min.f32 {a, b}, c, [d]", "abc <- d"),
        ("tcgen05.dealloc.cta_group::1.sync.aligned.b32 a, b", " <- ab"),
        ("bar.sync a, b", " <- ab"),
        ("bar.red.and.pred p, a, q", "p <- aq"),
        ("bar.warp.sync a", " <- a"),
        ("shfl.sync.up.b32 a|p, b, 1, 0, c", "ap <- bc"),
        ("mbarrier.arrive.b64 a, [b]", "a <- b"),
        ("mbarrier.init.b64 [a], b", " <- ab"),
        ("brx.idx a, t", " <- a"),
        ("call a, (b), t", " <- ab"),
        ("call (a), b, (c), t", "a <- bc"),
        ("nanosleep.u32 a", " <- a"),
        ("stackrestore.u64 a", " <- a"),
        ("frobnicate.b64 a, b", "a <- ab"),
        ("frobnicate.b64 [a], b", " <- ab"),
    ] {
        assert_eq!(registers(instruction), expected, "{instruction}");
    }
}

fn effects(instruction: &str) -> Option<String> {
    let body = body(instruction);
    let describe = |effect: &MemoryEffect| {
        let MemoryEffect { kind, space, width, order, .. } = effect;
        let mut text = format!("{kind:?} {space:?} {width} {order:?}");
        text.extend(effect.scope.map(|scope| format!(" {scope:?}")));
        text.extend(effect.completion.map(|completion| format!(" until {completion:?}")));
        text
    };
    Some(only(&body).memory_effects(&body)?.iter().map(describe).collect::<Vec<_>>().join(", "))
}

#[test]
fn memory_effects_have_their_order_and_scope() {
    for (instruction, expected) in [
        ("ld.global.nc.L1::no_allocate.v2.f64 {a, b}, [c]", "Read Global 16 Weak"),
        ("ld.volatile.shared.u8 a, [b]", "Read Shared 1 Volatile Sys"),
        ("ld.acquire.cluster.shared::cluster.u32 a, [b]", "Read Cluster 4 Acquire Cluster"),
        ("ld.next_years_hint.global.u32 a, [b]", "Read Global 4 Weak"),
        ("st.release.cta.u64 [a], b", "Write Generic 8 Release Cta"),
        ("atom.add.u32 a, [b], 1", "Atomic Generic 4 Relaxed Gpu"),
        ("red.release.sys.global.add.u32 [b], 1", "Atomic Global 4 Release Sys"),
        ("mbarrier.arrive.shared.b64 _, [a]", "Atomic Shared 8 Release Cta"),
        ("mbarrier.try_wait.parity.b64 p, [a], 0", "Read Generic 8 Acquire Cta"),
        (
            "cp.async.cg.shared.global [a], [b], 16",
            "Write Shared 16 Weak until Group(Copy), Read Global 16 Weak until Group(Copy)",
        ),
        (
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [a], [b], c, [d]",
            "Write Cluster 16 Weak until Mbarrier, Read Global 16 Weak until Mbarrier, Atomic Cluster 8 Release Cluster",
        ),
        ("prefetch.global.L2 [a]", ""),
        ("fence.proxy.tensormap::generic.acquire.gpu [a], 128", ""),
        ("frobnicate.b64 a, b", ""),
    ] {
        assert_eq!(effects(instruction).as_deref(), Some(expected), "{instruction}");
    }
    for opaque in [
        "frobnicate.b64 a, [b]",
        "frobnicate.shared.b64 a, b",
        "tex.1d.v4.f32.s32 {a, a, a, a}, [b, {c}]",
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {a, b}, c, d, p, 1, 1, 0, 0",
        "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [a, {b}], [c]",
    ] {
        assert_eq!(effects(opaque), None, "{opaque}");
    }
}

#[test]
fn synchronization_has_the_manuals_defaults() {
    let fence = |kind, order, scope| Op::Fence(Fence { kind, order, scope });
    let barrier = |waits, is_aligned| Op::Barrier(Barrier { waits, reduction: None, is_aligned });
    for (mnemonic, expected) in [
        ("membar.gl", fence(FenceKind::Thread, Order::Sc, Some(Scope::Gpu))),
        ("fence.cta", fence(FenceKind::Thread, Order::AcqRel, Some(Scope::Cta))),
        ("fence.proxy.async.shared::cta", fence(FenceKind::AsyncProxy(Space::Shared), Order::AcqRel, None)),
        ("bar.sync", barrier(true, true)),
        ("barrier.sync", barrier(true, false)),
        ("barrier.cta.arrive.aligned", barrier(false, true)),
        (
            "barrier.cluster.arrive",
            Op::ClusterBarrier(ClusterBarrier { waits: false, order: Order::Release, is_aligned: false }),
        ),
        (
            "cp.async.bulk.wait_group.read",
            Op::WaitGroup(WaitGroup { group: AsyncGroup::Bulk, commits: false, is_for_reads: true }),
        ),
    ] {
        assert_eq!(Mnemonic::new(mnemonic).op(), expected, "{mnemonic}");
        assert!(expected.synchronizes());
    }
    assert!(
        !Mnemonic::new("ld.relaxed.gpu.u32").op().synchronizes()
            && Mnemonic::new("ld.acquire.gpu.u32").op().synchronizes()
    );
}

#[test]
fn an_unknown_modifier_makes_arithmetic_unknown_and_leaves_an_access_known() {
    assert_eq!(Mnemonic::new("add.sideways.s32").op(), Op::Unknown(Space::Generic));
    let load = Mnemonic::new("ld.sideways.u32");
    assert_eq!((load.op(), load.is_understood()), (Mnemonic::new("ld.u32").op(), false));
    assert_eq!(load.to_string(), "ld.sideways.u32");
}

#[test]
fn contraction_is_forbidden_only_where_it_is_allowed() {
    for (given, expected) in [
        ("mul.ftz.f32", "mul.rn.ftz.f32"),
        ("sub.f64", "sub.rn.f64"),
        ("add.rz.f32", "add.rz.f32"),
        ("add.s32", "add.s32"),
        ("div.full.f32", "div.full.f32"),
    ] {
        let mut mnemonic = Mnemonic::new(given);
        mnemonic.forbid_contraction();
        assert_eq!(mnemonic, Mnemonic::new(expected));
    }
}

/// `cuda::ptx` spells out every form of the newer instructions.
#[test]
fn the_instructions_of_libcudacxx_are_understood() {
    const PASS_THROUGH: [&str; 3] = ["tcgen05", "multimem", "clusterlaunchcontrol"];
    let (mut understood, mut others) = (0, BTreeSet::new());
    for header in files(&home().join("include/cccl/cuda/__ptx/instructions/generated"), "h") {
        // A long string goes on in the next line.
        let lines: String = fs::read_to_string(header).unwrap().lines().map(str::trim).collect();
        for string in lines.replace("\"\"", "").replace("\\n", " ").replace("\\t", " ").split('"').skip(1).step_by(2) {
            for mnemonic in
                string.split(';').filter_map(|statement| statement.split([' ', '{']).find(|word| !word.is_empty()))
            {
                let is_instruction =
                    mnemonic.starts_with(|first: char| first.is_ascii_lowercase()) && mnemonic.contains('.');
                if !is_instruction || PASS_THROUGH.iter().any(|opcode| mnemonic.starts_with(opcode)) {
                    continue;
                } else if Mnemonic::new(mnemonic).is_understood() {
                    understood += 1;
                } else if !mnemonic.contains("cta_group") {
                    others.insert(mnemonic.to_owned());
                }
            }
        }
    }
    assert_eq!(others, BTreeSet::new());
    assert!(understood > 1000, "{understood}");
}
