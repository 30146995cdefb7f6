//! The program behaves as it would without ptxsan around it, and each of its processes is accounted for.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use super::*;

/// Runs a shell script, in which `$0` is the program of scenarios.
fn shell(command: Command, script: &str) -> Ran {
    run(command, "sh", ["-c".as_ref(), script.as_ref(), runtime().as_os_str()])
}

#[test]
fn input_output_and_arguments_pass_through() {
    let mut command = ptxsan_run("--require-cuda-init no");
    command
        .args(["sh", "-c", r#"cat; printf '[%s]' "$@""#, "sh", "--recover", "", "--", "a b"])
        .arg(OsStr::from_bytes(b"\xff"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"input").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"input[--recover][][--][a b][\xff]"[..]));
}

#[test]
fn the_programs_own_status_stands_unless_there_is_a_finding() {
    assert_eq!(scenarios("", "clean fail").status.code(), Some(7));
    assert_eq!(scenarios("--leak-check full --error-exitcode 3", "leak fail").status.code(), Some(3));
    assert_eq!(scenarios("", "clean kill").status.signal(), Some(libc::SIGKILL));
}

#[test]
fn a_signal_reaches_the_program_and_its_death_comes_back() {
    let mut command = ptxsan_run("");
    let mut child =
        command.arg(runtime()).args(["clean", "hang"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut text = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut text).unwrap();
    // SAFETY: `kill` takes no pointer, and the child has not been waited for.
    unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
    child.stderr.take().unwrap().read_to_string(&mut text).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert!(
        text.contains("the program ended with signal: 15") && text.contains("the check failed after 1 launch"),
        "{text}"
    );
}

#[test]
fn reports_and_totals_survive_a_kill() {
    let ran = scenarios("--recover", "overflow clean clean kill");
    ran.assert_found("out-of-bounds", "fill");
    assert_eq!([&ran.summary()["findings"], &ran.summary()["launches"]], [1, 3]);
    assert_eq!(ran.listed("unchecked_calls", "call"), ["exit"]);
}

#[test]
fn a_finding_in_any_child_fails_the_run() {
    let ran = shell(ptxsan_run(""), r#""$0" clean; "$0" overflow; "$0" clean"#);
    ran.assert_says(1, "3 processes checked, 1 with errors").assert_found("out-of-bounds", "fill");
    assert_eq!(ran.summaries.len(), 3);
    let ran = scenarios("", "child bad-child");
    ran.assert_found("out-of-bounds", "fill");
    assert_eq!((ran.stdout.as_str(), ran.summaries.len()), ("ok\n", 2));
}

#[test]
fn a_child_that_outlives_the_program_is_waited_for() {
    // The shell ends at the child's first line, and the child goes on until it is an orphan.
    let script = r#"exec 3< <(exec "$0" leak outlive); read -u 3"#;
    run(ptxsan_run("--leak-check full"), "bash", ["-c".as_ref(), script.as_ref(), runtime().as_os_str()])
        .assert_found("leak", "malloc");
}

#[test]
fn a_fork_does_not_speak_for_its_parent() {
    scenarios("", "late-free clean fork fork-and-use clean").assert_clean();
}

#[test]
fn a_program_whose_main_thread_exits_first_still_ends() {
    scenarios("--leak-check full", "leak end-main").assert_found("leak", "malloc");
}

#[test]
fn a_program_that_never_reaches_the_driver_is_not_clean() {
    assert!(shell(ptxsan_run(""), "true").assert_says(2, "nothing was checked").summary()["failures"].is_array());
    shell(ptxsan_run(""), "exit 7").assert_says(7, "nothing was checked");
    shell(ptxsan_run("--require-cuda-init no"), "true").assert_says(0, "warning: nothing was checked");
    run(ptxsan_run(""), "./no-such-program", [""; 0]).assert_says(2, "cannot start ./no-such-program");
}

#[test]
fn a_host_built_with_asan_is_checked_on_both_sides() {
    let program = build("runtime.cu", &["-Xcompiler", "-fsanitize=address"]);
    run(ptxsan_run(""), &program, ["clean", "graph"]).assert_clean();
    run(ptxsan_run(""), &program, ["overflow"]).assert_found("out-of-bounds", "fill");
    let mut command = ptxsan_run("");
    command.env("ASAN_OPTIONS", "exitcode=23");
    run(command, &program, ["clean", "host-overflow"]).assert_says(23, "heap-buffer-overflow");
}

#[test]
fn an_existing_preload_stays_first() {
    let mut command = ptxsan_run("--preload-library libdl.so.2");
    command.env("LD_PRELOAD", "libm.so.6");
    assert!(
        shell(command, r#"echo $LD_PRELOAD; "$0" clean"#).assert_clean().stdout.starts_with("libm.so.6:libdl.so.2:/")
    );
}

#[test]
fn a_cache_folder_that_cannot_be_used_is_done_without() {
    let folder = tempfile::tempdir().unwrap();
    for cache in [folder.path().join("with space"), "/dev/null/cache".into()] {
        let mut command = ptxsan_run("");
        command.env("PTXSAN_CACHE_DIR", cache);
        run(command, runtime(), ["clean"]).assert_clean();
    }
}

#[test]
fn folders_need_not_be_named_in_utf_8_and_a_caches_links_are_mended() {
    use std::os::unix::ffi::OsStrExt;
    let folder = tempfile::Builder::new().prefix(OsStr::from_bytes(b"caf\xe9")).tempdir().unwrap();
    let checked = || {
        let mut command = ptxsan_run("--checks calls --dump-ptx dumped");
        command.current_dir(&folder).env("PTXSAN_CACHE_DIR", folder.path().join("cache")).env("TMPDIR", folder.path());
        run(command, runtime(), ["clean"]).assert_clean();
    };
    checked();
    assert_eq!(folder.path().join("dumped").read_dir().unwrap().count(), 1);
    let link =
        folder.path().join("cache").read_dir().unwrap().next().unwrap().unwrap().path().join("driver/libcuda.so");
    fs::remove_file(&link).and_then(|()| fs::write(&link, "")).unwrap();
    checked();
    assert_eq!(link.read_link().unwrap(), Path::new("libcuda.so.1"));
}

#[test]
fn a_cpu_device_that_cannot_start_fails_the_run() {
    let mut command = ptxsan_run("");
    command.env("PTXSAN_CPU_DEVICES", "0");
    let ran = run(command, runtime(), ["clean"]);
    ran.assert_says(2, "PTXSAN_CPU_DEVICES must be").assert_says(2, "the CPU device did not start");
}

#[test]
fn a_report_never_overwrites_the_program() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "precious").unwrap();
    let output = ptxsan_run("--report").args([file.path(); 2]).output().unwrap();
    assert_eq!((output.status.code(), fs::read_to_string(&file).unwrap().as_str()), (Some(2), "precious"));
}

#[test]
fn doctor_tests_each_device_of_the_driver_that_it_finds() {
    let mut command = ptxsan_run("--driver-only");
    command.env("PTXSAN_CPU_DEVICES", "2");
    let ran = run(command, env!("CARGO_BIN_EXE_ptxsan"), ["doctor"]);
    assert_eq!(ran.assert_says(0, "\nGPU 1       ok: ").stderr.matches("caught its overflow").count(), 4);
}
