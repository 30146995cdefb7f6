//! The forms that a Rust panic takes in PTX, and the traps that may be none. The example in `rust/` has rustc's own.

use super::*;

const FILES: &str = r#"
.file 1 "/app/src/lib.rs"
.file 2 "/rustc/library/core/src/panicking.rs"
.file 3 "/rustc/library/core/src/../../stdarch/crates/core_arch/src/nvptx/mod.rs"
.file 4 "/app/helper.cu"
.file 5 "/checkouts/rust-cuda-0123/4567/crates/cuda_std/src/lib.rs"
"#;
const PANIC_FMT: &str = "_ZN4core9panicking9panic_fmt17h0123456789abcdefE";
const ASSERT: &str = "{ .param .b64 a; .param .b64 b; .param .b32 c; .param .b64 d; .param .b64 e;
    st.param.b64 [a], 0; st.param.b64 [b], 0; st.param.b32 [c], 77; st.param.b64 [d], 0; st.param.b64 [e], 1;
    call.uni __assertfail, (a, b, c, d, e); }";

/// Launches a kernel whose line 5 branches to `failure` if `which` is 1, and whose line 6 does if it is 2.
fn launch(items: &str, failure: &str, which: u32, options: &str) -> Ran {
    let ptx = format!(
        ".version 7.5\n.target sm_75\n.address_size 64
        .extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);
        {items}
        .visible .entry k(.param .u32 which) {{
            .reg .b32 %r; .reg .pred %p<2>;
            ld.param.u32 %r, [which]; setp.eq.u32 %p0, %r, 1; setp.eq.u32 %p1, %r, 2;
            .loc 1 5 1\n @%p0 bra FAIL;
            .loc 1 6 1\n @%p1 bra FAIL;
            ret;
        FAIL:\n {failure}\n ret;
        }}{FILES}"
    );
    launch_ptx(&ptx, which, options)
}

fn launch_ptx(ptx: &str, which: u32, options: &str) -> Ran {
    ptxsan_test_toolkit::assemble(&ptxsan::instrument(ptx, &ptxsan::Options::default()).unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, ptx).unwrap();
    let mut command = with_ptxsan(Command::new("ptxsan"));
    command
        .args(["launch", "--grid", "4", "--block", "64", "--arg", &format!("u32:{which}")])
        .args(options.split_whitespace());
    run(command, file.path(), [""; 0])
}

fn handler(body: &str) -> String {
    format!(".func {PANIC_FMT}() {{\n.loc 1 99 1\n{body}\n}}")
}

#[track_caller]
fn assert_panics_at(ran: &Ran, line: u32) {
    assert_eq!(ran.assert_says(1, &format!("--> /app/src/lib.rs:{line}, in k")).kinds(), ["panic"]);
}

#[test]
fn a_call_into_core_is_reported_whatever_the_handler_does() {
    let call = format!(".loc 1 8 1\ncall.uni {PANIC_FMT}, ();");
    for body in ["trap;", "SPIN: bra.uni SPIN;", ASSERT] {
        assert_panics_at(&launch(&handler(body), &call, 1, ""), 8);
    }
    assert_panics_at(&launch(&handler("trap;"), &call, 1, "--recover --checks calls"), 8);
    launch(&handler("trap;"), &call, 0, "").assert_says(0, "no errors");
}

#[test]
fn where_the_handler_drops_the_message_the_function_that_panics_tells_it() {
    let bounds_check = |text: String| text.replace("9panic_fmt", "18panic_bounds_check");
    let call = format!(".loc 1 8 1\ncall.uni {PANIC_FMT}, ();");
    launch(&handler("trap;"), &call, 1, "").assert_says(1, "panic in a kernel\n");
    launch(&bounds_check(handler("trap;")), &bounds_check(call), 1, "").assert_says(1, "kernel: index out of bounds\n");
}

#[test]
fn an_assertion_of_cuda_std_is_reported_and_keeps_its_message() {
    let ran = launch("", &format!(".loc 1 8 1\n{ASSERT}"), 1, "");
    assert_panics_at(&ran, 8);
    ran.assert_says(1, ":77: ");
}

#[test]
fn a_shared_address_that_is_used_as_a_generic_one_is_no_null_pointer() {
    let store = "{ .reg .b64 %at; mov.u64 %at, tile; st.u32 [%at+4], %r; }";
    let ran = launch(".shared .align 4 .b8 tile[16];", store, 1, "");
    assert_eq!(ran.assert_says(1, "the shared address of tile, used as a generic one").kinds(), ["wild-pointer"]);
}

#[test]
fn bare_traps_that_were_merged_are_told_apart() {
    for failure in ["trap;", ".loc 1 0 0\ntrap;", ".loc 2 70 9\ntrap;"] {
        assert_panics_at(&launch("", failure, 1, ""), 5);
        assert_panics_at(&launch("", failure, 2, ""), 6);
    }
}

#[test]
fn any_other_trap_is_reported_as_a_trap() {
    let with_calls = handler("trap;");
    for (items, failure, place) in [
        ("", ".loc 1 8 1\ntrap;", "/app/src/lib.rs:8"),
        ("", ".loc 3 146 5\ntrap;", "/app/src/lib.rs:5"),
        ("", ".loc 4 8 1\ntrap;", "/app/helper.cu:8"),
        (&with_calls, "trap;", "/app/src/lib.rs:5"),
    ] {
        let ran = launch(items, failure, 1, "");
        assert_eq!(ran.assert_says(1, &format!("trap in a kernel\n  --> {place}, in k")).kinds(), ["panic"]);
    }
    let assert = launch("", &format!(".loc 4 8 1\n{ASSERT}"), 1, "");
    assert_eq!(assert.assert_says(2, "which no check caught").kinds(), [""; 0]);
}

#[test]
fn a_trap_with_no_line_and_no_symbol_may_be_a_panic() {
    let ptx = ".version 7.5\n.target sm_61\n.address_size 64
        .visible .entry k(.param .u32 length) {
            .reg .pred %p; .reg .b32 %r; ld.param.u32 %r, [length]; setp.ne.u32 %p, %r, 0; @%p ret;
            trap;
        }";
    let ran = launch_ptx(ptx, 0, "");
    ran.assert_says(1, "--> PTX line 6, in k").assert_says(1, "may be a panic").assert_says(1, "DebugInfo::LineTables");
    launch_ptx(ptx, 1, "").assert_says(0, "no errors");
}

#[test]
fn an_assertion_with_an_empty_string_of_rusts_keeps_its_message() {
    let message = "{ .reg .b64 %text; cvta.global.u64 %text, text;";
    let call = ASSERT.replace("[a], 0", "[a], %text").replace("[d], 0", "[d], 1");
    let ran = launch(".global .b8 text[4] = {109, 115, 103, 0};", &format!(".loc 1 8 1\n{message}{call} }}"), 1, "");
    assert_panics_at(ran.assert_says(1, "Assertion `msg` failed").assert_says(1, "panic in a kernel: msg\n"), 8);
}

#[test]
fn a_librarys_line_with_no_caller_is_followed_by_the_programs_last() {
    let store = "{ .reg .b64 %at; cvt.u64.u32 %at, %r; st.global.u8 [%at], %r; }";
    for file in [2, 5] {
        let ran = launch("", &format!(".loc 1 8 1\nadd.u32 %r, %r, 1;\n.loc {file} 70 9\n{store}"), 1, "");
        assert_eq!(ran.assert_says(1, "--> /app/src/lib.rs:8, in k").findings[0]["frames"][0]["line"], 70);
    }
    // The block is reached by a branch alone, and the line before it in the text is another's.
    let cold = ".loc 1 8 1\n@%p0 bra COLD;\n.loc 1 9 1\nret;\nCOLD:\n.loc 2 70 9\ntrap;";
    assert_panics_at(&launch("", cold, 1, ""), 8);
}
