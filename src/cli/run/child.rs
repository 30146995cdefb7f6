//! Runs the program so that whoever started ptxsan can treat it as the program: signals go in, its fate comes out.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

/// Starts `command`, and gives its process id.
pub fn spawn(command: &mut Command) -> io::Result<i32> {
    // SIGKILL cannot be forwarded, so the program is tied to our life instead.
    // SAFETY: `prctl` is a bare system call, and so safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    };
    command.spawn().map(|child| child.id() as i32)
}

/// Waits for the program's end. The orphans that `--stop-after` has us adopt are reaped meanwhile.
pub fn wait(child: i32) -> io::Result<ExitStatus> {
    loop {
        let mut status = 0;
        // SAFETY: `status` is valid for a write.
        match unsafe { libc::wait(&mut status) } {
            -1 => return Err(io::Error::last_os_error()),
            ended if ended == child => return Ok(ExitStatus::from_raw(status)),
            _ => {}
        }
    }
}
