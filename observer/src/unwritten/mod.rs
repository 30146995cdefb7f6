//! Finds uses of unwritten values.
//!
//! The executor follows [shadows](ptxsan_executor::tracker) through registers. Here are those of global and shared memory,
//! their origins, and what a use or a copy to the host comes to.

mod cluster;
mod launch;
mod managed;
mod origins;
mod page;
mod staging;
mod table;
mod transfers;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use ptxsan_driver::Operation;
use ptxsan_executor::{AddressSpace, Module};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use self::origins::Origins;
use self::staging::StagedReads;
use self::table::Table;

/// An allocation, or a piece of one, as it was handed out.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Object {
    id: u64,
    is_managed: bool,
}

/// A block of the device heap.
struct Block {
    /// Its object's.
    id: u64,
    size: u64,
    malloc: Operation,
    /// The one that `malloc` names.
    module: Arc<Module>,
}

/// Which bits of one address space are undefined. All memory is defined until it is [unwritten](Self::unwrite).
#[derive(Default)]
pub struct Definedness {
    table: Table,
    objects: Mutex<RangeMap<u64, Object>>,
    /// How many there have been.
    object_count: AtomicU64,
    /// Those of the device heap, by their first addresses.
    blocks: Mutex<FxHashMap<u64, Block>>,
    origins: Mutex<Origins>,
    staged: Mutex<StagedReads>,
}

impl Definedness {
    /// Whether anything was ever unwritten. From then on all work must be followed, since any of it may define bytes.
    pub fn is_in_use(&self) -> bool {
        self.object_count.load(Relaxed) > 0
    }

    /// These bytes are a new object. If they are managed, they must hold the pattern of unwritten memory.
    pub fn unwrite(&self, bytes: Range<u64>, is_managed: bool) {
        if !bytes.is_empty() {
            let id = self.object_count.fetch_add(1, Relaxed) + 1;
            self.objects.lock().insert(bytes.clone(), Object { id, is_managed });
            self.table.set(bytes, true);
        }
    }

    /// These bytes are freed, or were written in a way that we cannot see.
    pub fn forget(&self, bytes: Range<u64>) {
        if self.is_in_use() && !bytes.is_empty() {
            self.objects.lock().remove(bytes.clone());
            self.table.set(bytes, false);
        }
    }

    /// How many of these bytes have never been given a defined value, and the first of them.
    pub fn count_unwritten(&self, memory: &AddressSpace, bytes: Range<u64>) -> (u64, u64) {
        let (mut count, mut first) = (0, bytes.end);
        self.find_host_writes_in(memory, bytes.clone());
        self.table.for_each_run(bytes, |run, _| (count, first) = (count + (run.end - run.start), first.min(run.start)));
        (count, first)
    }

    /// The bytes that shadows take, as memory of the host.
    pub fn footprint(&self) -> usize {
        self.table.footprint()
    }

    fn object_at(&self, address: u64) -> Option<(Range<u64>, Object)> {
        self.objects.lock().get_key_value(&address).map(|(bytes, object)| (bytes.clone(), *object))
    }
}
