//! The device's side of the log that [`ptxsan_abi::uses`] lays down.

use ptxsan_abi::ring::{Fault, Report};
use ptxsan_abi::uses::{ENTRIES, Log, NOTE_SHIFT, NOTES};

use crate::case::{Case, get};
use crate::context::{Context, setting};
use crate::{machine, memory};

/// How many notes a thread tries before it takes the table for full.
const MAX_PROBES: u32 = 64;
const ALLOCATION_MASK: u64 = (1 << NOTE_SHIFT) - 1;

/// The note of a launch's use of an allocation; `None` if the launch has no id.
#[inline(always)]
fn note_of(launch: u64, allocation: u64) -> Option<u64> {
    let launch = Fault::launch_id(launch) << NOTE_SHIFT;
    (launch != 0).then_some(launch | allocation & ALLOCATION_MASK)
}

/// Where the note may be. An allocation's notes start at one place, so each takes that of the launch before.
#[inline(always)]
fn place(context: Context, note: u64, probe: u32) -> *mut u64 {
    let index = (((note & ALLOCATION_MASK) as u32).wrapping_mul(0x9e37_79b9) >> 8).wrapping_add(probe);
    (setting!(context, notes) as *mut u64).wrapping_add((index % NOTES as u32) as usize)
}

#[inline(always)]
fn gives_way(found: u64, note: u64) -> bool {
    found < note & !ALLOCATION_MASK
}

/// Whether a use of the allocation needs no entry.
#[inline(always)]
pub fn is_noted(context: Context, launch: u64, allocation: u64) -> bool {
    let Some(note) = note_of(launch, allocation) else { return true };
    for probe in machine::rolled(MAX_PROBES) {
        // SAFETY: the place is inside the table.
        let found = unsafe { memory::load(place(context, note, probe)) };
        if found == note || gives_way(found, note) {
            return found == note;
        }
    }
    false
}

fn log(context: Context) -> *mut Log {
    setting!(context, log) as *mut Log
}

impl Case {
    /// Logs a good access to the report's allocation, if it is the launch's first.
    #[inline(never)]
    pub fn log_use(self, context: Context) {
        if self.take_note(context) {
            self.append(context);
        }
    }

    /// Whether this thread was the one to note the use.
    #[inline(never)]
    fn take_note(self, context: Context) -> bool {
        let Some(note) = note_of(get!(self, report.launch), get!(self, report.allocation)) else { return false };
        for probe in machine::rolled(MAX_PROBES) {
            let place = place(context, note, probe);
            // SAFETY: the place is inside the table.
            let mut found = unsafe { memory::load(place) };
            while gives_way(found, note) {
                // SAFETY: as above.
                let before = unsafe { memory::exchange(place, found, note) };
                if before == found {
                    return true;
                }
                found = before;
            }
            if found == note {
                return false;
            }
        }
        overrun(context);
        false
    }

    #[inline(never)]
    fn append(self, context: Context) {
        // SAFETY: the control block and the log outlive the module. An entry that the host has consumed belongs to the
        // thread that takes its next number.
        unsafe {
            let logged = &raw mut (*context.control()).logged;
            let mut number = memory::load(logged);
            while number < memory::load(&raw const (*log(context)).consumed) + ENTRIES {
                let before = memory::exchange(logged, number, number + 1);
                if before == number {
                    memory::fence_system();
                    let entries = (&raw mut (*log(context)).entries).cast::<Report>();
                    return self.publish(context, entries.add((number % ENTRIES) as usize));
                }
                number = before;
            }
        }
        overrun(context);
    }
}

fn overrun(context: Context) {
    // SAFETY: the log outlives the module. Any thread may raise the flag, to the same value.
    unsafe { memory::store(&raw mut (*log(context)).overrun, 1) };
}
