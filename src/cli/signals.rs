//! The signals that are sent to ptxsan: passed on to the program, or kept until the verdict is written.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::{mem, ptr};

const INTERRUPTIONS: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
const OTHERS: [c_int; 3] = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM];

/// The program's id while it runs. At other times, minus the signal that is pending.
static CHILD: AtomicI32 = AtomicI32::new(0);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

extern "C" fn forward(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    INTERRUPTED.fetch_or(INTERRUPTIONS.contains(&signal), SeqCst);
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
    for signal in INTERRUPTIONS.into_iter().chain(OTHERS) {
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

/// While it lives, the signals that would end ptxsan do not.
pub struct Signals(());

impl Signals {
    pub fn catch() -> Self {
        handle_with(forward as *const () as libc::sighandler_t);
        Self(())
    }

    /// Passes them on to `child` while `wait` runs, and the pending one too.
    pub fn forward_to<T>(&self, child: i32, wait: impl FnOnce() -> T) -> T {
        if let pending @ ..0 = CHILD.swap(child, SeqCst) {
            // SAFETY: `kill` takes no pointer.
            unsafe { libc::kill(child, -pending) };
        }
        let waited = wait();
        CHILD.store(0, SeqCst);
        waited
    }

    /// The last one that had no program to go to.
    pub fn pending(&self) -> Option<c_int> {
        Some(-CHILD.load(SeqCst)).filter(|&signal| signal > 0)
    }

    /// Whether any has asked for the run's end.
    pub fn has_interrupted(&self) -> bool {
        INTERRUPTED.load(SeqCst)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        handle_with(libc::SIG_DFL);
    }
}

/// Dies of `signal`, but leaves no core of our own.
pub fn die_of(signal: c_int) -> ! {
    // SAFETY: these calls take no pointers.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    std::process::exit(128 + signal)
}
