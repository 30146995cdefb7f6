//! The handler of `SIGSEGV` that reports the host's use of [freed](super::guards) memory, and of what a
//! [queued copy](super::queued_copies) has yet to write.
//!
//! It is installed when such memory is guarded, over whatever handler is there, and hands every other fault to that one.
//! The program may then install its own over ours, and chain to ours. So each installation has a function of its own,
//! which knows what it replaced, and no chain is a cycle.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use libc::{SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGSEGV, siginfo_t, ucontext_t};
use parking_lot::Mutex;

use super::QueuedCopies;
use super::guards::Guards;
use crate::finding::Access;
use crate::stack::{Stack, on_new_stack};

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

const HANDLERS: [Handler; 8] =
    [handle::<0>, handle::<1>, handle::<2>, handle::<3>, handle::<4>, handle::<5>, handle::<6>, handle::<7>];
/// What each of them replaced.
static REPLACED: [OnceLock<libc::sigaction>; HANDLERS.len()] = [const { OnceLock::new() }; HANDLERS.len()];

type OnAccess = Box<dyn Fn(u64, Access, &Stack) + Send + Sync>;

struct Watch {
    guards: Arc<Guards>,
    copies: Option<Arc<QueuedCopies>>,
    /// In a fork, a fault is a crash like any other.
    process: u32,
    on_access: OnAccess,
}

static WATCH: OnceLock<Watch> = OnceLock::new();

pub(super) fn watch(guards: Arc<Guards>, copies: Option<Arc<QueuedCopies>>, on_access: OnAccess) {
    WATCH.get_or_init(|| Watch { guards, copies, process: std::process::id(), on_access });
}

pub(super) fn watches_copies() -> bool {
    WATCH.get().is_some_and(|watch| watch.copies.is_some())
}

/// Installs a handler of ours, unless one is in place. False if [`watch`] has not been called.
pub(super) fn install_handler() -> bool {
    static INSTALLING: Mutex<()> = Mutex::new(());
    if WATCH.get().is_none() {
        return false;
    }
    let _installing = INSTALLING.lock();
    // SAFETY: zeros are a valid action, and the call only fills it in.
    let current = unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGSEGV, std::ptr::null(), &mut current);
        current
    };
    let identity = |action: &libc::sigaction| (action.sa_sigaction, action.sa_flags);
    let fits =
        |(_, replaced): &(Handler, &OnceLock<_>)| identity(replaced.get_or_init(|| current)) == identity(&current);
    if HANDLERS.iter().all(|&ours| ours as usize != current.sa_sigaction)
        && let Some((ours, _)) = HANDLERS.into_iter().zip(&REPLACED).find(fits)
    {
        // With the mask and the stack of the one that it replaces, it can call that one as the system would.
        let mut action = current;
        (action.sa_sigaction, action.sa_flags) = (ours as usize, current.sa_flags & !SA_RESETHAND | SA_SIGINFO);
        // SAFETY: the handler takes three arguments, and this library is never unloaded.
        unsafe { libc::sigaction(SIGSEGV, &action, std::ptr::null_mut()) };
    }
    true
}

unsafe extern "C" fn handle<const INDEX: usize>(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: these are the arguments of a handler with `SA_SIGINFO`, and `errno` is this thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        let is_ours = info.as_ref().zip(context.cast::<ucontext_t>().as_ref()).is_some_and(handle_guarded);
        *libc::__errno_location() = errno;
        if let Some(replaced) = REPLACED[INDEX].get().filter(|_| !is_ours) {
            pass_on(replaced, signal, info, context);
        }
    }
}

/// Deals with a fault in guarded memory. Until it is known to be one, this is async-signal-safe.
fn handle_guarded((info, context): (&siginfo_t, &ucontext_t)) -> bool {
    let Some(watch) = WATCH.get().filter(|_| !is_sent(info)) else { return false };
    // SAFETY: the signal is a fault's.
    let address = unsafe { info.si_addr() } as u64;
    let ((instruction, access), is_fork) = (describe(context), watch.process != std::process::id());
    if address == instruction {
        return false;
    } else if is_fork || !watch.guards.covers(address) {
        let Some(copies) = watch.copies.as_ref().filter(|copies| copies.covers(address)) else { return false };
        let mut is_allowed = false;
        on_new_stack(&mut || {
            let stack = || Stack::interrupted_at(instruction as usize).filter(|(_, is_queued)| !is_queued && !is_fork);
            is_allowed =
                catch_unwind(AssertUnwindSafe(|| copies.on_fault(address, access, stack().map(|it| it.0)))).is_ok();
        });
        return is_allowed;
    }
    // An access by the driver is not reported: it is for a copy that was checked already, or is listed as unchecked.
    let report = || {
        let stack = Stack::interrupted_at(instruction as usize);
        stack.inspect(|(stack, _)| (watch.on_access)(address, access, stack));
    };
    let mut is_allowed = false;
    on_new_stack(&mut || {
        is_allowed = catch_unwind(AssertUnwindSafe(report)).is_ok() && watch.guards.allow_access(address)
    });
    is_allowed
}

/// Whether the signal comes from `kill` or its like.
fn is_sent(info: &siginfo_t) -> bool {
    info.si_code <= 0
}

/// The address of the instruction, and what it tried to do.
#[cfg(target_arch = "x86_64")]
fn describe(context: &ucontext_t) -> (u64, Access) {
    /// In a page fault's error code.
    const WRITE: u64 = 2;
    let register = |index: c_int| context.uc_mcontext.gregs[index as usize] as u64;
    (register(libc::REG_RIP), if register(libc::REG_ERR) & WRITE == 0 { Access::Read } else { Access::Write })
}

#[cfg(target_arch = "aarch64")]
fn describe(context: &ucontext_t) -> (u64, Access) {
    (context.uc_mcontext.pc, Access::None)
}

/// Does what the system would have done with `action` in place.
///
/// # Safety
/// The other arguments are a handler's.
unsafe fn pass_on(action: &libc::sigaction, signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: as the caller promises, and the flags say how many arguments the program's handler takes.
    unsafe {
        let was_sent = info.as_ref().is_some_and(is_sent);
        match action.sa_sigaction {
            SIG_IGN if was_sent => {}
            // A fault comes again once we return.
            SIG_DFL | SIG_IGN => {
                libc::signal(signal, SIG_DFL);
                if was_sent {
                    libc::raise(signal);
                }
            }
            handler => {
                if action.sa_flags & SA_RESETHAND != 0 {
                    libc::signal(signal, SIG_DFL);
                }
                if action.sa_flags & SA_SIGINFO == 0 {
                    std::mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal);
                } else {
                    std::mem::transmute::<usize, Handler>(handler)(signal, info, context);
                }
            }
        }
    }
}
