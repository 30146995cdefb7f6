//! Gives a test a process of its own.

use std::process::Command;
use std::{env, thread};

const ALONE: &str = "PTXSAN_TEST_ALONE";

/// Starts the current test again by itself, and runs `body` only there.
pub fn alone(body: impl FnOnce()) {
    if env::var_os(ALONE).is_some() {
        return body();
    }
    let (program, thread) = (env::current_exe().expect("a test has a program"), thread::current());
    let mut test = Command::new("timeout");
    test.arg("120").arg(program).args(["--exact", thread.name().expect("a test's thread has its name")]);
    let done = test.env(ALONE, "1").output().expect("`timeout` starts");
    let [stdout, stderr] = [&done.stdout, &done.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    let why = stdout.split("\nfailures:\n").nth(1).unwrap_or(&stdout).trim();
    assert!(done.status.success() && stdout.contains(" 1 passed"), "alone, {}:\n{why}\n{stderr}", done.status);
}
