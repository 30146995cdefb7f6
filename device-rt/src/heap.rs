//! What takes the place of `malloc` and `free` in checked code: redzones, the limit, and the quarantine.
//!
//! A hundred thousand threads may call these at once, so nothing here retries an atomic that another thread won.

use core::mem::MaybeUninit;

use ptxsan_abi::check::Access;
use ptxsan_abi::heap::{BlockId, CALLERS, Caller, QUEUE, charge, outer_size};
use ptxsan_abi::mix;
use ptxsan_abi::ring::Fault;
use ptxsan_abi::shadow::Record;

use crate::blocks::{self, Heap};
use crate::case::Case;
use crate::context::Context;
use crate::shadow::Allocation;
use crate::{machine, memory};

/// How many hashes a thread tries before it leaves a caller unknown.
const MAX_PROBES: u32 = 64;
/// Set in a caller's hash once the host can read the caller.
const WRITTEN: u64 = 1;
/// How often a thread tries what may have failed only because others were halfway through.
const ATTEMPTS: u32 = 4;

unsafe extern "C" {
    safe fn malloc(size: u64) -> u64;
    safe fn __cuda_syscall_aligned_malloc(size: u64, alignment: u64) -> u64;
    fn free(block: u64);
}

/// The address of a field of the metadata.
macro_rules! book {
    ($heap:expr, $field:ident) => {
        &raw mut (*$heap.0.as_ptr()).$field
    };
}

/// Takes the place of `malloc`.
#[unsafe(no_mangle)]
extern "C" fn __asan_malloc(size: u64, access: Access, call_path: u64, _launch: u64) -> u64 {
    allocate(size, access, call_path, |size| malloc(size))
}

/// Takes the place of what `__nv_aligned_device_malloc` and an over-aligned `new` call.
#[unsafe(no_mangle)]
extern "C" fn __asan_aligned_malloc(size: u64, alignment: u64, access: Access, call_path: u64, _launch: u64) -> u64 {
    allocate(size, access, call_path, |size| __cuda_syscall_aligned_malloc(size, alignment))
}

#[inline(always)]
fn allocate(size: u64, access: Access, call_path: u64, obtain: impl Fn(u64) -> u64) -> u64 {
    let Some(context) = Context::get() else { return obtain(size) };
    let Some(heap) = Heap::of(context) else { return untracked(context, obtain(size), size) };
    let id = BlockId::new(heap.caller(context, access, call_path));
    if !heap.charge(size) {
        return 0;
    }
    let mut block = 0;
    for _ in machine::rolled(ATTEMPTS) {
        // SAFETY: the metadata outlives the module.
        let could_give_way = unsafe { memory::load(book!(heap, quarantined)) } != 0;
        block = obtain(outer_size(size));
        if block != 0 || !could_give_way {
            break;
        }
        heap.empty_quarantine();
    }
    // Whoever had this memory before has given up its slots.
    memory::fence_device();
    if block != 0 && heap.enter(block, size, id) {
        widen_reach(context, block, outer_size(size));
        return block;
    }
    heap.refund(size);
    untracked(context, if block != 0 { block } else { obtain(size) }, size)
}

/// Keeps the checks from taking a block that is in no table for wild memory.
#[inline(never)]
fn untracked(context: Context, block: u64, size: u64) -> u64 {
    if block != 0 {
        // SAFETY: the control block outlives the module. Any thread may raise the flag, to the same value.
        unsafe { memory::store(&raw mut (*context.control()).untracked, 1) };
        widen_reach(context, block, size.max(1));
    }
    block
}

#[inline(always)]
fn widen_reach(context: Context, block: u64, size: u64) {
    // SAFETY: the control block outlives the module.
    unsafe {
        memory::raise(&raw mut (*context.control()).heap_start_complement, !block);
        memory::raise(&raw mut (*context.control()).heap_end, block + size);
    }
}

/// Takes the place of `free`. A bad one frees nothing.
///
/// # Safety
/// The block must be the driver's wherever the checks cannot tell.
#[unsafe(no_mangle)]
unsafe extern "C" fn __asan_free(block: u64, access: Access, call_path: u64, launch: u64) {
    let checked = Context::get().filter(|_| block != 0).and_then(|context| Some((context, Heap::of(context)?)));
    // SAFETY: the caller's promise.
    let pass_on = || unsafe { free(block) };
    let Some((context, heap)) = checked else { return pass_on() };
    let mut facts = MaybeUninit::uninit();
    let case = Case::about_no_access(&mut facts, block, access, call_path, launch);
    let found = context.lookup(block);
    let fault = match found {
        Some(head) if BlockId::of(head.id()).is_some() && head.base() == case.address() => {
            // SAFETY: the head is a slot. Only the thread that finds it live goes on to write it.
            unsafe {
                if memory::or(&raw mut (*head.0.as_ptr()).state, Record::FREED) & Record::FREED == 0 {
                    let freer = heap.caller(context, case.access(), case.call_path());
                    memory::store(&raw mut (*head.0.as_ptr()).id, BlockId(head.id()).freed_by(freer).0);
                    return heap.quarantine(head);
                }
            }
            Fault::DoubleFree
        }
        None if blocks::may_be_untracked(context, block) => return pass_on(),
        _ => Fault::InvalidFree,
    };
    found.inspect(|&found| case.blame(found));
    case.report(fault, context);
}

impl Heap {
    /// Counts a block against the program's limit. False if it does not fit.
    #[inline(never)]
    fn charge(self, size: u64) -> bool {
        // SAFETY: the metadata outlives the module.
        unsafe {
            let limit = memory::load(book!(self, limit));
            for _ in machine::rolled(if size <= limit { ATTEMPTS } else { 0 }) {
                if memory::load(book!(self, charged)) + charge(size) <= limit {
                    if memory::add(book!(self, charged), charge(size)) + charge(size) <= limit {
                        return true;
                    }
                    self.refund(size);
                }
            }
        }
        false
    }

    #[inline(always)]
    fn refund(self, size: u64) {
        // SAFETY: the metadata outlives the module.
        unsafe { memory::add(book!(self, charged), charge(size).wrapping_neg()) };
    }

    /// The caller's number in a [`BlockId`].
    #[inline(never)]
    fn caller(self, context: Context, access: Access, call_path: u64) -> u32 {
        let hash = (mix(mix(mix(0, context.module()), access.site().into()), call_path) | 1 << 63) & !WRITTEN;
        for probe in machine::rolled(MAX_PROBES) {
            let index = ((hash >> 1) as u32).wrapping_add(probe) % CALLERS;
            // SAFETY: the index is inside both tables. Threads that write one caller at once write the same.
            unsafe {
                let place = (memory::load(book!(self, hashes)) as *mut u64).add(index as usize);
                let mut found = memory::load(place);
                if found == 0 {
                    found = memory::exchange(place, 0, hash);
                }
                if found == 0 || found == hash {
                    let caller = (memory::load(book!(self, callers)) as *mut Caller).add(index as usize);
                    memory::store(&raw mut (*caller).module, context.module());
                    memory::store(&raw mut (*caller).site, access.site().into());
                    memory::store(&raw mut (*caller).call_path, call_path);
                    memory::fence_system();
                    memory::store(place, hash | WRITTEN);
                } else if found != hash | WRITTEN {
                    continue;
                }
            }
            return index + 1;
        }
        0
    }

    /// Has a block that was just freed wait, and lets older ones go until the rest fit.
    #[inline(never)]
    fn quarantine(self, head: Allocation) {
        self.refund(head.size());
        // SAFETY: the metadata outlives the module.
        unsafe {
            memory::add(book!(self, quarantined), outer_size(head.size()));
            let number = memory::add(book!(self, joined), 1);
            memory::fence_device();
            self.replace(number, head.address());
            memory::raise(book!(self, left), (number + 1).saturating_sub(QUEUE));
            while memory::load(book!(self, quarantined)) > memory::load(book!(self, quarantine))
                && memory::load(book!(self, left)) < number
            {
                let oldest = memory::add(book!(self, left), 1);
                if oldest >= number {
                    // Others got there first. The place is given back, so that a later block is not passed over.
                    memory::add(book!(self, left), 1u64.wrapping_neg());
                    break;
                }
                self.replace(oldest, 0);
            }
        }
    }

    #[inline(never)]
    fn empty_quarantine(self) {
        machine::rolled(QUEUE as u32).for_each(|number| self.replace(number.into(), 0));
    }

    /// Puts `head` in the queue at `number`, and gives the block that was there back to the driver.
    #[inline(never)]
    fn replace(self, number: u64, head: u64) {
        // SAFETY: the place is inside the queue, and holds 0 or a head, which belongs to the thread that takes it out.
        unsafe {
            let place = (memory::load(book!(self, queue)) as *mut u64).add((number % QUEUE) as usize);
            let Some(old) = Allocation::at(memory::swap(place, head)) else { return };
            memory::fence_device();
            let (base, size) = (old.base(), old.size());
            self.erase(base, size);
            free(base);
            memory::add(book!(self, quarantined), outer_size(size).wrapping_neg());
        }
    }
}
