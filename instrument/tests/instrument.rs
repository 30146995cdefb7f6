//! What the instrumenter makes of a module, short of running it.

use std::fs;

use ptxsan_instrument::{Checks, Error, Instrumented, Options, Prover, Shape, SiteTable, instrument};
use ptxsan_test_toolkit::{assemble, files, registers, repository};

fn module(code: &str) -> String {
    format!(".version 8.0\n.target sm_80\n.address_size 64\n{code}")
}

/// A kernel that starts on line 4, with its pointer in `%p`, its thread's word of that in `%q`, and `%tid.x` in `%t`.
fn kernel(body: &str) -> String {
    module(&format!(
        ".entry k(.param .u64 p) {{ .reg .b64 %p, %q; .reg .b32 %t, %r<4>; .shared .align 4 .b8 tile[64]; \
         ld.param.u64 %p, [p]; mov.u32 %t, %tid.x; mad.wide.u32 %q, %t, 4, %p;\n{body}\nret; }}"
    ))
}

fn checked(text: &str) -> Instrumented {
    let checked = instrument(text, &Options::default()).unwrap();
    assemble(&checked.ptx);
    checked
}

/// How many inline compares the direct entry has.
fn compares(checked: &Instrumented) -> usize {
    let entry = checked.ptx.split("k$direct").nth(1).and_then(|rest| rest.split("\n}\n").next());
    entry.map_or(0, |entry| entry.matches("_ bra $san").count())
}

fn fixtures() -> Vec<String> {
    files(&repository().join("kernels-tests/fixtures"), "ptx")
        .iter()
        .map(|path| fs::read_to_string(path).unwrap())
        .collect()
}

#[test]
fn accesses_at_constant_distances_share_a_compare() {
    let run = "ld.u32 %r0, [%q]; ld.u32 %r1, [%q+4]; add.s64 %q, %q, 64; st.u32 [%q+-8], %r0;";
    assert_eq!(compares(&checked(&kernel(run))), 1);
    assert_eq!(compares(&checked(&kernel(&format!("{run} bar.sync 0; st.u32 [%q], %r1;")))), 2);
}

#[test]
fn a_variable_is_checked_again_only_where_a_thread_may_not_have_passed() {
    let count = |first: &str, second: &str, recover| {
        let text = kernel(&format!(
            ".reg .pred %odd; setp.eq.u32 %odd, %t, 1; mov.u32 %r1, tile; mad.lo.u32 %r1, %t, 8, %r1; \
             {first} bar.sync 0; {second}"
        ));
        compares(&instrument(&text, &Options { recover, ..Options::default() }).unwrap())
    };
    let (pair, store) = ("ld.shared.v2.u32 {%r2, %r3}, [%r1];", "st.shared.u32 [%r1+4], %t;");
    assert_eq!([count(pair, store, false), count(pair, store, true)], [1, 2]);
    assert_eq!(count(store, pair, false), 2);
    assert_eq!(count(pair, "st.shared.u32 [%r1+2], %t;", false), 2);
    assert_eq!(count(&format!("@%odd {pair}"), store, false), 2);
    assert_eq!(count(&format!("@%odd bra past; {pair} past:"), store, false), 2);
    assert_eq!(count(&format!("{pair} add.u32 %r1, %r1, 4;"), store, false), 2);
    // The distance between two pointers may lead from a variable into a block that is freed.
    let elsewhere =
        kernel("mov.u64 %q, g; sub.s64 %p, %p, %q; add.s64 %q, %q, %p; st.u32 [%q], %t; bar.sync 0; st.u32 [%q], %t;");
    let text = instrument(&elsewhere.replace(".entry", ".global .u32 g[4]; .entry"), &Options::default()).unwrap().ptx;
    assert_eq!(
        text.split_once(".entry k(").unwrap().1.split("\n}\n").next().unwrap().matches("__asan_check").count(),
        2
    );
}

#[test]
fn a_pipelined_product_is_proved_to_the_byte_at_any_size() {
    let text = fs::read_to_string(repository().join("kernels-tests/fixtures/triton-bench-matmul.ptx")).unwrap();
    let proof = instrument(&text, &Options::default()).unwrap().table.kernels.remove(0).proved.unwrap().proof;
    for n in [64u64, 208, 4096, 4112] {
        // The sizes of the product, of its two factors and of shared memory, one of which may be a byte short.
        let proves = |short: Option<usize>| {
            let mut sizes = [4 * n * n, 2 * n * n, 2 * n * n, 16384];
            short.into_iter().for_each(|index| sizes[index] -= 1);
            let tiles = n.div_ceil(64) as u32;
            let shape = Shape { grid: [tiles, tiles, 1], block: [128, 1, 1], shared: sizes[3] as u32 };
            let read = |param: usize, _, bytes: &mut [u8]| {
                bytes.copy_from_slice(&[1 << 40, 2 << 40, 3 << 40, n][param].to_le_bytes()[..bytes.len()]);
            };
            Prover::new(&proof).proves(&proof, shape, read, |at| Some((at, sizes[(at >> 40) as usize - 1])))
        };
        assert_eq!([None, Some(0), Some(1), Some(2), Some(3)].map(proves), [true, false, false, false, false], "{n}");
    }
}

#[test]
fn bounds_that_no_loop_needs_take_no_registers() {
    let params: Vec<String> = (0..8).map(|at| format!(".param .u64 p{at}")).collect();
    let store =
        |at| format!("ld.param.u64 %q, [p{at}]; mad.wide.u32 %q, %t, 4, %q; st.global.u32 [%q], %t; bar.sync 0;");
    let stores: String = (0..8).chain(0..8).map(store).collect();
    let code =
        format!(".entry k({}) {{ .reg .b64 %q; .reg .b32 %t; mov.u32 %t, %tid.x; {stores} }}", params.join(", "));
    let own = registers(&checked(&module(&code)).ptx, "sm_90")["k"];
    assert!(own <= 32, "{own}");
}

#[test]
fn only_an_access_that_is_provably_inside_goes_without_a_check() {
    let has_check = |access: &str| !checked(&kernel(access)).table.stack(1, 0).frames.is_empty();
    assert!(!has_check("st.shared.u32 [tile+60], %t;"));
    assert!(has_check("st.shared.u32 [tile+64], %t;"));
    assert!(has_check("st.shared.u32 [tile+2], %t;"));
}

#[test]
fn what_has_no_check_is_listed() {
    let gaps = |body: &str| instrument(&kernel(body), &Options::default()).unwrap().table.kernels.remove(0).gaps;
    assert_eq!(gaps("cp.async.ca.shared.global [tile], [%q], 4; cp.async.wait_all;"), [""; 0]);
    let tensor = "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%p, {%t}], [tile];";
    assert_eq!(gaps(tensor), [""; 0]);
    assert_eq!(gaps(&tensor.replace("1d", "2d.tile::scatter4")), ["no check for `cp.async.bulk.tensor` at PTX line 5"]);
    assert_eq!(gaps("tex.1d.v4.u32.s32 {%r0, %r1, %r2, %r3}, [%p, {%t}];"), [""; 0]);
    assert_eq!(gaps("tex.1d.v4.u32.s32 {%r0, %r1, %r2, %r3}, [tile, {%t}];"), ["no check for `tex.1d` at PTX line 5"]);
    assert_eq!(gaps("frob.b32 %r0, [%q];"), ["no check for `frob.b32` at PTX line 5"]);
    assert_eq!(
        gaps("ld.const.u32 %r0, [%t];"),
        ["no check for a `.const` access whose variable is not known at PTX line 5"]
    );
    assert_eq!(gaps("frob.b32 %r0, %t; prefetch.global.L2 [%q];"), [""; 0]);
}

#[test]
fn a_callee_s_gaps_are_its_kernels_and_no_others() {
    let code = ".func f() { .reg .b64 %a; frob [%a]; }\n.entry calls() { call f; }\n.entry idles() { ret; }";
    let table = instrument(&module(code), &Options::default()).unwrap().table;
    assert_eq!(table.kernels.iter().map(|kernel| kernel.gaps.len()).collect::<Vec<_>>(), [1, 0]);
}

#[test]
fn a_kernel_that_nothing_launches_can_be_left_out() {
    let code = ".entry child() { ret; }\n.entry parent() { .reg .b64 %a; mov.u64 %a, child; }\n.entry other() { ret; }";
    let kept = |wanted: &str| {
        let options = Options { is_launched: Some(&|name| name == wanted), ..Options::default() };
        let kernels = instrument(&module(code), &options).unwrap().table.kernels;
        kernels.into_iter().map(|kernel| kernel.name).collect::<Vec<_>>()
    };
    assert_eq!(kept("parent"), ["child", "parent"]);
    assert_eq!(kept("none of them"), ["child", "parent", "other"]);
}

#[test]
fn a_kernel_keeps_its_signature_and_can_run_in_any_block() {
    let cap = |values: usize| {
        let loads: String = (0..values).map(|at| format!("ld.volatile.u32 %v{at}, [%q];")).collect();
        let stores: String = (0..values).map(|at| format!("st.volatile.u32 [%q], %v{at};")).collect();
        let checked = checked(&kernel(&format!(".reg .b32 %v<{values}>; {loads} bar.sync 0; {stores}")));
        let rest = checked.ptx.split_once(".entry k(\n\t.param .u64 p)\n.maxnreg ").unwrap().1;
        rest.lines().next().unwrap().parse::<u32>().unwrap()
    };
    assert_eq!([1, 25, 70].map(cap), [32, 48, 64]);
}

#[test]
fn a_call_that_never_runs_costs_a_large_kernel_few_registers() {
    let loads: String = (0..80).map(|at| format!("ld.volatile.shared.u32 %v{at}, [tile];")).collect();
    let stores: String = (0..80).map(|at| format!("st.volatile.shared.u32 [tile], %v{at};")).collect();
    let plain = kernel(&format!(".reg .b32 %v<80>; {loads} st.volatile.u32 [%q], %t; {stores}"));
    let (plain, direct) = (registers(&plain, "sm_90")["k"], registers(&checked(&plain).ptx, "sm_90")["k$direct"]);
    assert!(plain > 80 && direct <= plain + 16, "{plain} plain, {direct} checked");
}

#[test]
fn an_instruction_that_needs_many_registers_gets_them() {
    let mma = "ld.f64 %a, [%q]; mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64 {%d0, %d1, %d2, %d3}, \
               {%a, %a, %a, %a, %a, %a, %a, %a}, {%a, %a, %a, %a}, {%a, %a, %a, %a}; st.f64 [%q], %d3;";
    let plain = kernel(&format!(".reg .f64 %a, %d<4>; {mma}")).replace("sm_80", "sm_90");
    let cooperative = plain.replace("%tid.x", "%envreg1");
    for text in [plain.replace(") {", ") .maxntid 128 {"), cooperative, plain] {
        assert!(registers(&instrument(&text, &Options::default()).unwrap().ptx, "sm_90")["k"] > 32);
    }
}

#[test]
fn values_in_the_constant_bank_take_no_registers() {
    for (declared, space) in [
        (".entry k(.param .u64 p, .param .b32 c[64])", "param"),
        (".const .b32 c[64]; .entry k(.param .u64 p)", "const"),
    ] {
        let loads: String = (0..64).map(|at| format!("ld.{space}.u32 %c{at}, [%bank+{}];", 4 * at)).collect();
        let uses: String = (0..64).map(|at| format!("mad.lo.u32 %x, %x, %x, %c{at};")).collect();
        let text = module(&format!(
            "{declared} {{ .reg .b64 %q, %bank; .reg .b32 %x, %t, %c<64>; .reg .pred %more; mov.u64 %bank, c; {loads} \
             mov.u32 %t, %tid.x; ld.param.u64 %q, [p]; again: mad.wide.u32 %q, %t, 4, %q; ld.global.u32 %x, [%q]; {uses} \
             st.global.u32 [%q], %x; setp.ne.u32 %more, %x, 0; @%more bra again; ret; }}"
        ));
        let used = registers(&checked(&text).ptx, "sm_90");
        assert!(used["k"] <= 32 && used["k$direct"] <= 32, "{space}: {used:?}");
    }
}

#[test]
fn a_function_with_several_results_still_assembles() {
    let odd =
        ".func (.reg .b32 %bit, .reg .pred %is) odd(.reg .b32 %n) { and.b32 %bit, %n, 1; setp.ne.u32 %is, %bit, 0; }";
    let body = ".reg .pred %is; call (%r0, %is), odd, (%t); @%is st.u32 [%q], %r0;";
    assert_eq!(compares(&checked(&kernel(body).replace(".entry", &format!("{odd} .entry")))), 1);
}

#[test]
fn the_added_variables_move_none_of_the_program_s_by_less_than_256_bytes() {
    let text = kernel("mbarrier.inval.b64 [%q];").replace(".entry", ".global .b8 own[3]; .entry");
    let module = ptxsan_ptx::parse(&instrument(&text, &Options { recover: true, ..Options::default() }).unwrap().ptx);
    let module = module.unwrap();
    let added: Vec<_> = module.variables().filter(|found| found.name != "own" && found.size() > 0).collect();
    assert!(added.len() >= 4 && added.iter().all(|found| (found.alignment(), found.size() % 256) == (256, 0)));
}

#[test]
fn instrumenting_again_changes_nothing() {
    let once = checked(&kernel("st.u32 [%q], %t;"));
    let twice = instrument(&once.ptx, &Options { checks: Checks::Calls, recover: true, ..Options::default() }).unwrap();
    assert_eq!(twice.table, once.table);
    assert!(ptxsan_ptx::parse(&twice.ptx) == ptxsan_ptx::parse(&once.ptx));
}

#[test]
fn the_oldest_target_keeps_working() {
    let old = kernel("shfl.down.b32 %r0, %t, 1, 31; st.u32 [%q], %r0;").replace("8.0", "4.2").replace("sm_80", "sm_52");
    assert!(checked(&old).ptx.starts_with(".version 4.2\n.target sm_52\n"));
}

#[test]
fn what_cannot_be_checked_or_linked_is_refused() {
    let refusal = |text: &str| instrument(text, &Options::default()).unwrap_err().to_string();
    assert!(refusal(".version 4.0\n.target sm_30\n").contains("32-bit addresses"));
    assert!(
        refusal(&module(".extern .func __asan_report_load4(.param .b64 a);"))
            .starts_with("line 4: ptxsan's runtime has no")
    );
    let call = ".extern .func __asan_load4();\n.entry k() { call __asan_load4; }";
    assert_eq!(refusal(&module(call)), "line 5: `__asan_load4` takes 1 arguments, and is given 0");
    assert!(matches!(SiteTable::decode(&[9, 0, 0, 0, 0, 0, 0, 0]), Err(Error::OtherAbi(9))));
    assert!(matches!(SiteTable::decode(&[2, 0, 0, 0, 5, 0, 0, 0, 255, 255, 255, 255, 0]), Err(Error::DamagedTable(_))));
}

/// Each mutant has a word or a line dropped, doubled or swapped for another.
#[test]
fn damaged_ptx_gets_an_error_with_a_line_or_output_that_parses() {
    let mut random = fastrand::Rng::with_seed(2);
    let (mut accepted, mut refused) = (0, 0);
    for text in fixtures().into_iter().chain([include_str!("../../ptx/tests/syntax.ptx").into()]) {
        for round in 0..40 {
            let mut pieces: Vec<&str> =
                text.split_inclusive(if round % 2 == 0 { &['\n'][..] } else { &[' ', '\t', ',', '.'] }).collect();
            let (at, other) = (random.usize(..pieces.len()), pieces[random.usize(..pieces.len())]);
            match round % 3 {
                0 => drop(pieces.remove(at)),
                1 => pieces.insert(at, other),
                _ => pieces[at] = other,
            }
            match instrument(&pieces.concat(), &Options { recover: true, ..Options::default() }) {
                Ok(checked) => accepted += usize::from(ptxsan_ptx::parse(&checked.ptx).map(|_| true).unwrap()),
                Err(error) => refused += usize::from(error.to_string().starts_with("line ").then_some(true).unwrap()),
            }
        }
    }
    assert!(accepted > 50 && refused > 50, "{accepted} accepted, {refused} refused");
}
