//! What stands in for the exact check where it must be [deferred](ptxsan_abi::check::deferred).
//!
//! The instrumenter copies one of these functions to each site, so they are short. Whatever they call bad, the exact
//! check reports; whatever they call fine, it would let pass.

use core::mem::offset_of;

use ptxsan_abi::check::deferred::{Deferred, Severity};
use ptxsan_abi::check::{Access, Origin, Space};
use ptxsan_abi::shadow::{Record, holds};

use crate::blocks;
use crate::check::__asan_check;
use crate::context::{Context, setting};
use crate::machine::{self, Local};
use crate::verdict::{GRID_WORKSPACE_SIZE, SHARED_OFFSET_MASK, is_near_null, offset_in_symbol, writes_constant};

/// A module that is not attached runs unchecked.
#[inline(always)]
fn bad_unless(is_fine: bool) -> Severity {
    if is_fine || Context::get().is_none() { Severity::Fine } else { Severity::Bad }
}

/// For an origin that is a symbol.
#[unsafe(no_mangle)]
extern "C" fn __asan_screen_symbol(address: u64, size: u64, access: Access, base: u64, origin: Origin) -> Severity {
    let offset = offset_in_symbol(address, base, access.space()) as u64;
    let is_inside = holds(origin.0 >> Origin::SIZE_SHIFT, offset, size) & access.is_aligned(address);
    bad_unless(size == 0 || is_inside && !writes_constant(access, address))
}

/// For an address in the shared state space, of unknown origin.
#[unsafe(no_mangle)]
extern "C" fn __asan_screen_shared(address: u64, size: u64, access: Access) -> Severity {
    let (address, end) = (address as u32, machine::shared_end());
    let is_own = !access.is_mapped_to_own_cta() | ((address ^ end) <= SHARED_OFFSET_MASK);
    let is_inside = is_own & holds((end & SHARED_OFFSET_MASK).into(), (address & SHARED_OFFSET_MASK).into(), size);
    if !is_inside && access.may_use_reserved_shared() {
        return Severity::Doubtful;
    }
    bad_unless(size == 0 || is_inside & access.is_aligned(address.into()))
}

/// For an address in global memory, whose origin is no symbol.
#[unsafe(no_mangle)]
extern "C" fn __asan_screen_global(address: u64, size: u64, access: Access, base: u64, origin: Origin) -> Severity {
    let Some(context) = Context::get() else { return Severity::Fine };
    if !origin.needs_lookup() {
        return if origin == Origin::UNDESCRIBED { Severity::Doubtful } else { bad_unless(origin == Origin::DRIVER) };
    }
    if size == 0 || !access.is_aligned(address) {
        return bad_unless(size == 0);
    }
    let Some(found) = context.lookup_in_shadow(address) else {
        let may_be_unlisted = blocks::is_within_reach(context, address)
            | (setting!(context, pageable) != 0)
            | (address.wrapping_sub(machine::grid_workspace()) < GRID_WORKSPACE_SIZE)
            | machine::is_constant(address);
        return if may_be_unlisted & !is_near_null(address) { Severity::Doubtful } else { Severity::Bad };
    };
    let (start, extent, state) = (found.base(), found.size(), found.state());
    if state == Record::FREED || !holds(extent, address.wrapping_sub(start), size) {
        let may_span_pieces = state == Record::PIECE && address.wrapping_sub(start) < extent;
        if may_span_pieces { Severity::Doubtful } else { Severity::Bad }
    } else if found.denied() >> access.operation() as u32 & 1 != 0 {
        Severity::Bad
    } else if origin.is_pointer() && base.wrapping_sub(start) >= extent {
        Severity::Doubtful
    } else if state == Record::ORDERED {
        Severity::Logged
    } else {
        Severity::Fine
    }
}

/// For any access.
#[unsafe(no_mangle)]
extern "C" fn __asan_screen(address: u64, size: u64, access: Access, base: u64, origin: Origin) -> Severity {
    let is_generic = access.space() == Space::Generic;
    if origin.as_symbol().is_some() {
        __asan_screen_symbol(address, size, access, base, origin)
    } else if !origin.needs_lookup() || is_generic && machine::is_global(address) && !machine::is_constant(address) {
        __asan_screen_global(address, size, access, base, origin)
    } else if is_generic && machine::is_shared(address) && !access.is_global() {
        __asan_screen_shared(machine::to_shared(address).into(), size, access)
    } else {
        Severity::Doubtful
    }
}

/// Gives the exact check to what waits in the `count` slots at the local address `slots`.
///
/// # Safety
/// Each slot's state must have been written, and the rest of it unless that is 0.
#[unsafe(no_mangle)]
unsafe extern "C" fn __asan_check_deferred(slots: u32, count: u32) {
    for index in machine::rolled(count) {
        let slot = Local::at(slots).plus(index * size_of::<Deferred>() as u32);
        macro_rules! field {
            ($name:ident) => {
                // SAFETY: the caller's promise.
                unsafe { slot.read::<_, { offset_of!(Deferred, $name) }>() }
            };
        }
        loop {
            let state: u64 = field!(state);
            if state as u32 == 0 {
                break;
            }
            // One check tells all of an access that ran. A bad one is counted as often as it was skipped.
            let left = if state >> 32 == Severity::Bad as u64 { state - 1 } else { 0 };
            // SAFETY: as above.
            unsafe { slot.write::<u64, { offset_of!(Deferred, state) }>(left) };
            __asan_check(
                field!(address),
                field!(size),
                field!(access),
                field!(base),
                field!(origin),
                0,
                field!(launch),
            );
        }
    }
}
