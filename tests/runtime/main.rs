//! Our `libcudart`, as programs built by nvcc see it under `ptxsan run --device cpu`.
#![cfg(feature = "cli")]

mod objects;

use std::path::Path;
use std::process::Command;

use ptxsan_test_toolkit::{home, nvcc};

/// Builds and runs one program of this folder, which must get to its "ok". Gives the status and standard error.
fn outcome(name: &str, flags: &[&str], arguments: &[&str], recover: bool) -> (Option<i32>, String) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runtime").join(name);
    let program = nvcc(&source, &[&["-arch=sm_80", "-lineinfo", "-cudart", "shared"], flags].concat());
    let mut command = Command::new(env!("CARGO_BIN_EXE_ptxsan"));
    command.args(["run", "--device", "cpu"]).args(recover.then_some("--recover"));
    let output = command.arg(program).args(arguments).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.stdout.ends_with(b"ok\n"), "{}: {stderr}", output.status);
    assert!(!stderr.contains("version information"), "{stderr}");
    (output.status.code(), stderr)
}

/// The same, for a program that must succeed with no report.
fn run(name: &str, flags: &[&str], arguments: &[&str]) -> String {
    let (status, stderr) = outcome(name, flags, arguments, false);
    assert_eq!(status, Some(0), "{stderr}");
    stderr
}

#[test]
fn a_bad_call_gets_one_report_and_is_not_carried_out() {
    for (scenario, report) in [
        ("to-symbol", "error: out-of-bounds write of 8 bytes"),
        ("from-symbol", "error: out-of-bounds read of 20 bytes"),
        ("past-symbol", "error: out-of-bounds write of 260 bytes"),
        ("to-constant", "error: out-of-bounds write of 20 bytes"),
        ("constant-address", "error: out-of-bounds write of 17 bytes"),
        ("far-copy", "error: wild-pointer write of 4 bytes"),
        ("wrong-free", "error: invalid-free"),
        ("interior-free", "error: invalid-free"),
    ] {
        let (status, stderr) = outcome("misuse.cu", &[], &[scenario], true);
        let reports: Vec<_> = stderr.lines().filter(|line| line.starts_with("error: ")).collect();
        assert!(status == Some(1) && matches!(reports[..], [only] if only.starts_with(report)), "{stderr}");
    }
}

#[test]
fn a_fork_cannot_use_its_parents_cuda() {
    run("misuse.cu", &[], &["fork"]);
}

#[test]
fn calls_behave_as_documented() {
    run("calls.cu", &[], &[]);
}

#[test]
fn calls_behave_as_documented_with_per_thread_streams_and_relocatable_code() {
    run("calls.cu", &["--default-stream=per-thread", "-rdc=true"], &[]);
}

#[test]
fn graphs_are_built_and_changed_through_the_calls_of_both_versions() {
    run("graphs.cu", &[], &[]);
}

#[test]
fn occupancy_is_that_of_nvidias_calculator() {
    run("occupancy.cu", &[], &[]);
}

#[test]
fn clusters_and_asynchronous_copies_run_optimized_and_for_debugging() {
    run("clusters.cu", &["-arch=sm_90"], &[]);
    run("clusters.cu", &["-arch=sm_90", "-G"], &[]);
}

#[test]
fn textures_and_tensor_maps_run_checked() {
    let stderr = run("descriptors.cu", &["-arch=sm_90"], &[]);
    assert!(!stderr.contains("not fully checked"), "{stderr}");
}

#[test]
fn both_versions_export_what_programs_import_and_a_missing_function_is_named() {
    let nm = Command::new("nm").args(["-D", "--defined-only"]).arg(home().join("lib64/libcudart.so.13")).output();
    let listing = String::from_utf8(nm.unwrap().stdout).unwrap();
    let names: Vec<_> = listing.lines().filter_map(|line| line.split_once(" T ")?.1.split('@').next()).collect();
    assert!(names.len() > 400, "{listing}");
    // The program puts up with the error, and still the run must not pass for checked.
    let (status, stderr) = outcome("versions.cu", &[], &names, false);
    assert!(status == Some(2) && stderr.contains("does not support cudaMallocMipmappedArray"), "{status:?}: {stderr}");
}

#[test]
fn calls_fail_as_the_headers_say() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runtime/rules.cu");
    let program = nvcc(&source, &["-arch=sm_80", "-lineinfo", "-cudart", "shared"]);
    let mut command = Command::new(env!("CARGO_BIN_EXE_ptxsan"));
    let output = command.env("PTXSAN_CPU_DEVICES", "2").args(["run", "--device", "cpu"]).arg(program).output().unwrap();
    assert!(output.status.success() && output.stdout.ends_with(b"ok\n"), "{}", String::from_utf8_lossy(&output.stderr));
}
