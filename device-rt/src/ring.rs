//! The device's side of the protocol that [`ptxsan_abi::ring`] lays down.

use core::ptr::NonNull;

use ptxsan_abi::mix;
use ptxsan_abi::ring::{Fault, HIT_COUNTERS, HitCounter, Report, RingHeader, SUPPRESSED_SLOTS};

use crate::case::{Case, get, set};
use crate::context::{Context, setting};
use crate::{machine, memory};

/// How many counters a thread tries before it takes the table for full.
const MAX_PROBES: u32 = 256;
const NO_COUNTER: u32 = u32::MAX;

fn header(context: Context) -> *mut RingHeader {
    setting!(context, ring) as *mut RingHeader
}

/// Tells the host that there is something to drain.
#[inline(always)]
fn raise(context: Context) {
    memory::fence_system();
    // SAFETY: the host keeps the ring. Any thread may raise the flag, to the same value.
    unsafe { memory::store(&raw mut (*header(context)).raised, 1) };
}

/// Takes a free slot of the `count` from `start`, trying the block's own first.
#[inline(never)]
fn claim(context: Context, start: u32, count: u32) -> Option<NonNull<Report>> {
    let mut slot = machine::linear_block().checked_rem(count)?;
    for _ in machine::rolled(count) {
        let claims = setting!(context, claims) as *mut u32;
        // SAFETY: there is a claim for every slot. The slots follow the header.
        unsafe {
            if memory::swap32(claims.add((start + slot) as usize), 1) == 0 {
                return NonNull::new(header(context).add(1).cast::<Report>().add((start + slot) as usize));
            }
        }
        slot = if slot + 1 == count { 0 } else { slot + 1 };
    }
    None
}

/// Ends every thread but the first that is to abort.
#[inline(always)]
pub fn exit_unless_first(context: Context) {
    // SAFETY: the host keeps the control block for as long as the module runs.
    if unsafe { memory::swap32(&raw mut (*context.control()).aborting, 1) } != 0 {
        machine::exit();
    }
}

impl Case {
    /// Reports the fault, and returns whether the access should run. In abort mode only a panic returns.
    #[inline(always)]
    pub fn report(self, fault: Fault, context: Context) -> bool {
        set!(self, report.fault = fault as u32);
        self.submit(context)
    }

    /// [`Case::report`], of the code that the report already has.
    #[inline(never)]
    pub fn submit(self, context: Context) -> bool {
        if !self.is_suppressed() && !self.access().recovers() {
            self.abort(context);
        } else if self.count(context) {
            self.deliver(context);
        }
        self.is_suppressed()
    }

    fn is_suppressed(self) -> bool {
        get!(self, report.launch) >> (Fault::LAUNCH_ID_BITS + get!(self, report.fault)) & 1 != 0
    }

    /// Publishes the report and traps. Every thread but the first only exits.
    #[inline(never)]
    fn abort(self, context: Context) {
        exit_unless_first(context);
        // SAFETY: no other thread gets past that.
        unsafe { self.publish_fatal(context) }
    }

    /// # Safety
    /// The thread must have come back from [`exit_unless_first`].
    #[inline(always)]
    pub unsafe fn publish_fatal(self, context: Context) {
        // SAFETY: the host keeps the ring. One thread gets here, so it owns the slot.
        unsafe { self.publish(context, &raw mut (*header(context)).fatal) };
        raise(context);
        memory::fence_system();
        if get!(self, report.fault) != Fault::Panic as u32 {
            machine::trap();
        }
    }

    /// Publishes the report in a slot, or counts it as dropped.
    #[inline(never)]
    fn deliver(self, context: Context) {
        let slots = setting!(context, slots);
        let (start, count) = if self.is_suppressed() { (slots, SUPPRESSED_SLOTS) } else { (0, slots) };
        let count = if get!(self, report.counter) == NO_COUNTER { 0 } else { count };
        // SAFETY: this thread alone has the slot, and the host keeps the control block.
        unsafe {
            match claim(context, start, count) {
                Some(slot) => self.publish(context, slot.as_ptr()),
                None => drop(memory::add32(&raw mut (*context.control()).dropped, (!self.is_suppressed()).into())),
            }
        }
        raise(context);
    }

    /// Adds a hit to the fault's counter, and says whether it is the first, or the table has no room for it.
    #[inline(never)]
    fn count(self, context: Context) -> bool {
        let access = self.access();
        let kind = get!(self, report.fault) | (access.operation() as u32) << 8 | u32::from(self.is_suppressed()) << 16;
        let key = mix(mix(0, context.module()), u64::from(kind) << 32 | u64::from(access.site()));
        let key = mix(key, get!(self, report.call_path)) | 1 << 63;
        for probe in machine::rolled(MAX_PROBES) {
            let index = (key as u32).wrapping_add(probe) % HIT_COUNTERS;
            let counters = setting!(context, counters) as *mut HitCounter;
            // SAFETY: the index is inside the table.
            let (owner, hits) = unsafe {
                let counter = counters.add(index as usize);
                (memory::exchange(&raw mut (*counter).key, 0, key), &raw mut (*counter).hits)
            };
            if owner == 0 || owner == key {
                set!(self, report.counter = index);
                // SAFETY: as above.
                return unsafe { memory::add(hits, 1) } == 0;
            }
        }
        set!(self, report.counter = NO_COUNTER);
        true
    }

    /// # Safety
    /// `slot` must be one that this thread owns.
    #[inline(never)]
    pub unsafe fn publish(self, context: Context, slot: *mut Report) {
        set!(self, slot = slot);
        self.sign(context.module());
        let (slot, launch) = (get!(self, slot), get!(self, report.launch));
        set!(self, report.launch = Fault::launch_id(launch));
        // SAFETY: the report is now written whole. The host reads nothing of the slot before `published`, its first
        // word, is set.
        unsafe {
            for word in machine::rolled((size_of::<Report>() / 4 - 1) as u32) {
                memory::store_owned(slot.cast::<u32>().add(word as usize + 1), self.report_word(word + 1));
            }
            memory::fence_system();
            memory::store(&raw mut (*slot).published, 1);
        }
        set!(self, report.launch = launch);
    }
}
