//! Kernels that a build script compiles, which needs rust-src.

use ptxsan::{Device, DeviceChoice, Kind, Options, Shape};
use ptxsan_test_toolkit::assemble;

use super::*;

static ABORTING: LazyLock<PathBuf> = LazyLock::new(|| built("build-script", "ptxsan"));
static RECOVERING: LazyLock<PathBuf> = LazyLock::new(|| built("build-script", "ptxsan-recover"));

fn ptx_of(program: &Path) -> String {
    String::from_utf8(Command::new(program).arg("ptx").output().unwrap().stdout).unwrap()
}

#[test]
fn a_feature_chooses_the_mode_whatever_the_run_asks_for() {
    run(ptxsan_run("--require-checked"), &*ABORTING, [""; 0]).assert_clean();
    let ran = run(ptxsan_run("--recover"), &*ABORTING, ["overflow"]);
    assert_eq!((&ran.assert_found("out-of-bounds", "scale")["access"], &*ran.stdout), (&"read".into(), ""));

    let ran = run(ptxsan_run(""), &*RECOVERING, ["overflow"]);
    assert_eq!(ran.kinds(), ["out-of-bounds"; 2]);
    assert_eq!(ran.stdout, "scaled [10.0, 20.0, 30.0]\nfirst 10.0\nfound [10.0, 30.0]\nok\n");
    [&ABORTING, &RECOVERING].iter().for_each(|program| assemble(&ptx_of(program)));
}

#[test]
fn without_a_feature_the_ptx_is_plain_and_runs() {
    let plain = built("build-script", "");
    let ptx = ptx_of(&plain);
    assert!(
        ptx.contains(".entry scale") && ["__asan", "__ptxsan_table", "debug"].iter().all(|word| !ptx.contains(word))
    );
    assemble(&ptx);
    let ran = run(ptxsan_run("--driver-only"), &plain, ["range"]);
    assert!(ran.assert_passed().stdout.contains("first 10.0"));
    // Checked as it is loaded, it has no lines.
    let ran = run(ptxsan_run(""), &plain, ["table"]);
    assert_eq!(ran.assert_says(1, ", in look_up\n").kinds(), ["panic"]);
}

#[test]
fn a_kernel_calls_a_check_itself_and_gets_its_verdict() {
    let ran = run(ptxsan_run(""), &*RECOVERING, ["range"]);
    assert_eq!(ran.assert_found("out-of-bounds", "first")["size"], 16);
    assert!(ran.assert_says(1, "// @first\n").stdout.contains("first -1.0\n"));
    run(ptxsan_run(""), &*ABORTING, ["range"]).assert_found("out-of-bounds", "first");
}

#[test]
fn a_panic_is_reported_with_its_place() {
    let ran = run(ptxsan_run(""), &*ABORTING, ["keys"]);
    assert_eq!(ran.assert_found("panic", "keys")["thread"], serde_json::json!([2, 0, 0]));
    ran.assert_says(1, "= inside core::panicking::panic_bounds_check");
    // In recover mode the program sees the failure, as it would without ptxsan.
    let ran = run(ptxsan_run("--recover"), &*RECOVERING, ["table"]);
    ran.assert_says(1, "CUDA_ERROR_ASSERT").assert_found("panic", "table");
}

#[test]
fn a_panics_report_has_the_message_that_its_handler_passes_on() {
    for program in [&ABORTING, &RECOVERING] {
        let ran = run(ptxsan_run(""), &**program, ["table"]);
        let message = "index out of bounds: the len is 3 but the index is 3";
        ran.assert_says(1, &format!("error: panic in a kernel: {message}\n"));
        assert_eq!(ran.assert_found("panic", "table")["message"], message);
    }
}

#[test]
fn a_slice_is_one_argument() {
    let device = Device::open(&Options::default().device(DeviceChoice::Cpu)).unwrap();
    let sum = device.load(&ptx_of(&RECOVERING)).unwrap().kernel("sum").unwrap();
    let (out, values) = (device.alloc::<f32>(1).unwrap(), device.upload(&[1.0_f32, 2.0, 4.0]).unwrap());
    sum.launch(Shape::linear(1, 1), &[values.slice_arg(), out.arg()]).unwrap().assert_clean();
    assert_eq!(out.to_vec().unwrap(), [7.0]);
    let outcome = sum.launch(Shape::linear(1, 1), &[ptxsan::Arg::slice(values.address(), 4), out.arg()]).unwrap();
    assert_eq!(Vec::from_iter(outcome.reports.iter().map(|report| report.kind)), [Kind::OutOfBounds]);
}

#[test]
fn a_missing_rust_src_is_named_before_anything_else_is_built() {
    let folder = tempfile::tempdir().unwrap();
    let rustc = folder.path().join("rustc");
    let script =
        "printf '#!/bin/sh\\n[ \"$*\" = --print=sysroot ] && echo /nowhere || exec rustc \"$@\"' > $0; chmod +x $0";
    assert!(Command::new("sh").args(["-c", script]).arg(&rustc).status().unwrap().success());
    let mut cargo = cargo("..", "check --package ptxsan-build --no-default-features --features require-rust-src");
    cargo.env("RUSTC", rustc).env("CARGO_TARGET_DIR", folder.path()).env_remove("__CARGO_TESTS_ONLY_SRC_ROOT");
    let output = cargo.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && log.contains("run `rustup component add rust-src`"), "{log}");
}
