//! The memory of one context's ring: the log and the slots in pinned host memory; the control block, notes, tallies and
//! claims on the device.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use ptxsan_abi::control::Control;
use ptxsan_abi::ring::{Report, RingHeader, SUPPRESSED_SLOTS, TALLIES, Tally};
use ptxsan_abi::uses::{Log, NOTES};
use ptxsan_driver::{CU_MEMHOSTALLOC_DEVICEMAP, CUdevice_attribute};

use crate::{DriverCall, Entered, Result, Uses, uses};

/// The notes and the counters follow the control block, at an offset that suits any access.
const NOTES_START: u64 = size_of::<Control>().next_multiple_of(256) as u64;
const COUNTERS: u64 = NOTES_START + 8 * NOTES;
const TALLY_BYTES: u64 = TALLIES as u64 * size_of::<Tally>() as u64;

pub(crate) struct Ring {
    log: *mut Log,
    header: *mut RingHeader,
    slots: u32,
    control: u64,
}

// SAFETY: the pointers are to pinned memory that the ring owns, and that no thread has a special claim on.
unsafe impl Send for Ring {}

impl Ring {
    pub fn new(entered: &Entered, max_reports: u32) -> Result<Self> {
        let slots = max_reports + SUPPRESSED_SLOTS;
        let size = size_of::<Log>() + size_of::<RingHeader>() + slots as usize * size_of::<Report>();
        let (mut host, mut log) = (std::ptr::null_mut(), 0);
        // SAFETY: both results are valid for a write, and the allocation has `size` bytes.
        unsafe {
            entered.driver().cuMemHostAlloc(&mut host, size, CU_MEMHOSTALLOC_DEVICEMAP).of("cuMemHostAlloc")?;
            host.cast::<u8>().write_bytes(0, size);
            entered.driver().cuMemHostGetDevicePointer(&mut log, host, 0).of("cuMemHostGetDevicePointer")?;
        }
        let control = entered.allocate(COUNTERS + TALLY_BYTES + 4 * u64::from(slots))?;
        let block = Control {
            log,
            ring: log + size_of::<Log>() as u64,
            notes: control + NOTES_START,
            tallies: control + COUNTERS,
            claims: control + COUNTERS + TALLY_BYTES,
            slots: max_reports,
            pageable: entered.attribute(CUdevice_attribute::PAGEABLE_MEMORY_ACCESS)? as u32,
            ..Control::default()
        };
        entered.zero(control + NOTES_START, 8 * NOTES)?;
        entered.upload([(control, &[block][..])])?;
        let ring = Self { log: host.cast(), header: host.wrapping_byte_add(size_of::<Log>()).cast(), slots, control };
        ring.reset(entered).map(|()| ring)
    }

    pub fn control(&self) -> u64 {
        self.control
    }

    fn raised_flag(&self) -> &AtomicU64 {
        // SAFETY: the header lives as long as the ring, and the device writes this field whole.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.header).raised) }
    }

    fn first_slot(&self) -> *mut Report {
        self.header.wrapping_add(1).cast()
    }

    pub fn is_raised(&self) -> bool {
        self.raised_flag().load(Ordering::Acquire) != 0
    }

    pub fn fatal(&self) -> Option<Report> {
        // SAFETY: the header lives as long as the ring.
        unsafe { read_published(&raw mut (*self.header).fatal) }
    }

    /// The published reports, with the numbers of their slots.
    pub fn reports(&self) -> impl Iterator<Item = (u32, Report)> {
        // SAFETY: that many slots follow the header.
        (0..self.slots)
            .filter_map(|slot| Some((slot, unsafe { read_published(self.first_slot().add(slot as usize)) }?)))
    }

    pub fn take_uses(&mut self) -> Uses {
        // SAFETY: the log lives as long as the ring, which is borrowed alone.
        unsafe { uses::take(self.log) }
    }

    pub fn tallies(&self, entered: &Entered) -> Result<Vec<Tally>> {
        let mut tallies = vec![Tally::default(); TALLIES as usize];
        entered.download(self.control + COUNTERS, &mut tallies).map(|()| tallies)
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
        entered.zero(self.control + COUNTERS, TALLY_BYTES + 4 * u64::from(self.slots))?;
        entered.upload([(self.dropped_address(), &[0u32][..])])?;
        // SAFETY: that many slots follow the header, and no kernel is writing them.
        unsafe { self.first_slot().write_bytes(0, self.slots as usize) };
        self.raised_flag().store(0, Ordering::Release);
        Ok(())
    }

    pub fn release(self, entered: &Entered) {
        entered.release(self.control);
        // SAFETY: the pointer came from `cuMemHostAlloc`, and the ring is gone.
        let _ = unsafe { entered.driver().cuMemFreeHost(self.log.cast()) };
    }
}

/// # Safety
/// `slot` must point into a live ring.
pub(crate) unsafe fn read_published(slot: *mut Report) -> Option<Report> {
    // SAFETY: the device sets `published` last, after a fence, and then leaves the slot alone.
    unsafe {
        (AtomicU32::from_ptr(&raw mut (*slot).published).load(Ordering::Acquire) != 0).then(|| slot.read_volatile())
    }
}
