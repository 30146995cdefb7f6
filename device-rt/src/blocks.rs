//! The tables that find a heap block by address, as [`ptxsan_abi::heap`] lays them down.

use core::ptr::NonNull;

use ptxsan_abi::heap::{BlockId, END_SHIFT, HeapMetadata, LEVELS, Level, outer_size, point_shift};
use ptxsan_abi::shadow::Record;

use crate::context::{Context, setting};
use crate::shadow::Allocation;
use crate::{machine, memory};

/// The metadata of a context whose heap is checked. The host keeps it for as long as any module runs.
#[derive(Clone, Copy)]
pub struct Heap(pub NonNull<HeapMetadata>);

/// Whether `address` is between the lowest and the highest byte that checked code has had from `malloc`.
#[inline(always)]
pub fn is_within_reach(context: Context, address: u64) -> bool {
    // SAFETY: the control block outlives the module.
    unsafe {
        address < memory::load(&raw const (*context.control()).heap_end)
            && address >= !memory::load(&raw const (*context.control()).heap_start_complement)
    }
}

/// Whether `address` may be in a block that the tables lack.
#[inline(always)]
pub fn may_be_untracked(context: Context, address: u64) -> bool {
    // SAFETY: the control block outlives the module.
    let untracked = || unsafe { memory::load(&raw const (*context.control()).untracked) } != 0;
    is_within_reach(context, address) && (untracked() || Heap::of(context).is_none())
}

/// The block whose bytes or redzone hold `address`.
#[inline(never)]
pub fn find(context: Context, address: u64) -> Option<Allocation> {
    if !is_within_reach(context, address) {
        return None;
    }
    let heap = Heap::of(context)?;
    for probe in machine::rolled(2 * LEVELS) {
        let level = probe / 2;
        let slot = heap.slot(level, (address >> point_shift(level)) + u64::from(probe % 2));
        // SAFETY: every slot is inside its table.
        unsafe {
            let base = memory::load(&raw const (*slot).base);
            if base.wrapping_sub(1) < address && address < memory::load(&raw const (*slot).state) >> END_SHIFT {
                let head = Allocation(NonNull::new_unchecked(heap.slot(level, first_point(level, base))));
                if head.base() == base {
                    return Some(head);
                }
            }
        }
    }
    None
}

#[inline(always)]
fn first_point(level: u32, base: u64) -> u64 {
    ((base - 1) >> point_shift(level)) + 1
}

impl Heap {
    #[inline(always)]
    pub fn of(context: Context) -> Option<Self> {
        NonNull::new(setting!(context, heap) as *mut HeapMetadata).map(Self)
    }

    #[inline(always)]
    fn slot(self, level: u32, point: u64) -> *mut Record {
        // SAFETY: there are that many levels, and they never change.
        let Level { slots, mask } = unsafe { self.0.cast::<Level>().add(level as usize).read() };
        (slots as *mut Record).wrapping_add((point as u32 & mask as u32) as usize)
    }

    /// The slots of a block, its head first.
    #[inline(always)]
    fn slots(self, base: u64, size: u64) -> impl Iterator<Item = *mut Record> {
        let outer = outer_size(size);
        let level = (((outer | 1 << point_shift(0)).ilog2() - point_shift(0)) / 4).min(LEVELS - 1);
        let first = first_point(level, base);
        let count = first_point(level, base + outer) - first;
        machine::rolled(count as u32).map(move |index| self.slot(level, first + u64::from(index)))
    }

    /// Enters a block that no other thread knows yet. False if its slots are taken.
    #[inline(never)]
    pub fn enter(self, base: u64, size: u64, id: BlockId) -> bool {
        for (index, slot) in self.slots(base, size).enumerate() {
            // SAFETY: the slot is inside its table, and this thread's once it holds the base.
            unsafe {
                if memory::exchange(&raw mut (*slot).base, 0, base) != 0 {
                    self.erase(base, size);
                    return false;
                }
                memory::fence_device();
                if index == 0 {
                    memory::store(&raw mut (*slot).size, size);
                    memory::store(&raw mut (*slot).id, id.0);
                }
                memory::store(&raw mut (*slot).state, (base + outer_size(size)) << END_SHIFT | Record::LIVE);
            }
        }
        true
    }

    /// Gives up the slots that the block has, before its memory can become another's.
    #[inline(never)]
    pub fn erase(self, base: u64, size: u64) {
        for slot in self.slots(base, size) {
            // SAFETY: the slot is inside its table, and only the block's owner writes it.
            unsafe {
                if memory::load(&raw const (*slot).base) == base {
                    memory::store(&raw mut (*slot).state, 0);
                    memory::store(&raw mut (*slot).id, 0);
                    memory::fence_device();
                    memory::store(&raw mut (*slot).base, 0);
                }
            }
        }
        memory::fence_device();
    }
}
