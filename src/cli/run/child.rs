//! Runs the program so that whoever started ptxsan can treat it as the program: signals go in, its fate comes out.

use std::ffi::{c_int, c_void};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::{io, mem, ptr};

const FORWARDED: [c_int; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];

/// The program's id once it runs. Until then, minus the signal that is waiting for it.
static CHILD: AtomicI32 = AtomicI32::new(0);

extern "C" fn forward(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the handler is installed with SA_SIGINFO.
    let from_terminal = unsafe { (*info).si_code } == libc::SI_KERNEL;
    // A terminal's keys reach the whole process group, the program included.
    if let Err(child) = CHILD.fetch_update(SeqCst, SeqCst, |child| (child <= 0).then_some(-signal))
        && !(from_terminal && matches!(signal, libc::SIGINT | libc::SIGQUIT))
    {
        // SAFETY: `kill` takes no pointer, and may be called in a handler.
        unsafe { libc::kill(child, signal) };
    }
}

/// Leaves alone the signals that we were told to ignore, so that the program inherits that too.
fn handle_with(handler: libc::sighandler_t) {
    for signal in FORWARDED {
        // SAFETY: zeros are a valid `sigaction`, and the handler is the default or `forward`.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            if action.sa_sigaction != libc::SIG_IGN {
                (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_SIGINFO | libc::SA_RESTART);
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
}

/// Runs `command` to its end.
pub fn run(command: &mut Command) -> io::Result<ExitStatus> {
    // SIGKILL cannot be forwarded, so the program is tied to our life instead.
    // SAFETY: `prctl` is a bare system call, and so safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    };
    handle_with(forward as *const () as libc::sighandler_t);
    let status = command.spawn().and_then(|mut child| {
        let id = child.id() as i32;
        if let waiting @ ..0 = CHILD.swap(id, SeqCst) {
            // SAFETY: `kill` takes no pointer.
            unsafe { libc::kill(id, -waiting) };
        }
        child.wait()
    });
    handle_with(libc::SIG_DFL);
    status
}

/// Dies of `signal`, as the program did, but leaves no core of our own.
pub fn die_of(signal: c_int) -> ! {
    // SAFETY: these calls take no pointers.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    std::process::exit(128 + signal)
}
