//! Our `libcudart`, as programs built by nvcc see it under `ptxsan run --device cpu`.
#![cfg(feature = "cli")]

use std::path::Path;
use std::process::Command;

use ptxsan_test_toolkit::{home, nvcc};

/// Builds and runs one program of this folder, which must succeed with no report. Gives its standard error.
fn run(name: &str, flags: &[&str], arguments: &[&str]) -> String {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/runtime").join(name);
    let program = nvcc(&source, &[&["-arch=sm_80", "-lineinfo", "-cudart", "shared"], flags].concat());
    let mut command = Command::new(env!("CARGO_BIN_EXE_ptxsan"));
    let output = command.args(["run", "--device", "cpu", "--"]).arg(program).args(arguments).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && output.stdout.ends_with(b"ok\n"), "{}: {stderr}", output.status);
    assert!(!stderr.contains("version information"), "{stderr}");
    stderr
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
fn both_versions_export_what_programs_import_and_a_missing_function_is_named() {
    let nm = Command::new("nm").args(["-D", "--defined-only"]).arg(home().join("lib64/libcudart.so.13")).output();
    let listing = String::from_utf8(nm.unwrap().stdout).unwrap();
    let names: Vec<_> = listing.lines().filter_map(|line| line.split_once(" T ")?.1.split('@').next()).collect();
    assert!(names.len() > 400, "{listing}");
    let stderr = run("versions.cu", &[], &names);
    assert!(stderr.contains("does not support cudaMallocArray"), "{stderr}");
}
