//! State spaces, atomics, the heap and asynchronous copies.

use crate::rig::{Kernel, WARP, warp_gives};

pub fn counting() -> Vec<u8> {
    (0..1024u32).flat_map(u32::to_le_bytes).collect()
}

#[test]
fn one_generic_load_reaches_every_space() {
    let items = ".const .b32 fixed[2] = {0, 30}; .global .b32 plain = 40;
        .global .u64 pointers[2] = {generic(fixed)+4, generic(plain)};";
    let body = ".shared .b32 near; .local .b32 own; st.shared.u32 [near], 10; st.local.u32 [own], %t; bar.sync 0;
        cvta.shared.u64 %d1, near; cvta.local.u64 %d2, own; ld.global.u64 %d3, [pointers];
        ld.global.u64 %d4, [pointers+8];
        and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0; and.b32 %r1, %t, 2; setp.eq.u32 %p1, %r1, 0;
        selp.b64 %d1, %d1, %d2, %p0; selp.b64 %d3, %d3, %d4, %p0; selp.b64 %d1, %d1, %d3, %p1; ld.u32 %out, [%d1];
        ld.const.u32 %r2, [fixed+4]; add.u32 %out, %out, %r2;";
    Kernel { items, body, ..WARP }.gives(|t| 30 + [10, t, 30, 40][t as usize % 4]);
}

#[test]
fn loads_run_gather_and_broadcast() {
    let body = "mad.wide.u32 %d1, %t, 4, %memory; ld.global.u32 %r1, [%d1+8]; ld.global.u32 %r2, [%memory+20];
        mad.wide.s32 %d2, %t, -16, %memory; ld.global.nc.v4.u32 {%r3, _, _, %r4}, [%d2+1024];
        mad.lo.u32 %out, %r1, %r2, %r3; mad.lo.u32 %out, %r4, 1000, %out;";
    Kernel { body, threads: 45, input: &counting(), ..WARP }
        .gives(|t| (t + 2) * 5 + 256 - 4 * t + 1000 * (259 - 4 * t));
}

#[test]
fn regular_patterns_of_every_size_move_the_right_bytes() {
    let input: Vec<u8> = (0..4096u32).map(|at| (at * 7 + at / 256) as u8).collect();
    let types =
        [(1, "u8", "%r5"), (2, "u16", "%r5"), (4, "u32", "%r5"), (8, "u64", "%d5"), (16, "v2.u64", "{%d5, %d6}")];
    // Thread `t` has element `start + t % group * step + t / group * leap`.
    let patterns = [[0, 32, 1, 32], [1, 32, 1, 32], [3, 8, 1, 20], [0, 16, 1, 40], [2, 8, 0, 5], [0, 4, 1, 9]];
    for ((size, ty, value), [start, group, step, leap]) in types.into_iter().flat_map(|ty| patterns.map(|it| (ty, it)))
    {
        let body = format!(
            ".shared .align 16 .b8 tile[4096]; rem.u32 %r1, %t, {group}; div.u32 %r2, %t, {group};
            mad.lo.u32 %r1, %r1, {step}, {start}; mad.lo.u32 %r1, %r2, {leap}, %r1;
            mad.wide.u32 %d1, %r1, {size}, %memory; mov.u32 %r3, tile; mad.lo.u32 %r3, %r1, {size}, %r3;
            ld.global.{ty} {value}, [%d1]; st.shared.{ty} [%r3], {value}; bar.sync 0;
            mov.u32 %r5, 0; mov.u64 %d5, 0; ld.shared.{ty} {value}, [%r3]; st.{ty} [%d1+8192], {value};"
        );
        let mut expected = vec![0; 4096];
        for at in (0..72).map(|t| size * (start + t % group * step + t / group * leap)) {
            expected[at..][..size].copy_from_slice(&input[at..][..size]);
        }
        let (_, memory) = Kernel { body: &body, threads: 72, input: &input, ..WARP }.run();
        assert!(memory[8192..][..4096] == expected, "{body}");
    }
}

#[test]
fn dynamic_shared_memory_follows_the_static_that_the_kernel_reaches() {
    let items =
        ".extern .shared .align 4 .b8 first[]; .extern .shared .align 16 .b8 second[]; .shared .b8 unused[4000];
        .shared .align 4 .b8 used[20];
        .func (.param .b32 at) touch() { .reg .b32 %r; mov.u32 %r, used; st.volatile.shared.u32 [%r], 1;
        st.param.b32 [at], %r; ret; }";
    let body = "call (%r1), touch, (); mov.u32 %r2, first; mov.u32 %r3, second; st.volatile.shared.u32 [%r3+60], 1;
        sub.u32 %r3, %r3, %r2; sub.u32 %r2, %r2, %r1; mad.lo.u32 %out, %r2, 10000, %r1; add.u32 %out, %out, %r3;";
    Kernel { items, body, dynamic_shared: 64, ..WARP }.gives(|_| 32 * 10000 + 1024);
}

#[test]
fn atomics_hold_across_blocks() {
    let body = "red.global.add.u32 [%memory], %t; atom.global.inc.u32 %r1, [%memory+4], 6;
        atom.global.dec.u32 %r1, [%memory+8], 6;
        sub.s32 %r2, 5, %t; red.global.min.s32 [%memory+12], %r2; red.global.max.u32 [%memory+16], %r2;
        red.global.add.f32 [%memory+20], 0.5; red.add.f64 [%memory+24], 0.25;
        red.global.add.u64 [%memory+32], 0x80000000;
        red.global.xor.b32 [%memory+40], %t; red.global.or.b32 [%memory+44], %t;
        red.global.add.v2.f32 [%memory+48], {1.0, 2.0};
        mov.b32 %r3, 0x3c004000; red.global.add.noftz.f16x2 [%memory+56], %r3;
        red.global.add.f32 [%memory+60], 0f00000001;";
    let (_, memory) = Kernel { body, blocks: 99, threads: 101, ..WARP }.run();
    let single = f32::to_bits;
    let expected =
        [49_985_001, 9999 % 7, 7 - 9999 % 7, -9993i32 as u32, !0, single(4999.5), 0, 0x40a3_8780, 1 << 31, 4999];
    let expected = [&expected[..], &[9999, 0x3fff, single(9999.0), single(19998.0), 0x6800_6c00, 0]].concat();
    assert_eq!(bytemuck::pod_collect_to_vec::<u8, u32>(&memory[..64]), expected);
}

#[test]
fn exchanges_give_the_old_value() {
    let body = "mad.wide.u32 %d1, %t, 16, %memory; atom.global.cas.b32 %r1, [%d1], 8, 500;
        atom.global.exch.b32 %r2, [%d1], 1;
        .reg .b128 %old, %new; mov.b128 %new, {%d1, %d1}; atom.global.exch.b128 %old, [%d1], %new;
        mov.b128 {%d2, %d3}, %old;
        mov.b64 {%r3, _}, %d2; mov.b64 {_, %r4}, %d3; add.u32 %out, %r1, %r2; mad.lo.u32 %out, %r3, %r4, %out;";
    Kernel { body, input: &counting(), ..WARP }.gives(|t| 8 * t + 3 + if t == 2 { 500 } else { 4 * t });
}

#[test]
fn each_thread_gets_its_own_piece_of_the_heap() {
    let items =
        ".extern .func (.param .b64 pointer) malloc(.param .b64 size); .extern .func free(.param .b64 pointer);";
    let body = "call (%d1), malloc, (24); st.u32 [%d1+20], %t; bar.sync 0; ld.u32 %out, [%d1+20]; call free, (%d1);";
    Kernel { items, body, threads: 64, ..WARP }.gives(|t| t);
}

#[test]
fn an_asynchronous_copy_fills_with_zeros() {
    let body = ".shared .align 16 .b8 tile[512]; mov.u32 %r1, tile; mad.lo.u32 %r1, %t, 16, %r1;
        st.shared.v4.u32 [%r1], {9, 9, 9, 9};
        mad.wide.u32 %d1, %t, 16, %memory; rem.u32 %r2, %t, 3; shl.b32 %r2, %r2, 3;
        cp.async.cg.shared.global [%r1], [%d1], 16, %r2; cp.async.commit_group; cp.async.wait_group 0;
        ld.shared.v4.u32 {_, %r3, _, %r4}, [%r1]; mad.lo.u32 %out, %r4, 1000, %r3;";
    Kernel { body, input: &counting(), ..WARP }.gives(|t| [0, 4 * t + 1, 4004 * t + 3001][t as usize % 3]);
}

#[test]
fn a_bulk_copy_completes_its_mbarrier() {
    let body = ".shared .align 16 .b8 tile[128]; .shared .b64 gate; setp.eq.u32 %p0, %t, 0;
        @%p0 mbarrier.init.shared.b64 [gate], 1; fence.proxy.async; bar.sync 0;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [gate], 128;
        @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%memory+16], 128, [gate];
        WAIT: mbarrier.try_wait.parity.shared.b64 %p1, [gate], 0; @!%p1 bra WAIT;
        mov.u32 %r1, tile; mad.lo.u32 %r1, %t, 4, %r1; ld.shared.u32 %out, [%r1];";
    Kernel { body, input: &counting(), ..WARP }.gives(|t| t + 4);
}

#[test]
fn an_address_survives_the_round_trip_through_its_space() {
    let body =
        ".local .align 4 .b8 own[8]; cvta.local.u64 %d1, own; cvta.to.local.u64 %d2, %d1; st.local.u32 [%d2+4], %t;
        ld.u32 %out, [%d1+4];";
    warp_gives(body, |t| t);
}
