//! The forms that a Rust panic takes in PTX, and the traps that are none. The example in `rust.rs` has rustc's own.

use super::*;

const FILES: &str = r#"
.file 1 "/app/src/lib.rs"
.file 2 "/rustc/library/core/src/panicking.rs"
.file 3 "/rustc/library/core/src/../../stdarch/crates/core_arch/src/nvptx/mod.rs"
.file 4 "/app/helper.cu"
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
    ptxsan_test_toolkit::assemble(&ptxsan::instrument(&ptx, &ptxsan::Options::default()).unwrap());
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
fn an_assertion_of_cuda_std_is_reported_and_keeps_its_message() {
    let ran = launch("", &format!(".loc 1 8 1\n{ASSERT}"), 1, "");
    assert_panics_at(&ran, 8);
    ran.assert_says(1, ":77: ");
}

#[test]
fn bare_traps_that_were_merged_are_told_apart() {
    for failure in ["trap;", ".loc 1 0 0\ntrap;", ".loc 2 70 9\ntrap;"] {
        assert_panics_at(&launch("", failure, 1, ""), 5);
        assert_panics_at(&launch("", failure, 2, ""), 6);
    }
}

#[test]
fn deliberate_traps_and_other_languages_are_no_panics() {
    let assert = format!(".loc 4 8 1\n{ASSERT}");
    let with_calls = handler("trap;");
    let cases = [
        ("", ".loc 1 8 1\ntrap;"),
        ("", ".loc 3 146 5\ntrap;"),
        ("", ".loc 4 8 1\ntrap;"),
        ("", &assert),
        (&with_calls, "trap;"),
    ];
    for (items, failure) in cases {
        assert_eq!(launch(items, failure, 1, "").assert_says(2, "which no check caught").kinds(), [""; 0]);
    }
}
