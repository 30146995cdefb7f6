//! ptxsan's cuBLAS and cuBLASLt, under programs that were built against NVIDIA's.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use ptxsan_test_toolkit::{home, nvcc};

use crate::{Ran, ptxsan_run, run, source};

fn scenarios_of(program: &str, options: &str, names: &str) -> Ran {
    let program = nvcc(&source(program), &["-arch=sm_80", "-g", "-lcublas", "-lcublasLt"]);
    run(ptxsan_run(options), program, names.split_whitespace())
}

fn blas(names: &str) -> Ran {
    scenarios_of("cublas.cu", "--leak-check full", names)
}

fn lt(names: &str) -> Ran {
    scenarios_of("cublas_lt.cu", "--leak-check full", names)
}

#[test]
fn routines_agree_with_plain_loops() {
    blas("gemm large strides zeros level2 level1 transfers settings").assert_clean();
}

#[test]
fn cublaslt_agrees_with_plain_loops() {
    lt("layouts epilogues pointer_modes descriptors").assert_clean();
}

#[test]
fn an_invalid_argument_is_refused_by_name() {
    blas("arguments").assert_clean().assert_says(0, "cublasSgemm_v2 was given an invalid lda");
}

#[test]
fn work_keeps_its_place_in_streams_and_graphs() {
    blas("order capture staging").assert_clean();
}

#[test]
fn a_bad_operand_is_reported_at_the_call() {
    for (scenario, kind, access, function) in [
        ("short_a", "out-of-bounds", "read", "cublasSgemm_v2"),
        ("short_c", "out-of-bounds", "write", "cublasGemmEx"),
        ("short_batch", "out-of-bounds", "write", "cublasSgemmStridedBatched"),
        ("stray_stride", "out-of-bounds", "write", "cublasSgemmStridedBatched"),
        ("short_member", "out-of-bounds", "write", "cublasSgemmBatched"),
        ("short_vector", "out-of-bounds", "read", "cublasSaxpy_v2"),
        ("short_download", "out-of-bounds", "read", "cublasGetVector"),
        ("vast", "out-of-bounds", "read", "cublasSscal_v2_64"),
        ("freed", "use-after-free", "read", "cublasSscal_v2"),
        ("unordered_free", "stream-order", "read", "cublasScopy_v2"),
        ("device_alpha", "wrong-pointer-kind", "none", "cublasSscal_v2"),
        ("host_vector", "wrong-pointer-kind", "none", "cublasSscal_v2"),
    ] {
        let ran = blas(scenario);
        let finding = ran.assert_found(kind, &scenario.replace('_', "-"));
        assert_eq!((&finding["access"], &finding["frames"][0]["function"]), (&access.into(), &function.into()));
        ran.assert_says(1, &format!("= inside {function}"));
    }
    blas("unordered_free_of_replay").assert_found("stream-order", "unordered-free-of-replay");
    blas("freed_before_replay").assert_found("use-after-free", "freed-before-replay");
    lt("short_bias").assert_says(1, "= inside cublasLtMatmul").assert_found("out-of-bounds", "matmul");
}

#[test]
fn without_host_lines_a_report_still_points_at_the_program() {
    let program = nvcc(&source("cublas_lt.cu"), &["-arch=sm_80", "-lcublas", "-lcublasLt"]);
    run(ptxsan_run(""), program, ["short_bias"]).assert_says(1, "= inside cublasLtMatmul");
}

#[test]
fn the_program_goes_on_after_a_report_with_recover() {
    let ran = scenarios_of("cublas.cu", "--recover", "short_a short_c short_member level1");
    assert_eq!((ran.kinds(), ran.stdout.as_str()), (vec!["out-of-bounds"; 3], "ok\n"));
}

#[test]
fn what_is_missing_fails_the_run_by_name() {
    blas("missing")
        .assert_says(2, "does not support cublasStrsm_v2 of libcublas.so.13")
        .assert_says(2, "does not support cudaDataType 4 in cublasScalEx of libcublas.so.13");
    lt("missing").assert_says(2, "does not support cublasLtMatrixTransformDescCreate of libcublasLt.so.13");
}

/// The functions that a library exports, each with its version.
fn exports(library: &Path) -> BTreeSet<String> {
    let listed = Command::new("nm").args(["-D", "--defined-only"]).arg(library).output().unwrap().stdout;
    String::from_utf8(listed).unwrap().lines().filter_map(|line| Some(line.split_once(" T ")?.1.into())).collect()
}

#[test]
fn every_export_of_nvidias_is_there_in_both_versions() {
    let preloaded = run(ptxsan_run("--driver-only"), "printenv", ["LD_PRELOAD"]).stdout;
    let ours = |name: &str| exports(Path::new(preloaded.trim().split(':').find(|path| path.ends_with(name)).unwrap()));
    for name in ["libcublas.so.13", "libcublasLt.so.13"] {
        let theirs = exports(&home().join("lib64").join(name));
        assert!(theirs.len() > 100);
        assert_eq!(theirs.difference(&ours(name)).collect::<Vec<_>>(), [""; 0]);
        let as_12: BTreeSet<_> = ours(name).iter().map(|symbol| symbol.replace(".13", ".12")).collect();
        assert_eq!(ours(&name.replace(".13", ".12")), as_12);
    }
}
