//! Runs that do not reach their end: `--stop-after`, and signals.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use super::*;

/// Runs a shell script, in which `$0` is the program of scenarios.
fn shell(command: Command, script: &str) -> Ran {
    run(command, "sh", ["-c".as_ref(), script.as_ref(), build("verdicts.cu", &[]).as_os_str()])
}

/// A run that is stopped once it `has_got_there`. A slow machine gets more time.
fn stopped(options: &str, has_got_there: impl Fn(&Ran) -> bool, run: impl Fn(Command) -> Ran) -> Ran {
    let runs = [1, 4, 16, 64].map(|seconds| format!("{options} --stop-after {seconds}"));
    runs.iter().map(|options| run(ptxsan_run(options))).find(has_got_there).expect("the program got there")
}

#[test]
fn a_stop_gives_a_verdict_wherever_the_program_is_and_keeps_its_output() {
    for end in ["endless-kernel", "endless-host", "endless-input", "endless-launches", "endless-kernel exit"] {
        let script = format!(r#"exec "$0" print leaks {end}"#);
        let ran = stopped("--leak-check full", |ran| ran.summary()["launches"] != 0, |command| shell(command, &script));
        assert_eq!((ran.status.code(), ran.stdout.as_str()), (Some(0), "one\ntwo"), "{end}");
        assert_eq!((ran.kinds(), ran.warnings.len(), ran.listed("unchecked_calls", "call")), (vec![], 0, vec![]));
        assert!(ran.summary()["stopped_after"].is_f64() && ran.stderr.ends_with("s by --stop-after\n"));
        let (status, text) = ran.merged("text");
        assert!(status == 0 && text.contains("no errors in") && text.contains("; stopped after"), "{text}");
    }
}

#[test]
fn a_stop_keeps_what_was_found_and_what_failed() {
    let script = r#"exec "$0" overflow endless-overread"#;
    let ran = stopped("--recover", |ran| ran.findings.len() == 2, |command| shell(command, script));
    assert_eq!((ran.status.code(), ran.kinds(), ran.merged("junit").0), (Some(1), vec!["out-of-bounds"; 2], 1));
    assert_eq!((&ran.summary()["findings"], ran.summary().get("failures")), (&2.into(), None));

    let has_failed = |ran: &Ran| ran.stderr.contains("a kernel stopped");
    let ran = stopped("--checks none", has_failed, |command| shell(command, r#""$0" trap endless-host"#));
    assert_eq!(ran.status.code(), Some(2));
}

#[test]
fn a_stop_ends_every_process_and_none_reacts_to_anothers_end() {
    let folder = tempfile::tempdir().unwrap();
    // An orphan, a process that never uses CUDA, and a pipe whose reader buffers too.
    let script = r#"("$0" clean endless-host &); "$0" print-to-file endless-host &
        "$0" print-c++ clean endless-kernel | tr e E; echo went on"#;
    let launches = |ran: &Ran| ran.summaries.iter().filter_map(|summary| summary["launches"].as_u64()).sum::<u64>();
    let ran = stopped(
        "",
        |ran| launches(ran) == 3,
        |mut command| {
            command.current_dir(&folder);
            shell(command, script)
        },
    );
    // The output has ended, so no process that could write it is left.
    assert_eq!((ran.status.code(), ran.stdout.as_str(), ran.merged("text").0), (Some(0), "thrEE", 0));
    assert!(ran.summaries.len() == 2 && ran.summaries.iter().all(|summary| summary["stopped_after"].is_f64()));
    assert_eq!(fs::read_to_string(folder.path().join("results")).unwrap(), "four");
}

#[test]
fn a_stop_is_told_also_when_no_checked_process_was_running() {
    let script = r#""$0" clean && python3 -c "import time; print('five'); time.sleep(600)""#;
    let ran = stopped("", |ran| ran.stdout == "ok\nfive\n", |command| shell(command, script));
    assert!(ran.assert_says(0, "the program was stopped after").merged("text").1.contains("; stopped after"));
    shell(ptxsan_run("--stop-after 0.1"), "sleep 600").assert_says(2, "no process had used CUDA when");
}

#[test]
fn a_stop_flushes_the_files_of_a_python_that_uses_cuda() {
    let folder = tempfile::tempdir().unwrap();
    let script = "import ctypes
results = open('results', 'w'); results.write('six'); ctypes.CDLL('libcuda.so.1').cuInit(0); print('seven')
while True: pass";
    let ran = stopped(
        "",
        |ran| ran.stdout == "seven\n",
        |mut command| {
            command.current_dir(&folder);
            run(command, "python3", ["-c", script])
        },
    );
    assert_eq!(
        (ran.status.code(), fs::read_to_string(folder.path().join("results")).unwrap()),
        (Some(0), "six".into())
    );
}

#[test]
fn a_program_that_ends_in_time_is_not_stopped() {
    let ran = shell(ptxsan_run("--stop-after 600"), r#""$0" leaks; exit 7"#);
    assert_eq!((ran.status.code(), ran.summary().get("stopped_after"), ran.warnings.len()), (Some(7), None, 5));
}

#[track_caller]
fn assert_incomplete(ran: &Ran) {
    assert!(!ran.stderr.lines().last().unwrap().contains("no errors") && ran.stderr.contains("check is incomplete"));
    let (status, text) = ran.merged("text");
    assert!(status == 2 && !text.contains("no errors") && text.ends_with("the check is incomplete\n"), "{text}");
    assert!(ran.merged("sarif").1.contains(r#""executionSuccessful": false"#));
    let junit = ran.merged("junit").1;
    assert!(junit.contains("<error ") && !junit.contains("no errors"), "{junit}");
}

#[test]
fn a_run_that_a_signal_ends_is_incomplete_in_every_format() {
    for (script, status) in [
        (r#"exec "$0" clean kill"#, (None, Some(libc::SIGKILL))),
        (r#""$0" clean; kill -TERM $$"#, (None, Some(libc::SIGTERM))),
        (r#""$0" clean; "$0" clean kill; exit $?"#, (Some(137), None)),
        ("kill -TERM $$", (None, Some(libc::SIGTERM))),
    ] {
        let ran = shell(ptxsan_run("--require-cuda-init no"), script);
        assert_eq!((ran.status.code(), ran.status.signal()), status);
        assert_incomplete(&ran);
    }
    // A program may kill a worker of its own, and succeed.
    let ran = shell(ptxsan_run(""), r#""$0" clean kill; true"#);
    assert_eq!((ran.status.code(), ran.merged("text").0), (Some(0), 0));
}

/// Sends SIGTERM at the first line on standard error.
fn interrupted(mut command: Command, words: &[&OsStr]) -> Ran {
    let report = tempfile::NamedTempFile::new().unwrap();
    let mut child = command.arg("--report").arg(report.path()).args(words).stderr(Stdio::piped()).spawn().unwrap();
    let mut stream = BufReader::new(child.stderr.take().unwrap());
    let mut stderr = String::new();
    stream.read_line(&mut stderr).unwrap();
    // A finding is printed before the journal says so, and a process that dies between the two has it printed twice.
    std::thread::sleep(std::time::Duration::from_secs(1));
    // SAFETY: `kill` takes no pointer, and the child has not been waited for.
    unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
    stream.read_to_string(&mut stderr).unwrap();
    println!("{stderr}");
    Ran::of(child.wait().unwrap(), String::new(), stderr, report.path())
}

#[test]
fn a_kernel_that_hangs_under_recover_is_reported_while_it_runs() {
    let program = build("verdicts.cu", &[]);
    let ran = interrupted(ptxsan_run("--recover"), &[program.as_ref(), "endless-overread".as_ref()]);
    assert!(ran.stderr.starts_with("error: out-of-bounds read of 4 bytes"));
    ran.assert_says(1, "so the check is incomplete").assert_found("out-of-bounds", "wait");
    assert_eq!(ran.merged("text").0, 1);
}

#[test]
fn a_kill_does_not_lose_a_report_that_waits_for_its_launch() {
    // The journal is how the script knows that the fault has been seen.
    let script = r#""$0" endless-overread & until grep -qs out-of-bounds "$PTXSAN_RUN_FOLDER"/process-*; do sleep 0.05; done
        kill -KILL $!; wait $!"#;
    let ran = shell(ptxsan_run("--recover"), script);
    ran.assert_says(1, "1 error in 1 launch").assert_found("out-of-bounds", "wait");
    assert_eq!(ran.merged("junit").0, 1);
}

#[test]
fn launch_stops_and_is_interrupted_as_run_is() {
    let ptx = build("verdicts.cu", &["-ptx"]);
    let launch = |options: &str| {
        let mut command = with_ptxsan(Command::new("ptxsan"));
        command.arg("launch").args("--recover --kernel wait_for --grid 1 --block 1 --arg i32[32]".split(' '));
        command.args(options.split(' '));
        command
    };
    let ran = run(launch("--arg i32:0 --stop-after 0.5"), &ptx, [""; 0]);
    assert_eq!(
        (&ran.assert_says(0, "; stopped after 500ms").summary()["stopped_after"], ran.merged("text").0),
        (&0.5.into(), 0)
    );
    let ran = interrupted(launch("--arg i32:32"), &[ptx.as_ref()]);
    ran.assert_says(1, "so the check is incomplete").assert_found("out-of-bounds", "wait");
}
