//! The device's side of the protocol that [`ptxsan_abi::ring`] lays down.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use ptxsan_abi::ring::{Fault, Report, RingHeader, SUPPRESSED_SLOTS, TALLIES, Tally};

use crate::case::{Case, get, set};
use crate::machine;
use crate::shadow::Context;

/// How many tallies a thread tries before it takes the table for full.
const MAX_PROBES: u32 = 256;

/// Reads a field of the control block that never changes.
macro_rules! setting {
    ($context:expr, $field:ident) => {
        // SAFETY: the host keeps the control block for as long as the module runs.
        unsafe { (&raw const (*$context.control()).$field).read_volatile() }
    };
}

pub(crate) use setting;

/// One of the control block's counters.
macro_rules! counter {
    ($context:expr, $field:ident) => {
        // SAFETY: the host keeps the control block for as long as the module runs, and kernels use its counters only
        // atomically.
        unsafe { AtomicU32::from_ptr(&raw mut (*$context.control()).$field) }
    };
}

fn mix(hash: u64, value: u64) -> u64 {
    let product = (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
}

fn header(context: Context) -> *mut RingHeader {
    setting!(context, ring) as *mut RingHeader
}

/// Takes a free slot of the `count` from `start`, trying the block's own first.
fn claim(context: Context, start: u32, count: u32) -> Option<*mut Report> {
    let mut slot = machine::linear_block().checked_rem(count)?;
    for _ in machine::rolled(count) {
        let claims = setting!(context, claims) as *mut u32;
        // SAFETY: there is a claim for every slot, and kernels use it only atomically. The slots follow the header.
        unsafe {
            if AtomicU32::from_ptr(claims.add((start + slot) as usize)).swap(1, Relaxed) == 0 {
                return Some(header(context).add(1).cast::<Report>().add((start + slot) as usize));
            }
        }
        slot = if slot + 1 == count { 0 } else { slot + 1 };
    }
    None
}

impl Case {
    /// Reports the fault, and returns whether the access should run. In abort mode only a panic returns.
    #[inline(always)]
    pub fn report(self, fault: Fault, context: Context) -> bool {
        let suppressed = get!(self, report.launch) & fault.suppression() != 0;
        let fatal = !suppressed && !self.access().recovers();
        set!(self, report.fault = fault as u32);

        let slot = if fatal {
            if counter!(context, aborting).swap(1, Relaxed) != 0 {
                machine::exit();
            }
            // SAFETY: the host keeps the ring for as long as the module runs.
            Some(unsafe { &raw mut (*header(context)).fatal })
        } else {
            match self.count(context, suppressed) {
                Some(0) => {
                    let slots = setting!(context, slots);
                    let (start, count) = if suppressed { (slots, SUPPRESSED_SLOTS) } else { (0, slots) };
                    claim(context, start, count)
                }
                Some(_) => return suppressed,
                None => None,
            }
        };
        match slot {
            // SAFETY: this thread alone has the slot.
            Some(slot) => unsafe { self.publish(context, slot) },
            None => drop(counter!(context, dropped).fetch_add((!suppressed).into(), Relaxed)),
        }
        machine::fence_system();
        // SAFETY: the host keeps the ring. Any thread may raise the flag, to the same value.
        unsafe { (&raw mut (*header(context)).raised).write_volatile(1) };
        if fatal {
            machine::fence_system();
            if fault != Fault::Panic {
                machine::trap();
            }
        }
        suppressed
    }

    /// Adds a hit to the fault's tally, and returns its earlier hits; `None` if the table has no room for it.
    fn count(self, context: Context, suppressed: bool) -> Option<u64> {
        let access = self.access();
        let kind = get!(self, report.fault) | (access.operation() as u32) << 8 | u32::from(suppressed) << 16;
        let key = mix(mix(0, context.module()), u64::from(kind) << 32 | u64::from(access.site()));
        let key = mix(key, get!(self, report.trail)) | 1 << 63;
        for probe in machine::rolled(MAX_PROBES) {
            let index = (key as u32).wrapping_add(probe) % TALLIES;
            let tallies = setting!(context, tallies) as *mut Tally;
            // SAFETY: the index is inside the table, whose fields kernels use only atomically.
            let (owner, hits) = unsafe {
                let tally = tallies.add(index as usize);
                (AtomicU64::from_ptr(&raw mut (*tally).key), AtomicU64::from_ptr(&raw mut (*tally).hits))
            };
            if owner.compare_exchange(0, key, Relaxed, Relaxed).err().is_none_or(|owner| owner == key) {
                set!(self, report.tally = index);
                return Some(hits.fetch_add(1, Relaxed));
            }
        }
        None
    }

    /// # Safety
    /// `slot` must be one that this thread owns.
    #[inline(always)]
    pub unsafe fn publish(self, context: Context, slot: *mut Report) {
        set!(self, report.module = context.module());
        set!(self, report.published = 0);
        set!(self, report.launch = Fault::launch_id(get!(self, report.launch)));
        set!(self, report.block = machine::block());
        set!(self, report.thread = machine::thread());
        // SAFETY: the case starts with its report, which is now written whole, and has no padding. The host reads
        // nothing of the slot before `published` is set.
        unsafe {
            for word in machine::rolled((size_of::<Report>() / 8) as u32) {
                slot.cast::<u64>()
                    .add(word as usize)
                    .write_volatile(self.0.cast::<u64>().add(word as usize).read_volatile());
            }
            machine::fence_system();
            (&raw mut (*slot).published).write_volatile(1);
        }
    }
}
