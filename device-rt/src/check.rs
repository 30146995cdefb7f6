//! What instrumented code calls. `call_path` and `launch` are handed down from the kernel, for the report.

use core::mem::MaybeUninit;

use ptxsan_abi::check::{Access, Bounds, Operation, Origin, Space};
use ptxsan_abi::ring::Fault;
use ptxsan_abi::shadow::{Record, holds};

use crate::case::{Case, Facts, get, set};
use crate::context::Context;
use crate::shadow::{Allocation, CachedRecord};
use crate::verdict::{offset_in_symbol, writes_constant};
use crate::{blocks, machine, ring, uses};

/// The one check. Returns 1 if the access should run, and 0 if it was reported and should be skipped.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn __asan_check(
    address: u64,
    size: u64,
    access: Access,
    base: u64,
    origin: Origin,
    call_path: u64,
    launch: u64,
) -> u32 {
    let mut facts = MaybeUninit::<Facts>::uninit();
    let case = Case::new(&mut facts);
    set!(case, report.call_path = call_path);
    set!(case, report.access = access.0);
    set!(case, base = base);
    set!(case, origin = origin);
    if is_plainly_fine(case, address, size, access, origin) {
        return 1;
    }
    set!(case, report.launch = launch);
    set!(case, report.address = address);
    set!(case, report.size = size);
    examine(case)
}

#[inline(never)]
fn examine(case: Case) -> u32 {
    let Some(context) = Context::get() else { return 1 };
    if get!(case, origin) == Origin::WORD {
        set!(case, origin = Origin::UNKNOWN);
        if case.size() <= 8 && get!(case, base) < case.size() && case.access().operation() != Operation::Write {
            set!(case, report.address = case.address() + get!(case, base));
            set!(case, report.access = case.access().skewed(get!(case, base)).0);
            set!(case, report.size = 1);
        }
    }
    match (case.judge(context), get!(case, report.fault)) {
        (Some(fault), _) => set!(case, report.fault = fault as u32),
        (None, 0) => return 1,
        (None, ambiguity) => {
            set!(case, report.launch = get!(case, report.launch) | 1 << (Fault::LAUNCH_ID_BITS + ambiguity));
        }
    }
    case.submit(context).into()
}

/// Reports an access that has failed a conclusive compare, and never returns. It needs far less of the runtime than the
/// exact check does.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn __asan_abort(
    address: u64,
    size: u64,
    access: Access,
    base: u64,
    origin: Origin,
    call_path: u64,
    launch: u64,
) {
    let Some(context) = Context::get() else { machine::trap() };
    ring::exit_unless_first(context);
    let mut facts = MaybeUninit::<Facts>::uninit();
    let case = Case::about_no_access(&mut facts, address, access, call_path, launch);
    set!(case, report.size = size);
    set!(case, report.space = access.space() as u32);
    set!(case, base = base);
    let fault = match origin.as_symbol() {
        Some((index, size)) => case.judge_symbol(index, size),
        None => case.judge_from_start(context),
    };
    if let Some(fault) = fault {
        set!(case, report.fault = fault as u32);
        // SAFETY: this thread was the first.
        unsafe { case.publish_fatal(context) };
    }
    machine::trap()
}

/// The quick way to say yes to most accesses.
#[inline(always)]
fn is_plainly_fine(case: Case, address: u64, size: u64, access: Access, origin: Origin) -> bool {
    let access = Access(u64::from(machine::high_half(access.0)) << 32);
    if !access.is_aligned(address) {
        return false;
    }
    if !origin.needs_lookup() {
        let offset = offset_in_symbol(address, get!(case, base), access.space()) as u64;
        return origin.as_symbol().is_some_and(|(_, extent)| holds(extent, offset, size))
            && !writes_constant(access, address);
    }
    let is_fine = |found: CachedRecord| {
        let (start, extent) = (found.base(), found.size());
        holds(extent, address.wrapping_sub(start), size)
            && (origin == Origin::UNKNOWN || get!(case, base).wrapping_sub(start) < extent)
    };
    access.space() == Space::Generic
        && Context::get()
            .and_then(|context| context.lookup_cached(address))
            .is_some_and(|found| found.is_plain() && is_fine(found))
}

/// The bounds for the inline checks of addresses derived from `pointer`, which itself came from `base` and `origin`.
/// Those checks count on the pointer being a multiple of `alignment`.
#[unsafe(no_mangle)]
extern "C" fn __asan_bounds(pointer: u64, base: u64, origin: Origin, alignment: u64, launch: u64) -> Bounds {
    if pointer as u32 & (alignment as u32).wrapping_sub(1) != 0 {
        return Bounds::EMPTY;
    }
    if !origin.needs_lookup() {
        let is_read_only = launch & Fault::WRITTEN != 0 && machine::is_constant(base);
        return origin.as_symbol().filter(|_| !is_read_only).map_or(Bounds::EMPTY, |(_, size)| of(base, size));
    }
    let root = if origin.is_pointer() { base } else { pointer };
    let Some(context) = Context::get() else { return Bounds::EMPTY };
    match context.lookup_cached(root) {
        Some(found) if found.is_plain() => of(found.base(), found.size()),
        Some(found) => ordered_bounds(found.0, launch),
        None if launch & Fault::MAY_BE_FREED == 0 => block_bounds(root),
        None => Bounds::EMPTY,
    }
}

#[inline(always)]
fn of(base: u64, size: u64) -> Bounds {
    Bounds { start: base as i64, end: base.wrapping_add(size) as i64 }
}

/// An ordered allocation has bounds once its use by this launch is in the log.
#[inline(never)]
extern "C" fn ordered_bounds(record: Allocation, launch: u64) -> Bounds {
    noted(record, launch).map_or(Bounds::EMPTY, |record| of(record.base(), record.size()))
}

#[inline(never)]
fn noted(record: Allocation, launch: u64) -> Option<Allocation> {
    (record.state() == Record::ORDERED && record.denied() == 0 && uses::is_noted(Context::get()?, launch, record.id()))
        .then_some(record)
}

#[inline(never)]
extern "C" fn block_bounds(address: u64) -> Bounds {
    live_block(address).map_or(Bounds::EMPTY, |block| of(block.base(), block.size()))
}

#[inline(never)]
fn live_block(address: u64) -> Option<Allocation> {
    blocks::find(Context::get()?, address).filter(|block| block.state() == Record::LIVE)
}

/// Reports a panic as abort mode would, and leaves the trap to the program. Of many threads, one returns.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn __asan_panic(access: Access, call_path: u64, launch: u64) {
    let Some(context) = Context::get().filter(|_| launch & Fault::Panic.suppression() == 0) else { return };
    let mut facts = MaybeUninit::<Facts>::uninit();
    let case = Case::about_no_access(&mut facts, 0, Access(access.site().into()), call_path, launch);
    case.report(Fault::Panic, context);
}

/// [`__asan_check`] of an address of unknown origin.
#[inline(always)]
pub fn permits(address: u64, size: u64, access: Access, call_path: u64, launch: u64) -> bool {
    __asan_check(address, size, access, 0, Origin::UNKNOWN, call_path, launch) != 0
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
    call_path: u64,
    launch: u64,
) -> *mut u8 {
    let readable = permits(from as u64, size, access.doing(Operation::Read), call_path, launch);
    if permits(to as u64, size, access.doing(Operation::Write), call_path, launch) && readable {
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
    call_path: u64,
    launch: u64,
) -> *mut u8 {
    if permits(to as u64, size, access.doing(Operation::Write), call_path, launch) {
        // SAFETY: checked above, or else the caller's promise.
        unsafe { to.write_bytes(byte as u8, size as usize) };
    }
    to
}
