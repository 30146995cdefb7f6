//! Programs that use the Driver API, on the CPU device and on a stand-in for NVIDIA's driver.

use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::LazyLock;

use super::*;

/// A folder in which `libcuda.so.1` is the stand-in.
pub static STAND_IN: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = Path::new(env!("CARGO_BIN_EXE_ptxsan")).with_file_name("examples/libstand_in_driver.so");
    assert!(library.exists(), "a plain `cargo test` builds the stand-in; else run `cargo build --examples` first");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-in");
    fs::create_dir_all(&folder).unwrap();
    let _ = fs::remove_file(folder.join("libcuda.so.1"));
    symlink(library, folder.join("libcuda.so.1")).unwrap();
    folder
});

/// `driver.cu`, linked against the interposer, and with an RPATH that leads past it to the stand-in.
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let printed = ptxsan_run("--require-cuda-init no printenv NUMBA_CUDA_DRIVER").output().unwrap().stdout;
    let program = STAND_IN.join("driver");
    let mut link = Command::new("g++");
    link.arg(build("driver.cu", &["-c", "-x", "c++"]))
        .arg(String::from_utf8(printed).unwrap().trim())
        .arg("-o")
        .arg(&program);
    assert!(link.arg(format!("-Wl,--disable-new-dtags,-rpath,{}", STAND_IN.display())).status().unwrap().success());
    program
});

fn on(device: &str, options: &str) -> Command {
    let mut command = ptxsan_run(&format!("--device {device} {options}"));
    command.env("LD_LIBRARY_PATH", &*STAND_IN);
    command
}

fn scenario(command: Command, name: &str, threads: u32, files: &[&Path]) -> Ran {
    run(command, &*PROGRAM, [name.as_ref(), threads.to_string().as_ref()].iter().chain(files))
}

fn store(format: &str) -> PathBuf {
    build("store.cu", &[format])
}

fn assert_checked(name: &str, files: &[&Path], marker: &str) {
    for device in ["cpu", "gpu"] {
        assert_eq!(scenario(on(device, ""), name, 32, files).assert_clean().summary()["device"], device);
        scenario(on(device, ""), name, 33, files).assert_found("out-of-bounds", marker);
    }
}

#[test]
fn modules_and_libraries_are_checked_in_each_format() {
    for format in ["-ptx", "-fatbin", "-cubin"] {
        assert_checked("module", &[&store(format)], "store");
        assert_checked("library", &[&store(format)], "store");
    }
}

#[test]
fn stored_ptx_of_another_abi_is_instrumented_again() {
    let stored = ptxsan::instrument(&fs::read_to_string(store("-ptx")).unwrap(), &ptxsan::Options::default()).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, ptxsan_test_toolkit::with_abi(&stored, 99)).unwrap();
    assert_checked("module", &[file.path()], "store");
    assert_checked("library", &[file.path()], "store");
}

#[test]
fn each_way_to_launch_is_checked() {
    assert_checked("per-thread", &[&store("-ptx")], "store");
    assert_checked("extended", &[&store("-ptx")], "store");
}

#[test]
fn what_the_driver_links_is_checked() {
    let [store, put] = ["store.cu", "put.cu"].map(|name| build(name, &["-ptx", "-rdc=true", "-DLINKED"]));
    assert_checked("link", &[&store, &put], "put");
}

#[test]
fn what_a_context_takes_with_it_has_leaked() {
    assert_eq!(scenario(on("gpu", "--leak-check full"), "leak", 32, &[&store("-ptx")]).kinds(), ["leak"]);
}

#[test]
fn auto_takes_the_gpu_and_forwards_what_it_does_not_know() {
    let ran = scenario(on("auto", ""), "forwarding", 32, &[&store("-ptx")]);
    assert_eq!(ran.assert_clean().listed("unchecked_calls", "call"), ["cuMemcpy3DBatchAsync"]);
    ran.assert_says(0, "cuCheckpointProcessUnlock, which this driver does not have");
}

#[test]
fn a_run_inside_a_run_finds_the_real_driver() {
    let inner = [env!("CARGO_BIN_EXE_ptxsan").as_ref(), "run".as_ref(), "--device=gpu".as_ref(), PROGRAM.as_os_str()];
    let module = store("-ptx");
    let args = inner[1..].iter().copied().chain(["module".as_ref(), "33".as_ref(), module.as_os_str()]);
    run(on("gpu", "--require-cuda-init no"), inner[0], args).assert_says(1, "error: out-of-bounds write");
}

#[test]
fn a_module_that_cannot_be_checked_runs_as_it_is_and_is_listed() {
    // The stand-in runs no machine code, so this is PTX that the instrumenter refuses: its site table is damaged.
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, fs::read_to_string(store("-ptx")).unwrap() + ".global .u32 __ptxsan_table[2] = {2, 99};").unwrap();
    for name in ["module", "library"] {
        let ran = scenario(on("gpu", ""), name, 32, &[file.path()]);
        assert_eq!(ran.assert_passed().listed("unchecked", "kernel"), ["store"]);
    }
}

#[test]
fn the_cpu_device_says_how_to_rebuild_a_module_without_ptx() {
    let cubin = nvcc(&source("store.cu"), &["-cubin", "-arch=sm_80"]);
    for name in ["module", "library"] {
        scenario(on("cpu", ""), name, 32, &[&cubin]).assert_says(2, "has no PTX; rebuild it with -lineinfo");
    }
}

#[test]
fn a_module_is_instrumented_when_first_needed_and_then_comes_from_the_cache() {
    let (cache, dumps) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let files_in = |folder: &Path| folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    let unused = build("put.cu", &["-ptx", "-rdc=true"]);
    let cached_after = |options: &str| {
        let mut command = on("cpu", options);
        command.env("PTXSAN_CACHE_DIR", cache.path()).arg("--dump-ptx").arg(dumps.path());
        scenario(command, "library", 33, &[&store("-fatbin"), &unused]).assert_found("out-of-bounds", "store");
        let modules = files_in(&files_in(cache.path())[0].join("modules"));
        modules.into_iter().map(|file| (file.metadata().unwrap().ino(), file)).collect::<Vec<_>>()
    };
    let first = cached_after("");
    assert_eq!((first.len(), &cached_after("")), (1, &first));
    ptxsan_test_toolkit::assemble(&fs::read_to_string(&files_in(dumps.path())[0]).unwrap());

    let damaged = fs::read_to_string(&first[0].1).unwrap().replace("st.global", "// st.global");
    fs::write(&first[0].1, damaged).unwrap();
    assert_ne!(cached_after(""), first);
    assert_eq!(cached_after("--recover").len(), 2);
}

#[test]
fn every_function_of_the_header_is_exported() {
    let printed =
        ptxsan_run("--require-cuda-init no").args(["sh", "-c", "nm -D --defined-only $NUMBA_CUDA_DRIVER"]).output();
    let printed = String::from_utf8(printed.unwrap().stdout).unwrap();
    let exported: Vec<_> = printed.split_whitespace().collect();
    let header = ptxsan_test_toolkit::home().join("include/cuda.h");
    for flags in [&[][..], &["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]] {
        let declared =
            Command::new("g++").args(["-E", "-P", "-x", "c"]).args(flags).arg(&header).output().unwrap().stdout;
        let declared = String::from_utf8(declared).unwrap();
        let names =
            declared.lines().filter_map(|line| Some(line.trim().strip_prefix("CUresult ")?.split_once('(')?.0.trim()));
        let (found, missing): (Vec<_>, Vec<_>) = names.partition(|name| exported.contains(name));
        assert!(found.len() > 350 && missing.is_empty(), "{missing:?}");
    }
}

#[test]
fn the_trace_has_look_ups_and_calls() {
    let mut command = on("gpu", "");
    command.env("PTXSAN_TRACE", "1");
    let ran = scenario(command, "module", 32, &[&store("-ptx")]);
    ran.assert_says(0, "look up \"cuCtxSynchronize\" 13000 0").assert_says(0, "cuMemAlloc_v2 = CUDA_SUCCESS");
}
