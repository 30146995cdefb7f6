//! One context's *ring*: the buffer in which kernels leave their reports for the host.
//!
//! The report slots and the log of uses of stream-ordered memory are in pinned host memory, so that they can be read
//! after a trap. The control block and the counters that kernels update atomically are in device memory.
//! [`ptxsan_abi::ring`] and [`ptxsan_abi::uses`] describe the layouts.

pub(crate) mod pinned;
mod published;

use std::mem::offset_of;

use ptxsan_abi::control::Control;
use ptxsan_abi::ring::{HIT_COUNTERS, HitCounter, Report, RingHeader, SUPPRESSED_SLOTS};
use ptxsan_abi::uses::{Log, NOTES};
use ptxsan_driver::CUdevice_attribute;

use pinned::{Pinned, acquire, release};

use crate::context::Entered;
use crate::error::Result;

/// The notes and the counters follow the control block, at an offset that suits any access.
const NOTES_START: u64 = size_of::<Control>().next_multiple_of(256) as u64;
const COUNTERS: u64 = NOTES_START + 8 * NOTES;
const COUNTER_BYTES: u64 = HIT_COUNTERS as u64 * size_of::<HitCounter>() as u64;

pub(crate) struct Ring {
    /// The log, the header, then the slots.
    pinned: Pinned,
    slots: u32,
    control: u64,
}

impl Ring {
    pub fn new(entered: &Entered, max_reports: u32) -> Result<Self> {
        let slots = max_reports + SUPPRESSED_SLOTS;
        let size = size_of::<Log>() + size_of::<RingHeader>() + slots as usize * size_of::<Report>();
        let pinned = Pinned::new(entered, size)?;
        let control = entered.allocate(COUNTERS + COUNTER_BYTES + 4 * u64::from(slots))?;
        let block = Control {
            log: pinned.device,
            ring: pinned.device + size_of::<Log>() as u64,
            notes: control + NOTES_START,
            counters: control + COUNTERS,
            claims: control + COUNTERS + COUNTER_BYTES,
            slots: max_reports,
            pageable: entered.attribute(CUdevice_attribute::PAGEABLE_MEMORY_ACCESS)? as u32,
            ..Control::default()
        };
        entered.zero(control + NOTES_START, 8 * NOTES)?;
        entered.upload([(control, &[block][..])])?;
        let ring = Self { pinned, slots, control };
        ring.reset(entered).map(|()| ring)
    }

    pub fn control(&self) -> u64 {
        self.control
    }

    fn header(&self) -> *mut RingHeader {
        self.pinned.host.wrapping_byte_add(size_of::<Log>()).cast()
    }

    fn first_slot(&self) -> *mut Report {
        self.header().wrapping_add(1).cast()
    }

    /// Whether any kernel has published a report.
    pub fn is_raised(&self) -> bool {
        // SAFETY: the header lives as long as the ring.
        unsafe { acquire(&raw const (*self.header()).raised) != 0 }
    }

    /// The report of the thread that trapped, in abort mode.
    pub fn fatal(&self) -> Option<Report> {
        // SAFETY: the header lives as long as the ring.
        unsafe { published::report(&raw mut (*self.header()).fatal) }
    }

    /// The published reports, with the numbers of their slots.
    pub fn reports(&self) -> impl Iterator<Item = (u32, Report)> {
        // SAFETY: that many slots follow the header.
        (0..self.slots)
            .filter_map(|slot| Some((slot, unsafe { published::report(self.first_slot().add(slot as usize)) }?)))
    }

    /// Empties the log: the first access of each launch to each stream-ordered allocation, some more than once. Also says
    /// whether the log has ever overflowed.
    pub fn take_uses(&mut self) -> (Vec<Report>, bool) {
        let log: *mut Log = self.pinned.host.cast();
        // SAFETY: the log lives as long as the ring, which is borrowed alone.
        unsafe {
            let new = std::iter::from_fn(|| published::next_use(log)).collect();
            (new, acquire(&raw const (*log).overrun) != 0)
        }
    }

    /// The hit counters.
    pub fn counters(&self, entered: &Entered) -> Result<Vec<HitCounter>> {
        let mut counters = vec![HitCounter::default(); HIT_COUNTERS as usize];
        entered.download(self.control + COUNTERS, &mut counters).map(|()| counters)
    }

    pub fn dropped(&self, entered: &Entered) -> Result<u32> {
        let mut dropped = [0];
        entered.download(self.dropped_address(), &mut dropped).map(|()| dropped[0])
    }

    fn dropped_address(&self) -> u64 {
        self.control + offset_of!(Control, dropped) as u64
    }

    /// Frees every slot. No kernel that uses them may be running.
    pub fn reset(&self, entered: &Entered) -> Result<()> {
        entered.zero(self.control + COUNTERS, COUNTER_BYTES + 4 * u64::from(self.slots))?;
        entered.upload([(self.dropped_address(), &[0u32][..])])?;
        // SAFETY: that many slots follow the header, and no kernel is writing them.
        unsafe {
            self.first_slot().write_bytes(0, self.slots as usize);
            release(&raw mut (*self.header()).raised, 0);
        }
        Ok(())
    }

    pub fn release(self, entered: &Entered) {
        entered.release(self.control);
        self.pinned.release(entered);
    }
}
