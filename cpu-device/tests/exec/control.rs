//! Branches, loops and calls, and where divergent lanes meet again.

use crate::rig::{Kernel, WARP, warp_gives};

#[test]
fn lanes_meet_after_a_cold_block_at_the_end() {
    let body = "and.b32 %r1, %t, 3; setp.eq.u32 %p0, %r1, 0; mov.u32 %r2, 0;
        @%p0 bra COLD;
        BACK: activemask.b32 %out; add.u32 %out, %out, %r2; bra END;
        COLD: atom.global.add.u32 %r3, [%memory], 1; mov.u32 %r2, 5; bra BACK;
        END:";
    warp_gives(body, |t| if t % 4 == 0 { 4 } else { !0 });
}

#[test]
fn lanes_leave_nested_loops_at_different_times() {
    let body = "mov.u32 %r1, 0;
        OUTER: setp.ge.u32 %p0, %r1, %t; @%p0 bra END;
        add.u32 %r1, %r1, 1; and.b32 %r3, %r1, 1; setp.eq.u32 %p1, %r3, 0; @%p1 bra OUTER;
        mov.u32 %r2, 0;
        INNER: add.u32 %out, %out, 1; add.u32 %r2, %r2, 1; setp.eq.u32 %p2, %out, 200; @%p2 bra END;
        setp.lt.u32 %p2, %r2, %r1; @%p2 bra INNER;
        bra OUTER;
        END:";
    warp_gives(body, |t| (1..=t).step_by(2).sum::<u32>().min(200));
}

#[test]
fn a_loop_may_have_two_entries() {
    let body = "and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0; @%p0 bra SECOND;
        FIRST: add.u32 %out, %out, 3;
        SECOND: add.u32 %out, %out, 7; setp.lt.u32 %p1, %out, %t; @%p1 bra FIRST;";
    warp_gives(body, |t| (if t % 2 == 0 { 7 } else { 10 }..).step_by(10).find(|&sum| sum >= t).unwrap());
}

#[test]
fn a_register_that_one_block_reads_before_it_writes_keeps_its_value() {
    let body = "mov.u32 %r1, 0;
        LOOP: setp.eq.u32 %p0, %r1, 0; mul.lo.u32 %r5, %r1, 3; add.u32 %out, %out, %r5;
        @%p0 mov.u32 %r4, %t; add.u32 %out, %out, %r4; mul.lo.u32 %r6, %r1, 5; add.u32 %out, %out, %r6;
        add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 3; @%p1 bra LOOP;";
    warp_gives(body, |t| 3 * t + 24);
}

#[test]
fn an_indexed_branch_splits_the_warp() {
    let body = "rem.u32 %r1, %t, 3; TABLE: .branchtargets A, B, C; brx.idx %r1, TABLE;
        A: add.u32 %out, %out, 1; B: add.u32 %out, %out, 10; bra END; C: mov.u32 %out, 7; END:";
    warp_gives(body, |t| [11, 10, 7][t as usize % 3]);
}

#[test]
fn calls_take_registers_literals_and_variables() {
    let items = ".func (.param .b32 sum) add(.param .b64 a, .param .b32 b, .param .align 16 .b8 c[16]) {
        .reg .b32 %r<3>; .reg .b64 %d<3>; .reg .pred %p;
        ld.param.u64 %d0, [a]; ld.param.u32 %r0, [b]; ld.param.v2.u64 {%d1, %d2}, [c];
        setp.eq.u64 %p, %d0, 9; @%p exit;
        mad.lo.u64 %d0, %d1, %d2, %d0; cvt.u32.u64 %r1, %d0; add.u32 %r1, %r1, %r0; st.param.b32 [sum], %r1; ret;
    }";
    let body = ".param .align 16 .b8 pair[16]; cvt.u64.u32 %d1, %t; setp.ne.u32 %p0, %t, 4;
        st.param.b64 [pair], 100; st.param.b64 [pair+8], %d1;
        @%p0 call (%out), add, (%d1, 5, pair);";
    Kernel { items, body, ..WARP }.gives(|t| if t == 4 || t == 9 { 0 } else { 101 * t + 5 });
}

#[test]
fn a_function_may_take_registers_and_the_address_of_a_parameter() {
    let items = ".func (.reg .b32 %byte) pick(.reg .b64 %index, .param .align 4 .b8 table[8]) {
        .reg .b64 %d; mov.u64 %d, table; add.u64 %d, %d, %index; ld.local.u8 %byte, [%d]; ret;
    }";
    let body = ".param .align 4 .b8 given[8]; and.b32 %r1, %t, 7; cvt.u64.u32 %d1, %r1;
        st.param.b32 [given], 0x03020100; st.param.b16 [given+4], 0x0504; st.param.b8 [given+6], 6;
        st.param.b8 [given+7], %t;
        call (%out), pick, (%d1, given);";
    Kernel { items, body, ..WARP }.gives(|t| if t % 8 == 7 { t } else { t % 8 });
}

#[test]
fn a_function_may_take_and_return_predicates() {
    let items = ".func (.reg .b32 %half, .reg .pred %is) halve(.reg .b32 %n, .reg .pred %negated) {
        and.b32 %half, %n, 1; setp.ne.xor.u32 %is, %half, 0, %negated; shr.u32 %half, %n, 1; ret;
    }";
    let body = "setp.lt.u32 %p0, %t, 8; call (%r1, %p1), halve, (%t, %p0); @%p1 mov.u32 %out, %r1;";
    Kernel { items, body, ..WARP }.gives(|t| if (t % 2 == 1) != (t < 8) { t / 2 } else { 0 });
}

#[test]
fn a_source_may_be_a_register_plus_a_constant() {
    warp_gives("mul.lo.u32 %r1, %t + 5, %t + -1; mov.u32 %r2, %laneid + 2 * 3; add.u32 %out, %r1, %r2;", |t| {
        (t + 5).wrapping_mul(t.wrapping_sub(1)).wrapping_add(t + 6)
    });
}

#[test]
fn each_level_of_a_recursion_has_its_own_locals() {
    let items = ".func (.param .b32 result) fibonacci(.param .b32 n) {
        .local .b32 saved; .reg .b32 %r<4>; .reg .pred %p;
        ld.param.b32 %r0, [n]; setp.lt.u32 %p, %r0, 2; @%p bra DONE;
        sub.u32 %r1, %r0, 1; call (%r2), fibonacci, (%r1); st.local.b32 [saved], %r2;
        sub.u32 %r1, %r0, 2; call (%r3), fibonacci, (%r1); ld.local.b32 %r2, [saved]; add.u32 %r0, %r2, %r3;
        DONE: st.param.b32 [result], %r0; ret;
    }";
    let body = "rem.u32 %r1, %t, 10; call (%out), fibonacci, (%r1);";
    Kernel { items, body, ..WARP }.gives(|t| [0, 1, 1, 2, 3, 5, 8, 13, 21, 34][t as usize % 10]);
}

#[test]
fn lanes_call_different_functions_through_one_pointer() {
    let items = ".func (.param .b32 y) twice(.param .b32 x) { .reg .b32 %r; ld.param.b32 %r, [x]; shl.b32 %r, %r, 1;
        st.param.b32 [y], %r; ret; }
        .func (.param .b32 y) negated(.param .b32 x) { .reg .b32 %r; ld.param.b32 %r, [x]; neg.s32 %r, %r;
        st.param.b32 [y], %r; ret; }
        .global .u64 table[2] = {twice, negated};";
    let body = "and.b32 %r1, %t, 1; mov.u64 %d1, table; mad.wide.u32 %d1, %r1, 8, %d1; ld.global.u64 %d2, [%d1];
        { .param .b32 x; .param .b32 y; st.param.b32 [x], %t;
          shape: .callprototype (.param .b32 _) _ (.param .b32 _);
          call (y), %d2, (x), shape; ld.param.b32 %out, [y]; }";
    Kernel { items, body, ..WARP }.gives(|t| if t % 2 == 0 { 2 * t } else { t.wrapping_neg() });
}

#[test]
fn alloca_gives_each_thread_room_of_its_own_size() {
    let body = "mul.wide.u32 %d1, %t, 4; add.u64 %d2, %d1, 4; mov.u32 %r1, 0;
        LOOP: stacksave.u64 %d3; alloca.u64 %d4, %d2, 4; alloca.u64 %d5, %d2; add.u64 %d4, %d4, %d1;
        st.local.u32 [%d4], %t; st.local.u32 [%d5], 1000; ld.local.u32 %r2, [%d4]; add.u32 %out, %out, %r2;
        stackrestore.u64 %d3; add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 100; @%p0 bra LOOP;";
    warp_gives(body, |t| 100 * t);
}

/// Each block scrambles the thread's value, and by one of its bits jumps to one block or to another.
#[test]
fn tangled_graphs_run_as_a_single_thread_would() {
    const STEPS: u32 = 40;
    let mut seed = 1u32;
    let mut below = |bound: usize| {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (seed >> 16) as usize % bound
    };
    let graphs: Vec<Vec<_>> =
        (0..30).map(|size| (0..2 + size / 2).map(|_| [(); 2].map(|()| below(2 + size / 2))).collect()).collect();
    let mut body = "mov.u32 %out, %t;".to_owned();
    for (g, graph) in graphs.iter().enumerate() {
        body += &format!("rem.u32 %r1, %out, {STEPS};");
        for (b, [set, clear]) in graph.iter().enumerate() {
            body += &format!(
                "G{g}B{b}: {{ .reg .b32 %a, %b; mad.lo.u32 %a, %out, 69069, {b}; shr.u32 %b, %a, 13;
                xor.b32 %out, %a, %b;
                sub.u32 %r1, %r1, 1; setp.lt.s32 %p0, %r1, 0; @%p0 bra G{g}END;
                and.b32 %a, %out, 4; setp.ne.u32 %p0, %a, 0; }} @%p0 bra G{g}B{set}; bra G{g}B{clear};\n"
            );
        }
        body += &format!("G{g}END: vote.sync.ballot.b32 %r2, %p0, -1; add.u32 %out, %out, %r2;");
    }
    warp_gives(&body, |t| {
        graphs.iter().fold(t, |mut value, graph| {
            let mut block = 0;
            for _ in 0..=value % STEPS {
                value = value.wrapping_mul(69069).wrapping_add(block as u32);
                value ^= value >> 13;
                block = graph[block][usize::from(value & 4 == 0)];
            }
            value.wrapping_sub(1)
        })
    });
}

#[test]
fn the_stack_grows_down_past_what_alloca_took() {
    let items = ".func wipe() { .local .align 16 .b32 own[4]; st.local.v4.u32 [own], {0, 0, 0, 0}; ret; }";
    let body = "stacksave.u64 %d1; mad.wide.u32 %d2, %t, 8, 8; alloca.u64 %d3, %d2, 16; st.local.u32 [%d3], %t;
        call wipe, (); ld.local.u32 %out, [%d3]; add.u64 %d4, %d3, %d2; setp.gt.u64 %p0, %d4, %d1;
        stackrestore.u64 %d1; stacksave.u64 %d5; setp.ne.or.u64 %p0, %d5, %d1, %p0; @%p0 mov.u32 %out, 99;";
    Kernel { items, body, ..WARP }.gives(|t| t);
}

#[test]
fn values_that_are_the_same_for_every_warp_keep_their_meaning() {
    let body = "bra DEFINE;
        USE: mov.u32 %r5, 7; add.u32 %out, %r4, %r5; mov.u32 %r5, %t; add.u32 %out, %out, %r5;
        mov.u32 %r6, 100; setp.eq.u32 %p0, %t, 3; @%p0 mov.u32 %r6, 200; add.u32 %out, %out, %r6;
        mov.u32 %r7, 1000; @!%p0 bra JOIN; mov.u32 %r7, 2000; JOIN: add.u32 %out, %out, %r7; bra END;
        DEFINE: mov.u32 %r3, %ntid.x; mul.lo.u32 %r4, %r3, 1000; bra USE; END:";
    Kernel { body, blocks: 3, threads: 40, ..WARP }.gives(|t| 40_007 + t + if t == 3 { 2200 } else { 1100 });
}
