//! The routes of `docs/rust.md`, on the programs in `examples/`. Cargo builds them, with a registry.

mod kernel_crate;

use std::sync::{LazyLock, Mutex};

use ptxsan_test_toolkit::target_folder;

use super::*;

/// Cargo in a folder of `examples/`, with ptxsan's driver for cust to link with.
fn cargo(folder: &str, args: &str) -> Command {
    static DRIVER: LazyLock<String> = LazyLock::new(|| {
        let printed = with_ptxsan(Command::new("ptxsan")).arg("driver-folder").output().unwrap().stdout;
        String::from_utf8(printed).unwrap().trim_end().into()
    });
    let mut cargo = with_ptxsan(Command::new(env!("CARGO")));
    cargo.current_dir(example(folder)).args(args.split_whitespace()).env("CUDA_LIBRARY_PATH", &*DRIVER);
    cargo.env("CARGO_TARGET_DIR", target_folder().join("examples"));
    cargo
}

/// Builds a program, and gives a copy that the next build leaves alone.
fn built(package: &str, features: &str) -> PathBuf {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let status = cargo("rust", "build --quiet").args(["--package", package, "--features", features]).status();
    assert!(status.unwrap().success());
    // A link, since a file that this process has open for writing could not be run.
    let copy = tempfile::Builder::new().tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap().keep().join(package);
    fs::hard_link(target_folder().join("examples/debug").join(package), &copy).unwrap();
    copy
}

#[test]
fn unmodified_cust_and_cudarc_programs_are_checked() {
    for program in ["with-cust", "with-cudarc"].map(|package| built(package, "")) {
        assert_eq!(run(ptxsan_run(""), &program, [""; 0]).assert_clean().stdout, "[0, 1, 4, 9]\nok\n");
        let ran = run(ptxsan_run(""), &program, ["tight"]);
        assert_eq!(ran.assert_says(1, "kernels/src/lib.rs:17, in squares").kinds(), ["out-of-bounds"]);
        assert_history(&ran.stderr);
    }
}

/// The report's host lines are the program's own, past those of cust and cudarc.
#[track_caller]
fn assert_history(report: &str) {
    for event in ["allocated", "launched"] {
        let place = report.rsplit_once(&format!("= {event} at ")).unwrap().1.split_once(',').unwrap().0;
        let (file, line) = place.rsplit_once(':').unwrap();
        assert_marked(file, line.parse().unwrap(), event);
    }
}

#[test]
fn as_cargos_runner_ptxsan_fails_a_test_that_passes_by_itself() {
    let test = |args| {
        let output = cargo("rust/cudarc", args).output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    };
    let (passed, log) = test("test");
    assert!(passed && log.contains("1 passed") && log.contains("ptxsan: no errors in 1 launch"), "{log}");
    let (passed, log) = test("test -- --include-ignored");
    assert!(!passed && log.contains("2 passed") && log.contains("ptxsan: 1 error in 2 launches"), "{log}");
    assert!(log.contains("in_a_tight_buffer\n"), "{log}");
    let (passed, log) = test("test -- no_test_has_this_name");
    assert!(passed, "{log}");
}

#[test]
fn two_lines_give_a_cust_program_reports() {
    // With --workspace and in the same target folder, only the root crate is built anew.
    let mut cargo = cargo("..", "build --quiet --workspace --features cust --example cust");
    assert!(cargo.env("CARGO_TARGET_DIR", target_folder()).status().unwrap().success());
    let ran = run(ptxsan_run("--driver-only"), target_folder().join("debug/examples/cust"), [""; 0]);
    ran.assert_passed()
        .assert_says(0, "= freed at examples/cust.rs:")
        .assert_says(0, "write of 36 bytes in global memory\n   --> examples/cust.rs:");
    assert_history(&ran.stderr);
}

/// The tests of `programs/self_checking.rs` that match `filter`, under the Cargo runner of the docs and with no checks.
fn self_checking(filter: &str) -> [Ran; 2] {
    static TESTS: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut cargo = cargo("..", "test --workspace --features cust --example self_checking --no-run");
        cargo.arg("--message-format=json-render-diagnostics").env("CARGO_TARGET_DIR", target_folder());
        let printed = String::from_utf8(cargo.stderr(std::io::stderr()).output().unwrap().stdout).unwrap();
        let mut messages = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        messages.find_map(|message| message["executable"].as_str().map(PathBuf::from)).expect("the tests build")
    });
    let runner = block("rust", "toml", "runner");
    let options = runner.split_once("ptxsan run ").unwrap().1.split_once(" --\"").unwrap().0;
    let fatbin = ptxsan_test_toolkit::nvcc(&repository().join("tests/run/programs/fill.cu"), &["-fatbin"]);
    [options, "--driver-only"].map(|options| {
        let mut command = ptxsan_run(options);
        command.env("FILL_FATBIN", &fatbin);
        run(command, &*TESTS, [filter, "--test-threads", "4"])
    })
}

#[test]
fn tests_that_check_themselves_pass_under_the_runner_too() {
    for (filter, passed) in [
        ("library", 1),
        ("own_context", 1),
        ("parallel", 4),
        ("module_from_before", 1),
        ("stream_order", 1),
        ("fatbin", 1),
    ] {
        let [checked, unchecked] = self_checking(filter);
        for ran in [&checked, &unchecked] {
            assert_eq!((ran.status.code(), ran.kinds(), ran.warnings.len()), (Some(0), vec![], 0));
            assert!(ran.stdout.contains(&format!("ok. {passed} passed")) && !ran.stderr.contains("error: "));
        }
        assert!(checked.listed("unchecked_calls", "call").contains(&"ptxsan's library"));
    }
}

#[test]
fn a_report_that_no_test_drains_is_not_lost() {
    let [checked, unchecked] = self_checking("never_drained");
    assert_eq!(checked.assert_says(1, "in self_checking::never_drained").kinds(), ["out-of-bounds"]);
    unchecked.assert_says(0, "error: out-of-bounds write");
}
