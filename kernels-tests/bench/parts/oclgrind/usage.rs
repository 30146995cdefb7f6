//! The processor time and the memory that a process takes.

use std::process::Command;

use crate::Result;

/// Of a process and its children.
#[derive(Clone, Copy)]
pub struct Usage {
    pub seconds: f64,
    /// The most that was resident.
    pub bytes: f64,
}

/// Gives the id of a child that runs `command`. A process starts with its parent's peak of memory, so a shell forks it.
fn spawn_small(command: &Command) -> Result<i32> {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$@" > /dev/null 2>&1 & exec echo $!"#, "sh"]);
    shell.arg(command.get_program()).args(command.get_args()).env_remove("PTXSAN_OPTIONS");
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // SAFETY: the call takes no pointer. It makes us the parent of what the shell leaves running.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) };
    Ok(super::output(&mut shell)?.trim().parse()?)
}

/// The least of some runs.
pub fn usage(command: &Command, runs: usize) -> Result<Usage> {
    (0..runs).try_fold(Usage { seconds: f64::INFINITY, bytes: f64::INFINITY }, |least, _| {
        let child = spawn_small(command)?;
        // SAFETY: zeros are a valid `rusage`, and the call only fills it and the status in.
        let (status, used) = unsafe {
            let (mut status, mut used) = (-1, std::mem::zeroed::<libc::rusage>());
            libc::wait4(child, &mut status, 0, &mut used);
            (status, used)
        };
        let seconds: f64 =
            [used.ru_utime, used.ru_stime].iter().map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6).sum();
        let own = Usage { seconds: least.seconds.min(seconds), bytes: least.bytes.min(1024.0 * used.ru_maxrss as f64) };
        if status == 0 { Ok(own) } else { Err(format!("{command:?} failed").into()) }
    })
}
