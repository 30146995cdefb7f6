//! Kernels that never finish: `--timeout`, deadlocks, and the status line.

use std::fs::File;
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::Stdio;
use std::ptr::{null, null_mut};

use crate::{Ran, build, ptxsan_run, run, source};

fn endless(options: &str, flags: &[&str], kernel: &str) -> Ran {
    run(ptxsan_run(options), build("endless.cu", flags), [kernel])
}

/// Asserts that these threads are listed, at the line that ends with `// @marker`.
#[track_caller]
fn assert_lists(ran: &Ran, threads: &str, marker: &str) {
    let text = std::fs::read_to_string(source("endless.cu")).unwrap();
    let line = 1 + text.lines().position(|line| line.ends_with(&format!("// @{marker}"))).unwrap();
    let listed = ran.stderr.lines().find(|listed| listed.contains(threads));
    assert!(listed.is_some_and(|listed| listed.contains(&format!("endless.cu:{line}, in "))));
}

#[test]
fn a_timeout_ends_the_run_and_says_where_the_threads_were() {
    let ran = endless("--timeout 1", &[], "spin");
    ran.assert_says(2, "spin(int volatile*) was stopped: timeout: the kernel was still running after 1s");
    assert_lists(&ran, "6 threads running at", "spin");
    assert_lists(&ran, "122 threads waiting at the block's barrier 0 at", "sync");
    assert!(!ran.stderr.contains('\x1b'));
}

#[test]
fn a_barrier_that_cannot_complete_needs_no_timeout() {
    // With synccheck it is a finding, and without it a failure of the check.
    for (options, flags, status) in [("", &[][..], 1), ("--checks calls", &["-G"], 1), ("--tool memcheck", &[], 2)] {
        let ran = endless(options, flags, "mbarrier");
        assert_lists(ran.assert_says(status, "deadlock"), "64 threads waiting for an mbarrier at", "mbarrier");
        let ran = endless(options, flags, "grid");
        assert_lists(ran.assert_says(status, "deadlock"), "2 threads waiting at the grid's barrier at", "grid");
    }
}

#[test]
fn a_terminal_shows_progress_until_the_summary() {
    let (mut screen, mut terminal) = (0, 0);
    // SAFETY: both descriptors are valid for a write, and are new and ours afterwards.
    let (mut screen, terminal) = unsafe {
        assert_eq!(libc::openpty(&mut screen, &mut terminal, null_mut(), null(), null()), 0);
        (File::from_raw_fd(screen), OwnedFd::from_raw_fd(terminal))
    };
    let program = build("until_input.cu", &[]);
    // The timeout only ends a test that fails.
    let mut child = ptxsan_run("--timeout 120")
        .env("TERM", "xterm")
        .arg(program)
        .stdin(Stdio::piped())
        .stderr(terminal)
        .spawn()
        .unwrap();
    // Other tests' children may hold the terminal open, so its end may come late.
    let mut shown = String::new();
    while !shown.contains("no errors in 1 launch") {
        let mut bytes = [0; 4096];
        let count = screen.read(&mut bytes).unwrap_or_else(|_| panic!("the run ended with {shown:?}"));
        shown += &String::from_utf8_lossy(&bytes[..count]);
        child.stdin.take_if(|_| shown.contains("ptxsan: 1 launch; spin has run 0 of 2 blocks"));
    }
    assert!(child.stdin.is_none() && child.wait().unwrap().success());
    let (_, summary) = shown.rsplit_once("C\x1b[K\x1b8").expect("the line is cleared");
    assert!(summary.contains("no errors") && !summary.contains("has run"), "{summary:?}");
}
