//! The heap behind in-kernel `malloc`. Kernels check it themselves; the host allocates their metadata, and reads it.
//!
//! Redzones and the quarantine must not make a `malloc` fail. So the driver's heap is enlarged before its first use, and
//! kernels hold the program to the limit that it set. The metadata is right only if all code that uses the heap is
//! checked, so the checks are disabled for good once other code may use it.

mod metadata;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;
use std::sync::Arc;

use ptxsan_abi::control::Control;
use ptxsan_abi::heap::BlockId;
use ptxsan_abi::ring;
use ptxsan_abi::shadow::{ADDRESS_BITS, Record};
use ptxsan_driver::CUlimit;
use ptxsan_instrument::SiteTable;

use metadata::{Metadata, real_limit};

use super::{Sanitizer, State};
use crate::context::Entered;
use crate::error::{Result, driver_code};
use crate::finding::{Access, Frame, Kind, Object, Report, Space};
use crate::module::Kernel;
use crate::names::Name;
use crate::report::Gap;
use crate::settings::Checks;

#[derive(Default)]
pub(super) struct DeviceHeap {
    /// The last is the current one. Kernels may still be reading an earlier one.
    metadata: Vec<Metadata>,
    /// Once the driver's heap is enlarged: the limit as the program knows it, and as the driver does.
    limits: Option<(u64, u64)>,
    /// Whether a kernel that uses the heap has been launched, or put in a graph.
    is_wanted: bool,
    /// Whether kernels use the current metadata.
    is_checked: bool,
    is_disabled: bool,
    /// Whether unchecked code may have allocated blocks.
    may_be_anywhere: bool,
    /// The tables of the modules that use the heap, since their blocks outlive them.
    tables: Vec<Arc<SiteTable>>,
    /// The blocks that the last scan found, by the number of their caller. The metadata may be gone since.
    live: BTreeMap<u32, Leaked>,
    /// The bases of those that are reported.
    reported: BTreeSet<u64>,
}

/// The live blocks of one call to `malloc`, with its device frames and its kernel.
struct Leaked {
    caller: (Vec<Frame>, Option<Name>),
    blocks: Vec<Record>,
}

impl DeviceHeap {
    pub fn may_have_blocks(&self) -> bool {
        self.is_wanted || self.may_be_anywhere
    }

    pub fn release(&mut self, entered: &Entered) {
        std::mem::take(self).metadata.into_iter().for_each(|metadata| metadata.release(entered));
    }

    /// Enlarges the driver's heap unless that is done, and gives the limit as the program knows it.
    fn enlarge(&mut self, entered: &Entered, quarantine: u64) -> Result<u64> {
        let limit = entered.limit(CUlimit::MALLOC_HEAP_SIZE)?;
        if let Some((own, _)) = self.limits.filter(|&(_, real)| real == limit) {
            return Ok(own);
        }
        entered.set_limit(CUlimit::MALLOC_HEAP_SIZE, real_limit(limit, quarantine))?;
        self.limits = Some((limit, entered.limit(CUlimit::MALLOC_HEAP_SIZE)?));
        Ok(limit)
    }

    fn current(&self) -> Option<&Metadata> {
        self.metadata.last().filter(|_| self.is_checked)
    }
}

impl State {
    /// The device frames of the caller with this number, and its kernel.
    fn heap_caller(&self, number: u32) -> (Vec<Frame>, Option<Name>) {
        let found = self.device_heap.metadata.last().and_then(|metadata| metadata.caller(number)).and_then(|caller| {
            let table = self.table(caller.module)?;
            let stack = table.stack(caller.site as u32, caller.call_path);
            Some((stack.frames.iter().map(Frame::of_device).collect(), stack.kernel.map(Name::new)))
        });
        found.unwrap_or_default()
    }

    fn block(&self, id: BlockId, size: u64, offset: i64) -> Object {
        Object { size, offset, allocated: self.heap_caller(id.allocator()).0, ..Object::default() }
    }

    /// The heap block that a report is about, and the one that its access landed in.
    pub fn blocks_of(&self, report: &ring::Report) -> [Option<Object>; 2] {
        let blamed = |id: BlockId| Object {
            freed: self.heap_caller(id.freer()).0,
            ..self.block(id, report.object_size, report.offset)
        };
        let landed_in = |id: BlockId| self.block(id, id.landed().0, id.landed().1 as i64);
        [BlockId::of(report.allocation).map(blamed), BlockId::of(report.landed_in).map(landed_in)]
    }

    fn set_control(&self, entered: &Entered, field: usize, words: &[u64]) -> Result<()> {
        entered.upload(self.ring.iter().map(|ring| (ring.control() + field as u64, words)))
    }
}

impl Sanitizer {
    /// Takes note of a module that has been attached. `bypasses_launch` if its launches do not pass through us.
    pub(super) fn note_heap_users(&self, table: &Arc<SiteTable>, bypasses_launch: bool) {
        if table.kernels.iter().any(|kernel| kernel.uses_heap) {
            let state = &mut *self.state.lock();
            state.device_heap.tables.push(table.clone());
            state.device_heap.is_wanted |= bypasses_launch;
            if bypasses_launch {
                self.set_up_device_heap(state);
            }
        }
    }

    /// Call it before `kernel` is launched or put in a graph.
    pub fn expect_kernel(&self, kernel: &Kernel) {
        if kernel.described().uses_heap {
            let state = &mut *self.state.lock();
            state.device_heap.is_wanted = true;
            self.set_up_device_heap(state);
        }
    }

    /// Allocates the metadata if it is wanted, and again if the program has changed the limit. The driver sets no limit
    /// during a capture, so then that is left to the graph's launch.
    pub(super) fn set_up_device_heap(&self, state: &mut State) {
        if !state.device_heap.is_wanted || state.device_heap.is_disabled || self.runtime.is_capturing() {
            return;
        }
        let Ok(entered) = self.context.enter() else { return };
        let mut open = || -> Result<()> {
            let limit = state.device_heap.enlarge(&entered, self.runtime.settings.quarantine)?;
            if state.device_heap.current().is_some_and(|metadata| metadata.header.limit == limit) {
                return Ok(());
            }
            state.device_heap.is_checked = false;
            let metadata = Metadata::new(&entered, limit, self.runtime.settings.quarantine)?;
            let address = metadata.address;
            state.device_heap.metadata.push(metadata);
            state.set_control(&entered, offset_of!(Control, heap), &[address])?;
            state.device_heap.is_checked = true;
            Ok(())
        };
        if let Err(error) = open()
            && !driver_code(&error).is_sticky()
        {
            self.disable_device_heap_checks(state, Gap::DeviceHeapNotEnlarged(error));
        }
    }

    fn disable_device_heap_checks(&self, state: &mut State, gap: Gap) {
        (state.device_heap.is_checked, state.device_heap.is_disabled) = (false, true);
        state.device_heap.live.clear();
        self.runtime.reporter.note_gap(gap);
        // It fails only after a sticky error, when nothing runs any more.
        let _ = self.context.enter().and_then(|entered| state.set_control(&entered, offset_of!(Control, heap), &[0]));
    }

    /// Call it before unchecked code runs that may call `malloc` or `free`. Its blocks may then be anywhere.
    pub fn expect_unchecked_heap_user(&self) {
        let state = &mut *self.state.lock();
        if !std::mem::replace(&mut state.device_heap.may_be_anywhere, true) {
            self.disable_device_heap_checks(state, Gap::DeviceHeapHasUncheckedUser);
            let (field, extent) = (offset_of!(Control, heap_start_complement), [!0, 1 << ADDRESS_BITS]);
            let _ = self.context.enter().and_then(|entered| state.set_control(&entered, field, &extent));
        }
    }

    /// The heap's limit as the program knows it, where the driver's is larger.
    pub fn device_heap_limit(&self) -> Option<u64> {
        let (limit, real_limit) = self.state.lock().device_heap.limits?;
        (self.context.enter().ok()?.limit(CUlimit::MALLOC_HEAP_SIZE).ok()? == real_limit).then_some(limit)
    }

    /// Takes the driver's limit for the program's, and enlarges the heap. Call it for a new context, since a driver may
    /// fix the size when it loads a module that uses the heap, and again once the program has set a limit.
    pub fn adopt_device_heap_limit(&self) {
        let (heap, settings) = (&mut self.state.lock().device_heap, &self.runtime.settings);
        heap.limits = None;
        if settings.checks != Checks::None && !heap.is_disabled && !self.runtime.is_capturing() {
            // A failure matters only to a kernel that uses the heap, for which this is tried again.
            let _ = self.context.enter().and_then(|entered| heap.enlarge(&entered, settings.quarantine));
        }
    }

    /// Lists the heap as not wholly checked if kernels have run out of slots or of room for redzones.
    pub(super) fn list_untracked_blocks(&self, state: &State) {
        let (Some(_), Some(ring)) = (state.device_heap.current(), &state.ring) else { return };
        let (address, mut untracked) = (ring.control() + offset_of!(Control, untracked) as u64, [0u64]);
        if self.context.enter().and_then(|entered| entered.download(address, &mut untracked)).is_ok()
            && untracked != [0]
        {
            self.runtime.reporter.note_gap(Gap::DeviceHeapUntrackedBlocks);
        }
    }

    /// Finds the blocks that are live, while the context can still be asked. Call it once it has been waited for.
    pub fn scan_device_heap(&self) {
        let state = &mut *self.state.lock();
        self.list_untracked_blocks(state);
        let live = state.device_heap.current().map(|metadata| metadata.live_blocks(&self.context.enter()?));
        if let Some(Ok(live)) = live {
            let mut groups = BTreeMap::new();
            for block in live {
                let number = BlockId(block.id).allocator();
                let new = || Leaked { caller: state.heap_caller(number), blocks: Vec::new() };
                groups.entry(number).or_insert_with(new).blocks.push(block);
            }
            state.device_heap.live = groups;
        }
    }

    /// Reports what the last scan found, with one report for each call to `malloc`. It makes no call to the driver.
    pub fn report_device_heap_leaks(&self) -> Vec<Report> {
        let state = &mut *self.state.lock();
        let mut groups = std::mem::take(&mut state.device_heap.live);
        for group in groups.values_mut() {
            group.blocks.retain(|block| state.device_heap.reported.insert(block.base));
        }
        let mut reports: Vec<Report> = groups.into_values().filter_map(leak).collect();
        reports.sort_by_cached_key(Report::identity);
        reports.retain(|report| self.runtime.reporter.submit(report));
        reports
    }
}

/// The report of blocks from one caller. It shows the largest.
fn leak(Leaked { caller: (frames, kernel), blocks }: Leaked) -> Option<Report> {
    let shown = blocks.iter().min_by_key(|block| (std::cmp::Reverse(block.size), block.base))?;
    let total: u64 = blocks.iter().map(|block| block.size).sum();
    let mut report = Report {
        count: blocks.len() as u64,
        object: Some(Object { size: shown.size, allocated: frames.clone(), ..Object::default() }),
        frames,
        kernel: kernel.as_ref().map(|kernel| kernel.signature.clone()),
        kernel_name: kernel,
        ..Report::new(Kind::Leak, Space::Global, Access::None, shown.base, shown.size)
    };
    if total != shown.size * report.count {
        report.set_total_size(total);
    }
    Some(report)
}
