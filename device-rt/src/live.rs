//! From a pointer to the local, shared or constant object that it stands for.

use ptxsan_abi::check::Origin;
use ptxsan_abi::check::live::{Chain, Entry, Link};
use ptxsan_abi::shadow::holds;

use crate::machine;

/// With no root to go by, an address this near to an object is taken to be meant for it.
const PADDING: u64 = 16;

/// How well an object accounts for an access; the best wins.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Claim {
    None,
    IsBeside,
    HoldsEndOfRoot,
    HoldsRoot,
    HoldsFirstByte,
    HoldsAccess,
}

/// Gives the `base` and `origin` with which to check `size` bytes at a generic address: an object's, or else the same.
/// A `base` of 0 says that the root is not known.
///
/// # Safety
/// Each link of `chain` must be followed by its entries.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn __asan_resolve(address: u64, size: u32, base: u64, origin: Origin, mut chain: Chain) -> Entry {
    let is_listable = |address| !machine::is_global(address) || machine::is_constant(address);
    if !origin.needs_lookup() || !is_listable(address) && (base == 0 || !is_listable(base)) {
        return Entry { base, origin };
    }
    let (mut best, mut claim, mut starting) = (core::ptr::null(), Claim::None, core::ptr::null());
    let (mut is_also_an_end, mut is_partial) = (false, false);
    while !chain.is_end() {
        let link = chain.0 as *const Link;
        // SAFETY: the caller's promise, here and wherever an entry is read.
        unsafe {
            for index in machine::rolled((*link).count) {
                let entry = link.add(1).cast::<Entry>().add(index as usize);
                let (start, extent) = ((*entry).base, (*entry).origin.0 >> Origin::SIZE_SHIFT);
                let (offset, root) = (address.wrapping_sub(start), base.wrapping_sub(start));
                let own = match () {
                    () if holds(extent, offset, size.into()) => Claim::HoldsAccess,
                    () if offset < extent => Claim::HoldsFirstByte,
                    () if root < extent => Claim::HoldsRoot,
                    () if root == extent => Claim::HoldsEndOfRoot,
                    () if base == 0 && offset.wrapping_add(PADDING) < extent + 2 * PADDING => Claim::IsBeside,
                    () => Claim::None,
                };
                if own > claim {
                    (best, claim) = (entry, own);
                }
                is_also_an_end |= root == extent;
                if root == 0 && extent != 0 {
                    starting = entry;
                }
            }
            is_partial |= (*link).is_partial != 0;
            chain = (*link).next;
        }
    }

    let is_certain = chain == Chain::TIDY && !starting.is_null() && (address >= base || !is_also_an_end);
    // Other spaces have objects that are not listed, but all that is local and live is.
    let is_astray = machine::is_local(address) && chain != Chain::OPEN && !is_partial;
    match claim {
        // SAFETY: as above.
        _ if is_certain => unsafe { *starting },
        Claim::None if is_astray => Entry { base, origin: Origin::RETURNED },
        Claim::None => Entry { base, origin },
        // SAFETY: as above.
        _ if is_astray || claim >= Claim::HoldsFirstByte => unsafe { *best },
        _ => Entry { base, origin },
    }
}
