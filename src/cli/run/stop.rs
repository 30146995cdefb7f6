//! The command's part in `--stop-after`: it freezes every process of the program, and then kills them.

use std::ffi::c_int;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};
use std::{fs, thread};

use ptxsan_run_protocol::{Journal, Plan, Stop};

/// How long the processes that use CUDA have, all together, to write their summaries. A stack's lines can take seconds.
const CHECKED_PATIENCE: Duration = Duration::from_secs(30);
/// How long any other has to flush its output.
const PATIENCE: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(10);

/// Readies the program, and ptxsan, for a stop.
pub fn prepare(command: &mut Command) {
    // Python's buffers cannot be flushed from outside.
    command.env(Stop::VARIABLE, "1").env("PYTHONUNBUFFERED", "1");
    // A process whose parent ends must stay among our descendants.
    // SAFETY: the call takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) };
}

/// Runs `wait`, and stops the program if its time comes first. Gives the processes that were killed then.
pub fn within<T>(plan: &Plan, wait: impl FnOnce() -> T) -> (T, Vec<u32>) {
    let Some(stop) = plan.stop else { return (wait(), Vec::new()) };
    thread::scope(|scope| {
        let (hangs_up, ended) = channel::<()>();
        let timer = scope.spawn(move || match ended.recv_timeout(stop.remaining()) {
            Err(RecvTimeoutError::Timeout) => end_all(plan),
            _ => Vec::new(),
        });
        let waited = wait();
        drop(hangs_up);
        (waited, timer.join().expect("the timer does not panic"))
    })
}

fn end_all(plan: &Plan) -> Vec<u32> {
    let (start, mut frozen) = (Instant::now(), Vec::new());
    // They go first, so that whatever passes their output on is still running.
    descendants().into_iter().filter(|&process| Journal::is_kept_by(plan, process)).for_each(|process| {
        wait_until_frozen(process, start + CHECKED_PATIENCE);
    });
    // A process may start another just before it freezes.
    while let Some(process) = descendants().into_iter().find(|process| !frozen.contains(process)) {
        thread::sleep(INTERVAL);
        send(process, Stop::signal());
        wait_until_frozen(process, Instant::now() + PATIENCE);
        send(process, libc::SIGSTOP);
        frozen.push(process);
    }
    frozen.iter().for_each(|&process| send(process, libc::SIGKILL));
    frozen
}

fn send(process: u32, signal: c_int) {
    // SAFETY: `kill` takes no pointer.
    unsafe { libc::kill(process as i32, signal) };
}

fn wait_until_frozen(process: u32, deadline: Instant) {
    while status(process).is_some_and(|status| !status.is_frozen) && Instant::now() < deadline {
        thread::sleep(INTERVAL);
    }
}

struct Status {
    parent: u32,
    is_frozen: bool,
}

/// `None` once the process has ended.
fn status(process: u32) -> Option<Status> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The name before these fields may hold anything.
    let fields: Vec<&str> =
        str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace().collect();
    let (&state, parent, &threads) = (fields.first()?, fields.get(1)?.parse().ok()?, fields.get(17)?);
    // The state is the main thread's, which others may outlive.
    (state != "Z" || threads != "1").then_some(Status { parent, is_frozen: state == "T" })
}

/// The living processes below ptxsan, each after its parent.
fn descendants() -> Vec<u32> {
    let names = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.file_name());
    let processes = names.filter_map(|name| name.to_str()?.parse().ok());
    let mut others: Vec<(u32, u32)> =
        processes.filter_map(|process| Some((process, status(process)?.parent))).collect();
    let (mut found, mut next) = (vec![std::process::id()], 0);
    while let Some(&parent) = found.get(next) {
        found.extend(others.extract_if(.., |(_, its_parent)| *its_parent == parent).map(|(process, _)| process));
        next += 1;
    }
    found.split_off(1)
}
