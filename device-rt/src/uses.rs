//! The device's side of the log that [`ptxsan_abi::uses`] lays down.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ptxsan_abi::ring::{Fault, Report};
use ptxsan_abi::uses::{ENTRIES, Log, NOTE_SHIFT, NOTES};

use crate::case::{Case, get};
use crate::machine;
use crate::ring::setting;
use crate::shadow::Context;

/// How many notes a thread tries before it takes the table for full.
const MAX_PROBES: u32 = 64;

fn note_of(launch: u64, allocation: u64) -> u64 {
    launch << NOTE_SHIFT | allocation & ((1 << NOTE_SHIFT) - 1)
}

fn place(context: Context, note: u64, probe: u32) -> &'static AtomicU64 {
    let index = ((note as u32 & ((1 << NOTE_SHIFT) - 1)).wrapping_mul(0x9e37_79b9) >> 8).wrapping_add(probe);
    let notes = setting!(context, notes) as *mut u64;
    // SAFETY: the index is inside the table, which outlives the module, and which kernels use only atomically.
    unsafe { AtomicU64::from_ptr(notes.add((index % NOTES as u32) as usize)) }
}

/// Whether a use of the allocation needs no entry. It may say no where it could say yes.
#[inline(always)]
pub fn is_noted(context: Context, launch: u64, allocation: u64) -> bool {
    let note = note_of(Fault::launch_id(launch), allocation);
    let found = || machine::rolled(MAX_PROBES).map(|probe| place(context, note, probe).load(Relaxed));
    note >> NOTE_SHIFT == 0
        || found().take_while(|&found| found >> NOTE_SHIFT >= note >> NOTE_SHIFT).any(|found| found == note)
}

impl Case {
    /// Logs a good access to the report's allocation, if it is the launch's first.
    #[inline(always)]
    pub fn log_use(self, context: Context) {
        let note = note_of(Fault::launch_id(get!(self, report.launch)), get!(self, report.allocation));
        if note >> NOTE_SHIFT == 0 {
            return;
        }
        for probe in machine::rolled(MAX_PROBES) {
            let place = place(context, note, probe);
            let mut found = place.load(Relaxed);
            while found >> NOTE_SHIFT < note >> NOTE_SHIFT {
                match place.compare_exchange(found, note, Relaxed, Relaxed) {
                    Ok(_) => return self.append(context),
                    Err(now) => found = now,
                }
            }
            if found == note {
                return;
            }
        }
        overrun(context);
    }

    #[inline(always)]
    fn append(self, context: Context) {
        let log = || setting!(context, log) as *mut Log;
        // SAFETY: the control block and the log outlive the module. The entry is this thread's once it has its number.
        unsafe {
            let logged = AtomicU64::from_ptr(&raw mut (*context.control()).logged);
            let has_room = |number| number < (&raw const (*log()).consumed).read_volatile() + ENTRIES;
            match logged.fetch_update(Relaxed, Relaxed, |number| has_room(number).then_some(number + 1)) {
                Ok(number) => {
                    machine::fence_system();
                    self.publish(context, (&raw mut (*log()).entries).cast::<Report>().add((number % ENTRIES) as usize))
                }
                Err(_) => overrun(context),
            }
        }
    }
}

fn overrun(context: Context) {
    let log = setting!(context, log) as *mut Log;
    // SAFETY: the log outlives the module. Any thread may raise the flag, to the same value.
    unsafe { (&raw mut (*log).overrun).write_volatile(1) };
}
