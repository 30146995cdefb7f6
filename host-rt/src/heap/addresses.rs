//! The addresses of large allocations stay out of use after the driver has got their memory back.
//!
//! A few large frees flush the quarantine, and one that is larger than it never stays. So such an allocation is freed,
//! and its range at once reserved, which takes no memory. It is then in the table as freed, with [`Owner::Driver`].

use std::ffi::c_void;
use std::ops::Range;

use ptxsan_driver::{CUresult, Driver};

use super::{Allocation, Extent, Heap, Memory, Owner, PAGE};
use crate::report::counted;

/// An allocation is large if so many of its size fill the quarantine, and it has at least [`LEAST`] bytes.
const LARGE_PER_QUARANTINE: u64 = 8;
const LEAST: u64 = 1 << 20;
const MOST_RESERVATIONS: usize = 1024;
/// The reservations together span at most so many times the device's memory.
const ADDRESSES_PER_BYTE: u64 = 2;
/// NVIDIA's driver places large allocations at multiples of this.
const GRANULE: u64 = 2 << 20;

/// Addresses that no allocation can get.
pub(super) struct Reservation {
    /// The freed allocation that stands for them in the table.
    id: u64,
    range: Range<u64>,
    /// Whether the driver holds them for us, and not the system.
    is_from_driver: bool,
}

impl Reservation {
    /// A freed range is either unmapped, or in address space that the driver keeps for itself.
    fn new(driver: &Driver, range: Range<u64>) -> Option<Self> {
        let length = (range.end - range.start) as usize;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: without `MAP_FIXED`, the mapping replaces nothing.
        let mapped = unsafe { libc::mmap(range.start as *mut c_void, length, libc::PROT_NONE, flags, -1, 0) };
        let by_system = (mapped != libc::MAP_FAILED).then_some((mapped as u64, false));
        let by_driver = || {
            let mut start = 0;
            // SAFETY: `start` is valid for a write.
            let status = unsafe { driver.cuMemAddressReserve(&mut start, length, 0, range.start, 0) };
            (status == CUresult::SUCCESS).then_some((start, true))
        };
        // To both, the address is only a hint.
        let if_in_place = |(start, is_from_driver)| {
            let made = Self { id: 0, range: start..start + length as u64, is_from_driver };
            if start == range.start {
                return Some(made);
            }
            made.release(driver);
            None
        };
        by_system.and_then(if_in_place).or_else(|| by_driver().and_then(if_in_place))
    }

    fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    fn release(self, driver: &Driver) {
        if self.is_from_driver {
            // SAFETY: the driver checks the range.
            let _ = unsafe { driver.cuMemAddressFree(self.range.start, self.size() as usize) };
        } else {
            // SAFETY: the mapping is ours, and there is no reference into it.
            unsafe { libc::munmap(self.range.start as *mut c_void, self.size() as usize) };
        }
    }
}

/// The ranges that would cover the allocation's bytes: whole granules, or else the whole pages that it had.
fn candidates(extent: &Extent) -> impl Iterator<Item = Range<u64>> {
    let (outer, bytes) = (extent.outer(), extent.bytes());
    let granules = outer.start.is_multiple_of(GRANULE).then(|| outer.start..outer.end.next_multiple_of(GRANULE));
    let pages = outer.start.next_multiple_of(PAGE)..outer.end / PAGE * PAGE;
    granules.into_iter().chain([pages]).filter(move |range| range.start <= bytes.start && bytes.end <= range.end)
}

impl Heap {
    /// Reserves the addresses of `old`, which the driver has just got back. If that fails and it `is_early`, having
    /// had no time in quarantine, the summary says so.
    pub(super) fn keep_addresses(&self, old: &Allocation, is_early: bool) {
        let (Extent { owner, outer_size, .. }, quarantine) = (old.extent, self.settings.quarantine);
        if owner != Owner::Heap || quarantine == 0 || outer_size < LEAST.max(quarantine / LARGE_PER_QUARANTINE) {
            return;
        }
        if self.reserve(old).is_none() && is_early {
            let why = format!(
                "a freed allocation of {} did not fit the quarantine, and the driver did not let its addresses be \
                 reserved, so a use of it is missed once they are allocated again",
                counted(old.extent.size, "byte")
            );
            self.reporter.unchecked_call("cuMemFree", &why);
        }
    }

    fn reserve(&self, old: &Allocation) -> Option<()> {
        let entered = old.context.enter().ok()?;
        let reservation = candidates(&old.extent).find_map(|range| Reservation::new(&self.driver, range))?;
        let (outer_base, end) = (reservation.range.start, reservation.range.end);
        let extent = Extent { outer_base, outer_size: end - outer_base, owner: Owner::Driver, ..old.extent };
        let (name, freed) = (old.name.clone(), old.freed.clone());
        let mut table = self.table.lock();
        let Ok(id) =
            table.insert(Allocation { name, freed, ..Allocation::new(&old.context, extent, old.allocated.clone()) })
        else {
            reservation.release(&self.driver);
            return None;
        };
        table.reservations.push_back(Reservation { id, ..reservation });
        if extent.memory != Memory::Device {
            self.guards.add(&extent);
        }
        drop(table);

        let mut memory = 0;
        // SAFETY: `memory` is valid for a write.
        let _ = unsafe { self.driver.cuDeviceTotalMem(&mut memory, entered.ordinal()) };
        let (mut count, mut bytes) = (0, 0);
        self.release_addresses(|reservation, _| {
            (count, bytes) = (count + 1, bytes + reservation.size());
            count > MOST_RESERVATIONS || (count > 1 && bytes > ADDRESSES_PER_BYTE * memory as u64)
        });
        Some(())
    }

    /// Gives back the reservations that `is_due` picks, and says whether there were any. It is asked about the newest
    /// first, and told whether the allocation is still in the table.
    pub(super) fn release_addresses(&self, mut is_due: impl FnMut(&Reservation, bool) -> bool) -> bool {
        let mut table = self.table.lock();
        let all = std::mem::take(&mut table.reservations);
        let count = all.len();
        for reservation in all.into_iter().rev() {
            if is_due(&reservation, table.held(reservation.id).is_some()) {
                self.guards.forget(reservation.range.clone());
                table.remove(reservation.id);
                reservation.release(&self.driver);
            } else {
                table.reservations.push_front(reservation);
            }
        }
        table.reservations.len() < count
    }
}
