//! The current thread's return addresses, unwound only the first time that a chain of calls is seen.
//!
//! Unwinding takes a microsecond a frame, which is more than a launch may cost. But on x86-64 it also tells where on
//! the stack each return address lies. If the stack pointer is the same again and those places hold the same
//! addresses, so are the calls, since the code at each address decides where the next one lies.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::sync::Arc;

/// Deep enough to get through our own frames and the CUDA runtime's, and well into the program's.
const DEPTH: usize = 64;
/// How many chains a thread remembers.
const REMEMBERED: usize = 64;

// The Itanium C++ ABI's unwinder, which the standard library links.
unsafe extern "C" {
    fn _Unwind_Backtrace(visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void) -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

/// Return addresses, each with the place where a call on x86-64 leaves it.
struct Walk<'a> {
    frames: [(usize, usize); DEPTH],
    count: usize,
    /// An address in the frame that asks. The frames below it are the unwinder's own.
    top: usize,
    wants: &'a dyn Fn(usize) -> bool,
}

struct Chain {
    top: usize,
    places: Vec<usize>,
    returns: Arc<[usize]>,
}

#[derive(Default)]
struct Known {
    chains: Vec<Chain>,
    oldest: usize,
}

thread_local! {
    static KNOWN: RefCell<Known> = RefCell::default();
}

unsafe extern "C" fn visit(context: *mut c_void, walk: *mut c_void) -> c_int {
    const GO_ON: c_int = 0;
    const STOP: c_int = 4;
    // SAFETY: the unwinder passes a valid context, and `returns` passes its own `Walk`.
    let (address, callee_frame, walk) =
        unsafe { (_Unwind_GetIP(context), _Unwind_GetCFA(context), &mut *walk.cast::<Walk>()) };
    if walk.count == 0 && callee_frame <= walk.top {
        return GO_ON;
    } else if walk.count == DEPTH || address == 0 || !(walk.wants)(address) {
        return STOP;
    }
    walk.frames[walk.count] = (address, callee_frame - size_of::<usize>());
    walk.count += 1;
    GO_ON
}

/// # Safety
/// `place` is the word below a live frame of this thread.
unsafe fn holds(place: usize, address: usize) -> bool {
    // SAFETY: as the caller promises.
    unsafe { std::ptr::with_exposed_provenance::<usize>(place).read_volatile() == address }
}

/// Innermost first, up to the first that the caller no longer `wants`.
#[inline(never)]
pub(super) fn returns(wants: &dyn Fn(usize) -> bool) -> Arc<[usize]> {
    let marker = 0u8;
    let top = std::hint::black_box(&raw const marker).addr();
    let is_current = |chain: &&Chain| {
        let mut frames = chain.places.iter().zip(&*chain.returns);
        // SAFETY: a place is read only once the frames below it have been found to be those that led to it before.
        chain.top == top && frames.all(|(&place, &address)| unsafe { holds(place, address) })
    };
    let known = |known: &RefCell<Known>| Some(known.try_borrow().ok()?.chains.iter().find(is_current)?.returns.clone());
    if let Ok(Some(returns)) = KNOWN.try_with(known) {
        return returns;
    }

    let mut walk = Walk { frames: [(0, 0); DEPTH], count: 0, top, wants };
    // SAFETY: `visit` takes its last argument for the `Walk` that is passed here, which outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut walk).cast()) };
    let frames = &walk.frames[..walk.count];
    let returns: Arc<[usize]> = frames.iter().map(|&(address, _)| address).collect();
    // Not so across a signal, say.
    // SAFETY: the unwinder has just found these frames.
    let is_plain =
        cfg!(target_arch = "x86_64") && frames.iter().all(|&(address, place)| unsafe { holds(place, address) });
    let remember = |known: &RefCell<Known>| {
        let Known { chains, oldest } = &mut *known.try_borrow_mut().ok()?;
        let chain = Chain { top, places: frames.iter().map(|&(_, place)| place).collect(), returns: returns.clone() };
        if chains.len() < REMEMBERED {
            chains.push(chain);
        } else {
            chains[std::mem::replace(oldest, (*oldest + 1) % REMEMBERED)] = chain;
        }
        Some(())
    };
    if is_plain && !frames.is_empty() {
        let _ = KNOWN.try_with(remember);
    }
    returns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[inline(never)]
    fn nested(depth: u32) -> Arc<[usize]> {
        std::hint::black_box(if depth == 0 { returns(&|_| true) } else { nested(depth - 1) })
    }

    #[test]
    fn a_chain_of_calls_is_told_from_its_neighbours_and_known_again() {
        let [first, other_line, deeper] = [nested(3), nested(3), nested(4)];
        assert!(first != other_line && first.len() == other_line.len() && deeper.len() == first.len() + 1);
        let mut again = Vec::new();
        for _ in 0..std::hint::black_box(2) {
            again.push(nested(2));
        }
        assert_eq!(again[0], again[1]);
        assert_eq!(Arc::ptr_eq(&again[0], &again[1]), cfg!(target_arch = "x86_64"));
    }
}
