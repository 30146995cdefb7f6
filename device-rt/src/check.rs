//! What instrumented code calls. `trail` and `launch` are handed down from the kernel, for the report.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use ptxsan_abi::check::{Access, Bounds, Operation, Origin, Space};
use ptxsan_abi::ring::Fault;
use ptxsan_abi::shadow::{Record, holds};

use crate::case::{Case, Facts, set};
use crate::shadow::Context;
use crate::uses;
use crate::verdict::offset_in_symbol;

/// The one check. Returns 1 if the access should run, and 0 if it was reported and should be skipped.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn __asan_check(
    address: u64,
    size: u64,
    access: Access,
    base: u64,
    origin: Origin,
    trail: u64,
    launch: u64,
) -> u32 {
    let Some(context) = Context::get() else { return 1 };
    let mut facts = MaybeUninit::<Facts>::uninit();
    let case = Case(NonNull::from(&mut facts).cast());
    set!(case, report.trail = trail);
    set!(case, report.launch = launch);
    if is_plainly_fine(context, address, size, access, base, origin, launch) {
        return 1;
    }
    set!(case, report.address = address);
    set!(case, report.size = size);
    set!(case, report.access = access.0);
    set!(case, base = base);
    set!(case, origin = origin);
    set!(case, report.fault = 0);
    set!(case, report.tally = 0);
    case.judge(context).is_none_or(|fault| case.report(fault, context)).into()
}

/// The quick way to say yes to most accesses.
#[inline(always)]
fn is_plainly_fine(
    context: Context,
    address: u64,
    size: u64,
    access: Access,
    base: u64,
    origin: Origin,
    launch: u64,
) -> bool {
    let is_fine = |record: Record| {
        is_open(context, &record, launch)
            && record.holds(address, size)
            && (origin != Origin::POINTER || record.holds(base, 0))
    };
    access.is_aligned(address)
        && match origin.as_symbol() {
            Some((_, extent)) => holds(extent, offset_in_symbol(address, base, access.space()) as u64, size),
            None => access.space() == Space::Generic && context.glance(address).is_some_and(is_fine),
        }
}

/// The bounds for the inline checks of addresses derived from `pointer`, which itself came from `base` and `origin`.
/// Those checks count on the pointer being a multiple of `alignment`.
#[unsafe(no_mangle)]
extern "C" fn __asan_bounds(pointer: u64, base: u64, origin: Origin, alignment: u64, launch: u64) -> Bounds {
    let of = |base: u64, size: u64| Bounds { start: base as i64, end: base.wrapping_add(size) as i64 };
    if pointer & alignment.wrapping_sub(1) != 0 {
        return Bounds::EMPTY;
    }
    if let Some((_, size)) = origin.as_symbol() {
        return of(base, size);
    }
    let root = if origin == Origin::POINTER { base } else { pointer };
    let open = |context: Context| context.glance(root).filter(|record| is_open(context, record, launch));
    Context::get().and_then(open).map_or(Bounds::EMPTY, |record| of(record.base, record.size))
}

/// Whether a good access to the allocation calls for nothing to be written down.
#[inline(always)]
fn is_open(context: Context, record: &Record, launch: u64) -> bool {
    match record.state {
        Record::FREED => false,
        Record::ORDERED => uses::is_noted(context, launch, record.id),
        _ => true,
    }
}

/// Reports a panic as abort mode would, and leaves the trap to the program. Of many threads, one returns.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn __asan_panic(access: Access, trail: u64, launch: u64) {
    let Some(context) = Context::get().filter(|_| launch & Fault::Panic.suppression() == 0) else { return };
    let mut facts = MaybeUninit::<Facts>::uninit();
    let case = Case::about_no_access(&mut facts, 0, Access(access.site().into()), trail, launch);
    case.report(Fault::Panic, context);
}

/// [`__asan_check`] of an address of unknown origin.
#[inline(always)]
pub fn permits(address: u64, size: u64, access: Access, trail: u64, launch: u64) -> bool {
    __asan_check(address, size, access, 0, Origin::UNKNOWN, trail, launch) != 0
}

/// A checked `memmove`, which copies nothing if either side is bad.
///
/// # Safety
/// The ranges must be valid wherever the checks cannot tell.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn __asan_move(
    to: *mut u8,
    from: *const u8,
    size: u64,
    access: Access,
    trail: u64,
    launch: u64,
) -> *mut u8 {
    let readable = permits(from as u64, size, access.doing(Operation::Read), trail, launch);
    if permits(to as u64, size, access.doing(Operation::Write), trail, launch) && readable {
        // SAFETY: checked above, or else the caller's promise.
        unsafe { to.copy_from(from, size as usize) };
    }
    to
}

/// A checked `memset`, which writes nothing if the range is bad.
///
/// # Safety
/// The range must be valid wherever the checks cannot tell.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn __asan_fill(
    to: *mut u8,
    byte: i32,
    size: u64,
    access: Access,
    trail: u64,
    launch: u64,
) -> *mut u8 {
    if permits(to as u64, size, access.doing(Operation::Write), trail, launch) {
        // SAFETY: checked above, or else the caller's promise.
        unsafe { to.write_bytes(byte as u8, size as usize) };
    }
    to
}
