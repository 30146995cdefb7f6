//! The device's side of the protocol that [`ptxsan_abi::ring`] lays down.

use core::ops::Range;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use ptxsan_abi::ring::{Fault, Report, RingHeader, SUPPRESSED_SLOTS, TALLIES, Tally};

use crate::machine;
use crate::shadow::Context;
use crate::verdict::{Attempt, Finding};

/// How many tallies a thread tries before it takes the table for full.
const MAX_PROBES: u32 = 256;

/// A fault on its way to the host.
pub struct Event {
    pub context: Context,
    pub attempt: Attempt,
    pub finding: Finding,
    pub trail: u64,
    /// The launch id, and the suppression bits above it.
    pub launch: u64,
}

fn mix(hash: u64, value: u64) -> u64 {
    let product = (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
}

impl Event {
    /// Reports the fault, and returns whether the access should run. In abort mode it does not return.
    #[inline(always)]
    pub fn report(&self) -> bool {
        let control = self.context.control();
        let suppressed = self.launch & self.finding.fault.suppression() != 0;
        let fatal = !suppressed && !self.attempt.access.recovers();
        // SAFETY: the host keeps the control block and all that it points to for as long as the module runs. The
        // counters are only used atomically, and the other fields never change.
        let (header, slots, dropped, aborting) = unsafe {
            let counter = AtomicU32::from_ptr;
            let header = (*control).ring as *mut RingHeader;
            (header, (*control).slots, counter(&raw mut (*control).dropped), counter(&raw mut (*control).aborting))
        };

        let (report, tally) = if fatal {
            if aborting.swap(1, Relaxed) != 0 {
                machine::exit();
            }
            // SAFETY: see above.
            (Some(unsafe { &raw mut (*header).fatal }), 0)
        } else {
            let tally = self.count(suppressed);
            if tally.is_some_and(|(_, earlier_hits)| earlier_hits != 0) {
                return suppressed;
            }
            let slot =
                tally.and_then(|_| self.claim(if suppressed { slots..slots + SUPPRESSED_SLOTS } else { 0..slots }));
            if slot.is_none() && !suppressed {
                dropped.fetch_add(1, Relaxed);
            }
            // SAFETY: the slots follow the header, and there is a claim for each.
            let report = slot.map(|slot| unsafe { header.add(1).cast::<Report>().add(slot as usize) });
            (report, tally.map_or(0, |(index, _)| index))
        };

        // SAFETY: this thread alone has the slot. Any thread may raise the flag, to the same value.
        unsafe {
            if let Some(report) = report {
                self.publish(report, tally);
            }
            machine::fence_system();
            (&raw mut (*header).raised).write_volatile(1);
        }
        if fatal {
            machine::fence_system();
            machine::trap();
        }
        suppressed
    }

    /// Adds a hit to the fault's tally, and returns the tally's index and its earlier hits; `None` if it has none.
    #[inline(always)]
    fn count(&self, suppressed: bool) -> Option<(u32, u64)> {
        let access = self.attempt.access;
        let kind = self.finding.fault as u64 | (access.operation() as u64) << 8 | u64::from(suppressed) << 16;
        let key = mix(mix(mix(0, self.context.module()), kind << 32 | u64::from(access.site())), self.trail) | 1 << 63;
        // SAFETY: the field never changes.
        let tallies = unsafe { (*self.context.control()).tallies } as *mut Tally;

        for probe in 0..MAX_PROBES {
            let index = (key as u32).wrapping_add(probe) % TALLIES;
            // SAFETY: the index is inside the table, whose fields are only used atomically while kernels run.
            let (owner, hits) = unsafe {
                let tally = tallies.add(index as usize);
                (AtomicU64::from_ptr(&raw mut (*tally).key), AtomicU64::from_ptr(&raw mut (*tally).hits))
            };
            if owner.compare_exchange(0, key, Relaxed, Relaxed).err().is_none_or(|owner| owner == key) {
                return Some((index, hits.fetch_add(1, Relaxed)));
            }
        }
        None
    }

    /// Takes a free slot of `slots`, trying the block's own first.
    #[inline(always)]
    fn claim(&self, slots: Range<u32>) -> Option<u32> {
        // SAFETY: the field never changes.
        let claims = unsafe { (*self.context.control()).claims } as *mut u32;
        let first = slots.start + machine::linear_block().checked_rem(slots.len() as u32)?;
        let mut slot = first;
        // SAFETY: there is a claim for every slot, and it is only used atomically while kernels run.
        while unsafe { AtomicU32::from_ptr(claims.add(slot as usize)) }.swap(1, Relaxed) != 0 {
            slot = if slot + 1 == slots.end { slots.start } else { slot + 1 };
            if slot == first {
                return None;
            }
        }
        Some(slot)
    }

    /// # Safety
    /// `report` must be a slot that this thread owns.
    #[inline(always)]
    unsafe fn publish(&self, report: *mut Report, tally: u32) {
        let Self { attempt, finding, .. } = self;
        // SAFETY: the caller's promise. The host reads nothing of the slot before `published` is set.
        unsafe {
            report.write(Report {
                published: 0,
                fault: finding.fault as u32,
                module: self.context.module(),
                access: attempt.access.0,
                trail: self.trail,
                launch: self.launch & ((1 << Fault::LAUNCH_ID_BITS) - 1),
                address: attempt.address,
                size: attempt.size,
                allocation: finding.allocation,
                landed_in: finding.landed_in,
                offset: finding.offset,
                object_size: finding.object_size,
                symbol: finding.symbol,
                space: finding.space as u32,
                tally,
                through_root: finding.through_root.into(),
                block: machine::block(),
                thread: machine::thread(),
            });
            machine::fence_system();
            (&raw mut (*report).published).write_volatile(1);
        }
    }
}
