//! Pools that declare their pieces, through `ptxsan.h`, `ptxsan::Pool` and NVTX, and frameworks whose pools do not.

use super::*;

const INCLUDE: &str = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/include");

/// The flag changes with the headers that the programs include, which the cache of nvcc's outputs does not follow.
pub fn build_with_headers(name: &str, flags: &[&str]) -> PathBuf {
    let mut hasher = std::hash::DefaultHasher::new();
    std::hash::Hash::hash(&[include_str!("../../include/ptxsan.h"), include_str!("programs/scenarios.h")], &mut hasher);
    let headers = format!("-DHEADERS={}", std::hash::Hasher::finish(&hasher));
    build(name, &[&[INCLUDE, &headers], flags].concat())
}

pub fn with_nvtx(name: &str, flags: &[&str]) -> PathBuf {
    let include = format!("-I{}", ptxsan_test_toolkit::nvtx_headers().display());
    build_with_headers(name, &[&[&include, "-DWITH_NVTX"], flags].concat())
}

fn by_header(options: &str, names: &str) -> Ran {
    run(ptxsan_run(options), build_with_headers("pools.cu", &[]), names.split_whitespace())
}

fn by_nvtx(options: &str, names: &str) -> Ran {
    run(ptxsan_run(options), with_nvtx("pools.cu", &[]), names.split_whitespace())
}

const BOTH: [fn(&str, &str) -> Ran; 2] = [by_header, by_nvtx];

fn size_and_offset(finding: &Value) -> (i64, i64) {
    (finding["object"]["size"].as_i64().unwrap(), finding["object"]["offset"].as_i64().unwrap())
}

#[test]
fn a_correct_pool_gets_no_report() {
    for pool in BOTH {
        for options in ["", "--checks calls"] {
            assert_eq!(pool(options, "clean").assert_clean().listed("unchecked_calls", "call"), [""; 0]);
        }
        pool("", "host-function").assert_clean();
    }
}

#[test]
fn pieces_of_a_capture_stay_usable_and_the_summary_says_so() {
    assert_eq!(by_header("", "captured").assert_clean().listed("unchecked_calls", "call"), ["ptxsan_pool_free"]);
}

#[test]
fn an_overflow_into_an_adjacent_piece_is_found() {
    for pool in BOTH {
        let ran = pool("", "into-next");
        let finding = ran.assert_found("out-of-bounds", "fill");
        assert_eq!((size_and_offset(finding), &finding["landed_in"]["offset"]), ((128, 128), &0.into()));
        assert_eq!(finding["object"]["allocated"][0]["function"], "take");
    }
}

#[test]
fn pieces_outlast_the_kernels_before_a_free_in_stream_order() {
    by_header("", "free-block-async").assert_found("out-of-bounds", "fill");
}

#[test]
fn what_is_not_a_live_piece_cannot_be_used() {
    for pool in BOTH {
        pool("", "use").assert_says(1, "has not handed them out").assert_found("out-of-bounds", "fill");
        let ran = pool("", "freed use");
        assert_eq!(ran.assert_found("use-after-free", "fill")["object"]["freed"][0]["function"], "give");
        pool("", "reset use").assert_found("use-after-free", "fill");
    }
    by_header("", "host-function use").assert_found("use-after-free", "fill");
    assert_eq!(size_and_offset(by_header("", "free-block").assert_found("use-after-free", "fill")), (4096, 0));
}

#[test]
fn bad_frees_and_copies_of_pieces_are_found() {
    for pool in BOTH {
        pool("", "freed give").assert_found("double-free", "give");
        pool("", "interior").assert_found("invalid-free", "give");
    }
    assert_eq!(size_and_offset(by_header("", "long-copy").assert_found("out-of-bounds", "int-at")), (2, 0));
    by_header("", "freed copy").assert_found("use-after-free", "int-at");
    by_header("", "copy").assert_found("out-of-bounds", "int-at");
}

#[test]
fn a_pointer_may_cross_poison_but_not_touch_it() {
    by_header("", "hole").assert_clean();
    assert_eq!(size_and_offset(by_header("", "hole into-hole").assert_found("out-of-bounds", "fill")), (4096, 64));
}

#[test]
fn nvtx_regions_have_handles_sizes_and_names() {
    by_nvtx("", "by-handle use").assert_found("use-after-free", "fill");
    let ran = by_nvtx("", "shrunk");
    let finding = ran.assert_found("out-of-bounds", "fill");
    assert_eq!((size_and_offset(finding), &finding["object"]["name"]), ((64, 64), &"weights".into()));
    for names in ["grown", "unregistered", "layout"] {
        by_nvtx("", names).assert_clean();
    }
    by_nvtx("--nvtx no", "use").assert_clean();
}

#[test]
fn the_users_own_nvtx_tool_still_hears_everything() {
    let mut command = ptxsan_run("");
    command.env("NVTX_INJECTION64_PATH", with_nvtx("nvtx_tool.cu", &["-shared", "-Xcompiler=-fPIC", "-x", "c++"]));
    let ran = run(command, with_nvtx("pools.cu", &[]), ["mark", "reset", "use"]);
    ran.assert_found("use-after-free", "fill");
    assert!(ran.stdout.starts_with("tool: heap\ntool: mark\ntool: reset 0x77\n"));
}

#[test]
fn the_header_is_plain_c_and_needs_nothing_linked() {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("a.c"), folder.path().join("a"));
    let text =
        "#include <ptxsan.h>\nint main(void) { int x; ptxsan_pool_alloc(&x, 4); ptxsan_pool_free(&x); return 0; }\n";
    fs::write(&source, text).unwrap();
    for flags in ["-std=c89", "-std=c11 -O2 -fno-pie -no-pie", "-x c++ -std=c++11", "-DPTXSAN_DISABLE"] {
        let mut compile = Command::new("gcc");
        compile.args(["-Wall", "-Wextra", "-pedantic", "-Werror", INCLUDE]).args(flags.split(' '));
        assert!(compile.arg(&source).arg("-o").arg(&program).status().unwrap().success(), "{flags}");
        assert!(Command::new(&program).status().unwrap().success(), "{flags}");
    }
}

/// The next test runs this one under `ptxsan run`. By itself it shows that the declarations are harmless.
#[test]
fn a_rust_pool_frees_a_piece_twice() {
    let mut block = 0x1000;
    if std::env::var_os(ptxsan_run_protocol::FOLDER_VARIABLE).is_some() {
        let driver = ptxsan_driver::Driver::load().unwrap();
        // SAFETY: the results are valid for a write.
        unsafe {
            driver.cuInit(0).ok().unwrap();
            driver.cuCtxCreate(&mut Default::default(), 0, 0).ok().unwrap();
            driver.cuMemAlloc(&mut block, 256).ok().unwrap();
        }
    }
    let pool = ptxsan::Pool::under_run();
    assert!([pool.alloc(block, 24), pool.free(block), pool.free(block)].iter().all(Result::is_ok));
}

#[test]
fn rust_declarations_reach_the_command() {
    let ran = run(ptxsan_run(""), std::env::current_exe().unwrap(), ["a_rust_pool_frees_a_piece_twice"]);
    assert_eq!((ran.kinds(), size_and_offset(&ran.findings[0])), (vec!["double-free"], (24, 0)));
    assert!(ran.findings[0]["frames"][0]["file"].as_str().unwrap().ends_with(file!()));
}

#[test]
fn the_summary_names_each_caching_allocator_that_is_on() {
    let folder = tempfile::tempdir().unwrap();
    let libraries = ["libc10_cuda.so", "xla_cuda_plugin.so"].map(|name| folder.path().join(name).display().to_string());
    for library in &libraries {
        assert!(Command::new("gcc").args(["-shared", "-xc", "/dev/null", "-o", library]).status().unwrap().success());
    }
    let preload = format!("--preload-library {}", libraries.join(","));
    assert_eq!(scenarios(&preload, "clean").listed("unchecked_calls", "call"), ["JAX"]);
    let ran = scenarios(&format!("{preload} --caching-allocators"), "clean");
    assert_eq!(
        ran.assert_says(0, "pass --no-caching-allocators").listed("unchecked_calls", "call"),
        ["PyTorch", "JAX"]
    );
    assert_eq!(
        scenarios(&format!("{preload} --no-caching-allocators"), "clean").listed("unchecked_calls", "call"),
        [""; 0]
    );

    let variables = ["PYTORCH_NO_CUDA_MEMORY_CACHING", "XLA_PYTHON_CLIENT_ALLOCATOR"];
    assert_eq!(
        run(ptxsan_run("--no-caching-allocators --require-cuda-init no"), "printenv", variables).stdout,
        "1\nplatform\n"
    );
}
