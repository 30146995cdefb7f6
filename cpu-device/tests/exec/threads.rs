//! Threads that work together: within a warp, at barriers, and by waiting for each other.

use crate::rig::{Kernel, WARP, warp_gives};

#[test]
fn shuffles_respect_their_segments() {
    let flagged = |shuffle: &str| format!("shfl.sync.{shuffle}, -1; @!%p0 add.u32 %out, %out, 100;");
    warp_gives(&flagged("up.b32 %out|%p0, %t, 3, 0x1800"), |t| if t % 8 >= 3 { t - 3 } else { t + 100 });
    warp_gives(&flagged("down.b32 %out|%p0, %t, 5, 0x101f"), |t| if t % 16 < 11 { t + 5 } else { t + 100 });
    warp_gives(&flagged("bfly.b32 %out|%p0, %t, 9, 31"), |t| t ^ 9);
    warp_gives(&flagged("idx.b32 %out|%p0, %t, 14, 0x1c1f"), |t| t / 4 * 4 + 2);
}

#[test]
fn lanes_in_different_branches_exchange_values() {
    let body = "setp.lt.u32 %p0, %t, 16; @%p0 bra LOW;
        add.u32 %r1, %t, 100; shfl.sync.bfly.b32 %out, %r1, 16, 31, -1; bra END;
        LOW: add.u32 %r2, %t, 200; shfl.sync.bfly.b32 %r3, %r2, 16, 31, -1; add.u32 %out, %r3, 1000;
        END:";
    warp_gives(body, |t| if t < 16 { t + 1116 } else { t + 184 });
}

#[test]
fn votes_count_each_lanes_own_members() {
    let halves = "setp.lt.u32 %p1, %t, 16; selp.b32 %r1, 0xffff, 0xffff0000, %p1; setp.lt.u32 %p0, %t, 20;";
    let flag = |vote: &str| format!("{halves} vote.sync.{vote}, %r1; selp.b32 %out, 1, 0, %p2;");
    warp_gives(&format!("{halves} vote.sync.ballot.b32 %out, %p0, %r1;"), |t| if t < 16 { 0xffff } else { 0xf_0000 });
    warp_gives(&flag("all.pred %p2, %p0"), |t| (t < 16).into());
    warp_gives(&flag("any.pred %p2, !%p0"), |t| (t >= 16).into());
    warp_gives(&flag("uni.pred %p2, !%p0"), |t| (t < 16).into());
}

#[test]
fn exited_lanes_are_not_waited_for() {
    let body =
        "setp.ge.u32 %p0, %t, 5; @%p0 bra LEAVE; vote.sync.ballot.b32 %out, !%p0, -1; bra END; LEAVE: exit; END:";
    warp_gives(body, |t| if t < 5 { 31 } else { 0 });
}

#[test]
fn match_reduce_and_elect() {
    warp_gives("and.b32 %r1, %t, 3; mov.b64 %d1, {7, %r1}; match.any.sync.b64 %out, %d1, -1;", |t| {
        0x1111_1111 << (t % 4)
    });
    warp_gives(
        "shr.u32 %r1, %t, 5; match.all.sync.b32 %out|%p0, %r1, -1; match.all.sync.b32 %r2, %t, -1;
        sub.u32 %out, %out, %r2;",
        |_| !0,
    );
    warp_gives(
        "sub.s32 %r1, %t, 4; redux.sync.min.s32 %r2, %r1, -1; redux.sync.add.u32 %r3, %t, -1; add.u32 %out, %r2, %r3;",
        |_| 492,
    );
    warp_gives("elect.sync _|%p0, -1; selp.b32 %r1, 1, 0, %p0; redux.sync.add.u32 %out, %r1, -1;", |_| 1);
}

#[test]
fn special_registers_describe_the_thread() {
    let body = "mov.u32 %r1, %laneid; mov.u32 %r2, %lanemask_lt; popc.b32 %r2, %r2; mov.u32 %r3, %lanemask_ge;
        popc.b32 %r3, %r3;
        mov.u32 %r4, %nctaid.x; mov.u32 %r5, %dynamic_smem_size; mov.u32 %r6, %ntid.y;
        add.u32 %out, %r1, %r2; mad.lo.u32 %out, %r3, 100, %out; mad.lo.u32 %r4, %r4, %r5, %r6;
        mad.lo.u32 %out, %r4, 10000, %out;";
    let expected = |t| 2 * (t % 40 % 32) + 100 * (32 - t % 40 % 32) + 10000 * 61;
    Kernel { body, blocks: 3, threads: 40, dynamic_shared: 20, ..WARP }.gives(expected);
}

#[test]
fn a_barrier_orders_shared_memory_and_skips_exited_threads() {
    let body = ".shared .b32 words[100]; mov.u32 %r1, words; mov.u32 %r2, %tid.x; setp.ge.u32 %p0, %r2, 70; @%p0 exit;
        mad.lo.u32 %r3, %r2, 4, %r1; st.shared.u32 [%r3], %t; bar.sync 0;
        mad.lo.u32 %r3, %r2, -4, %r1; ld.shared.u32 %out, [%r3+276];";
    Kernel { body, blocks: 50, threads: 130, ..WARP }
        .gives(|t| if t % 130 < 70 { t / 130 * 130 + 69 - t % 130 } else { 0 });
}

#[test]
fn barriers_reduce_predicates() {
    let body = "setp.lt.u32 %p0, %t, 45; bar.red.popc.u32 %out, 0, %p0; bar.red.and.pred %p1, 1, %p0;
        bar.red.or.pred %p2, 2, !%p0;
        @%p1 add.u32 %out, %out, 100; @%p2 add.u32 %out, %out, 1000;";
    Kernel { body, threads: 70, ..WARP }.gives(|_| 1045);
}

#[test]
fn a_named_barrier_joins_a_producer_and_a_consumer() {
    let body = ".shared .b32 word; setp.ge.u32 %p0, %t, 64; @%p0 bra PRODUCE; setp.ge.u32 %p0, %t, 32; @%p0 bra END;
        bar.sync 3, 64; ld.shared.u32 %out, [word]; bra END;
        PRODUCE: st.shared.u32 [word], 77; bar.arrive 3, 64;
        END: bar.sync 0;";
    Kernel { body, threads: 96, ..WARP }.gives(|t| if t < 32 { 77 } else { 0 });
}

#[test]
fn a_spin_lock_is_fair_to_its_holder() {
    let body = "SPIN: atom.acquire.gpu.global.cas.b32 %r1, [%memory], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra SPIN;
        ld.volatile.global.u32 %out, [%memory+4]; add.u32 %r2, %out, 1; st.volatile.global.u32 [%memory+4], %r2;
        st.release.gpu.global.u32 [%memory], 0;";
    let (mut tickets, _) = Kernel { body, blocks: 4, threads: 96, ..WARP }.run();
    tickets.sort_unstable();
    assert_eq!(tickets, Vec::from_iter(0..384));
}

#[test]
fn threads_take_turns_against_the_order_of_the_grid() {
    let body = "sub.u32 %r1, 191, %t;
        SPIN: ld.acquire.gpu.global.u32 %out, [%memory]; setp.ne.u32 %p0, %out, %r1; @%p0 bra SPIN;
        red.release.gpu.global.add.u32 [%memory], 1; bar.warp.sync -1;";
    Kernel { body, blocks: 3, threads: 64, ..WARP }.gives(|t| 191 - t);
}

#[test]
fn a_cooperative_grid_meets_at_its_workspace() {
    let body =
        "red.global.add.u32 [%memory], 1; bar.sync 0; mov.u32 %r1, %tid.x; setp.ne.u32 %p0, %r1, 0; @%p0 bra MET;
        mov.u32 %r2, %envreg1; mov.u32 %r3, %envreg2; mov.b64 %d1, {%r3, %r2};
        setp.eq.u32 %p1, %t, 0; selp.b32 %r4, 0x7ffffff9, 1, %p1; fence.acq_rel.gpu; atom.add.u32 %r5, [%d1+4], %r4;
        SPIN: ld.acquire.gpu.u32 %r6, [%d1+4]; xor.b32 %r6, %r6, %r5; setp.ge.s32 %p1, %r6, 0; @%p1 bra SPIN;
        MET: bar.sync 0; ld.volatile.global.u32 %out, [%memory];";
    Kernel { body, blocks: 8, threads: 64, cooperative: true, ..WARP }.gives(|_| 512);
}

#[test]
fn an_mbarrier_counts_arrivals_phase_after_phase() {
    let body = ".shared .b64 gate; .shared .b32 sum; setp.eq.u32 %p0, %t, 0;
        @%p0 mbarrier.init.shared.b64 [gate], 96; @%p0 st.shared.u32 [sum], 0; bar.sync 0;
        red.shared.add.u32 [sum], 1; mbarrier.arrive.shared.b64 %d1, [gate];
        FIRST: mbarrier.test_wait.shared.b64 %p1, [gate], %d1; @!%p1 bra FIRST;
        ld.shared.u32 %out, [sum]; mbarrier.arrive.shared.b64 _, [gate];
        SECOND: mbarrier.try_wait.parity.shared.b64 %p1, [gate], 1; @!%p1 bra SECOND;
        st.shared.u32 [sum], 0;";
    Kernel { body, threads: 96, ..WARP }.gives(|_| 96);
}
