//! Programs and libraries with NVIDIA's static runtime, which is nvcc's default.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use ptxsan_test_toolkit::{home, nvcc, static_runtime_12};

use crate::driver_api::STAND_IN;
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

fn open(arguments: &[&str]) -> Ran {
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
fn the_inner_functions_may_be_numbered_as_in_cuda_12_0() {
    let (folder, library) = (tempfile::tempdir().unwrap(), library_12());
    let symbols = String::from_utf8(Command::new("nm").arg(&library).output().unwrap().stdout).unwrap();
    let inner: BTreeSet<_> = symbols.split_whitespace().filter(|name| name.starts_with("libcudart_static_")).collect();
    assert!(!inner.is_empty());
    let names: Vec<_> = inner.iter().zip(1..).map(|(name, number)| format!("{name} __cudart{number}\n")).collect();
    std::fs::write(folder.path().join("names"), names.concat()).unwrap();
    let mut rename = Command::new("objcopy");
    assert!(
        rename.args(["--redefine-syms=names", &library, "old.so"]).current_dir(&folder).status().unwrap().success()
    );
    assert_overflow(&open(&["33", folder.path().join("old.so").to_str().unwrap()]));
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

#[test]
fn a_library_that_starts_with_no_notice_is_refused_by_its_name() {
    // The linker finds no such function, so the library has no `_init`.
    let library = library(&["-Xlinker", "-init=absent"]);
    open(&["32", &library]).assert_says(2, &format!("the static CUDA runtime in {library} could not be redirected"));
}

#[test]
fn nothing_is_redirected_on_a_gpu() {
    let program = nvcc(&source("code_bytes.cu"), &[]);
    let as_built = Command::new(&program).output().unwrap().stdout;
    let under = |device| {
        let mut command = ptxsan_run(device);
        command.env("LD_LIBRARY_PATH", &*STAND_IN).arg(&program).output().unwrap().stdout
    };
    assert_eq!(under("--device gpu"), as_built);
    assert!(![as_built, Vec::new()].contains(&under("--device cpu")));
}

#[test]
fn a_closed_library_is_refused_by_the_function_that_was_called() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("libcufft.so.12");
    let call = |defines: &[&str], functions: &[&str]| {
        let flags = [&["-DLIBRARY", "-shared", "-Xcompiler", "-fPIC,-s"], defines].concat();
        std::fs::copy(nvcc(&source("closed.cu"), &flags), &path).unwrap();
        run(ptxsan_run(""), nvcc(&source("closed.cu"), &[]), [&[path.to_str().unwrap()], functions].concat())
    };
    call(&[], &[]).assert_clean();
    let refusal = format!("the program called cufftPlan1d in NVIDIA's cuFFT ({}), which needs a GPU", path.display());
    assert_eq!(call(&[], &["cufftPlan1d"]).assert_says(2, &refusal).stdout, "");
    for ran in [call(&[], &["cufftGetVersion"]), call(&["-DPROBES"], &[])] {
        assert_eq!(ran.assert_passed().listed("unchecked_calls", "call"), ["cuFFT"]);
    }
}

#[test]
fn only_the_launched_kernels_of_a_large_image_are_instrumented() {
    let program = nvcc(&source("many_kernels.cu"), &["-arch=sm_80", "-lineinfo", "-g", "--no-compress"]);
    run(ptxsan_run(""), &program, ["32"]).assert_clean();
    let (ran, modules) = super::loading::with_dumps(program.clone(), "33");
    ran.assert_found("out-of-bounds", "fill");
    assert!(matches!(&modules[..], [only] if only.contains("fillILi77E") && !only.contains("fillILi76E")));
    // Kernels that share a variable have one copy of it.
    run(ptxsan_run(""), &program, ["32", "shared"]).assert_clean();
}
