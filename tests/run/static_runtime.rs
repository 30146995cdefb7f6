//! Programs and libraries with NVIDIA's static runtime, which is nvcc's default.

use std::path::{Path, PathBuf};
use std::process::Command;

use ptxsan_test_toolkit::{home, nvcc, static_runtime_12};

use crate::{Ran, assert_marked, ptxsan_run, run, source};

fn build(flags: &[&str]) -> PathBuf {
    nvcc(&source("static_runtime.cu"), &[&["-arch=sm_80", "-lineinfo", "-g"], flags].concat())
}

fn library(flags: &[&str]) -> String {
    build(&[&["-shared", "-Xcompiler", "-fPIC"], flags].concat()).display().to_string()
}

fn library_12() -> String {
    library(&["-cudart", "none", "-L", static_runtime_12().parent().unwrap().to_str().unwrap(), "-lcudart_static"])
}

pub fn open(arguments: &[&str]) -> Ran {
    run(ptxsan_run(""), nvcc(&source("opener.cu"), &["-x", "c++", "-cudart", "none"]), arguments)
}

#[track_caller]
fn assert_overflow(ran: &Ran) {
    let finding = ran.assert_found("out-of-bounds", "fill");
    for (frame, marker) in [(&finding["launched"][0], "launch"), (&finding["object"]["allocated"][0], "malloc")] {
        assert_marked(frame["file"].as_str().unwrap(), frame["line"].as_u64().unwrap(), marker);
    }
}

#[test]
fn a_program_runs_as_it_is_built() {
    let unusual = ["-DMAIN", "--default-stream=per-thread", "-rdc=true", "-Xcompiler", "-no-pie"];
    for program in [build(&["-DMAIN"]), build(&unusual)] {
        assert_eq!(run(ptxsan_run(""), &program, ["32"]).assert_clean().stdout, "CUDA 13, launch 1\nok\n");
        assert_overflow(&run(ptxsan_run(""), &program, ["33"]));
    }
}

#[test]
fn a_library_is_redirected_before_its_constructors_run() {
    let mut command = ptxsan_run("");
    command.args(["--preload-library", &library(&[])]);
    let program = build(&["-DMAIN"]);
    assert_eq!(run(command, program, ["32"]).assert_clean().stdout, "CUDA 13, launch 1\nok\n");
    assert_overflow(&open(&["33", &library(&[])]));
    assert_overflow(&open(&["33", "deep", &library_12()]));
}

#[test]
fn each_library_gets_the_runtime_of_its_version_each_time_it_is_opened() {
    let (new, old) = (library(&[]), library_12());
    let ran = open(&["32", &old, &new, "close", &new, &old]);
    let expected = "CUDA 12, launch 1\nCUDA 13, launch 1\nCUDA 13, launch 1\nCUDA 12, launch 2\nok\n";
    assert_eq!(ran.assert_clean().stdout, expected);
}

#[test]
fn nvidias_shared_runtime_is_redirected_under_another_name() {
    // As auditwheel does it, with a name of the same length.
    let folder = tempfile::tempdir().unwrap();
    let renamed = |from: &Path, name: &str| {
        let mut bytes = std::fs::read(from).unwrap();
        let at = bytes.windows(16).position(|text| text == b"libcudart.so.13\0").unwrap();
        bytes[at..at + 15].copy_from_slice(b"libcudart-ab.so");
        let path = folder.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path.display().to_string()
    };
    renamed(&home().join("lib64/libcudart.so.13"), "libcudart-ab.so");
    let user = renamed(Path::new(&library(&["-cudart", "shared", "-Xlinker", "-rpath,$ORIGIN"])), "user.so");
    assert_overflow(&open(&["33", "deep", &user]));
}

#[test]
fn a_stripped_file_is_refused_by_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let strip = |how: &str, from: &Path, name: &str| {
        let path = folder.path().canonicalize().unwrap().join(name);
        assert!(Command::new("strip").args([how, "-o"]).args([&path, from]).status().unwrap().success());
        path.display().to_string()
    };
    let refusal = |path| format!("{path} has NVIDIA's static CUDA runtime and is stripped");
    let program = strip("--strip-all", &build(&["-DMAIN"]), "app");
    run(ptxsan_run(""), &program, ["32"]).assert_says(2, &refusal(&program));
    let plugin = strip("--strip-unneeded", Path::new(&library(&[])), "plugin.so");
    open(&["32", &plugin]).assert_says(2, &refusal(&plugin));
    open(&["32", &strip("--strip-debug", Path::new(&library(&[])), "kept.so")]).assert_clean();
}
