//! The heap behind in-kernel `malloc`. Kernels check it themselves; the host gives them books to keep, and reads those.
//!
//! Redzones and quarantine must not make a `malloc` fail, so the driver's heap is enlarged before its first use, and
//! kernels hold the program to the limit that it knows. The books are only right while all code that uses the heap is
//! checked, so they are given up for good when other code may.

mod books;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;
use std::sync::Arc;

use ptxsan_abi::control::Control;
use ptxsan_abi::heap::BlockId;
use ptxsan_abi::ring;
use ptxsan_abi::shadow::{ADDRESS_BITS, Record};
use ptxsan_driver::CUlimit;
use ptxsan_instrument::SiteTable;

use crate::findings::frame_of;
use crate::sanitizer::State;
use crate::{Access, DriverCall, Entered, Frame, Kernel, Kind, Name, Object, Report, Result, Sanitizer, Space};
use books::Ledger;

const NO_CHECKS: &str = "the blocks of the device heap are not checked";

#[derive(Default)]
pub(crate) struct DeviceHeap {
    /// The last is the current one. Kernels may still be reading an earlier one.
    ledgers: Vec<Ledger>,
    /// Whether a kernel that uses the heap has been launched, or put in a graph.
    is_wanted: bool,
    /// Whether kernels keep the current books.
    is_checked: bool,
    is_given_up: bool,
    /// Whether unchecked code may have allocated blocks.
    may_be_anywhere: bool,
    /// The tables of the modules that use the heap, since their blocks outlive them.
    tables: Vec<Arc<SiteTable>>,
    /// The blocks that the last survey found, by the number of their caller. The books may be gone since.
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
    pub fn release(&mut self, entered: &Entered) {
        std::mem::take(self).ledgers.into_iter().for_each(|ledger| ledger.release(entered));
    }

    fn current(&self) -> Option<&Ledger> {
        self.ledgers.last().filter(|_| self.is_checked)
    }
}

fn driver_limit(entered: &Entered) -> Result<u64> {
    let mut limit = 0;
    // SAFETY: the result is valid for a write.
    unsafe { entered.driver().cuCtxGetLimit(&mut limit, CUlimit::MALLOC_HEAP_SIZE) }.of("cuCtxGetLimit")?;
    Ok(limit as u64)
}

impl State {
    /// The device frames of the caller with this number, and its kernel.
    fn heap_caller(&self, number: u32) -> (Vec<Frame>, Option<Name>) {
        let found = self.device_heap.ledgers.last().and_then(|ledger| ledger.caller(number)).and_then(|caller| {
            let table = self.table(caller.module)?;
            let stack = table.stack(caller.site as u32, caller.trail);
            Some((stack.frames.iter().map(frame_of).collect(), stack.kernel.map(Name::new)))
        });
        found.unwrap_or_default()
    }

    fn block(&self, id: BlockId, size: u64, offset: i64) -> Object {
        Object { size, offset, allocated: self.heap_caller(id.allocator()).0, ..Object::default() }
    }

    /// The heap blocks that a report blames, and that its access landed in.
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
    /// Takes note of a module that has been attached. `is_launched_unseen` if its launches do not pass through us.
    pub(crate) fn adopt_heap_users(&self, table: &Arc<SiteTable>, is_launched_unseen: bool) {
        if table.kernels.iter().any(|kernel| kernel.uses_heap) {
            let state = &mut *self.state.lock();
            state.device_heap.tables.push(table.clone());
            state.device_heap.is_wanted |= is_launched_unseen;
            if is_launched_unseen {
                self.ready_device_heap(state);
            }
        }
        if table.kernels.iter().flat_map(|kernel| &kernel.gaps).any(|gap| gap.contains("blocks of in-kernel")) {
            self.give_up(&mut self.state.lock(), &format!("{NO_CHECKS}, since version 1 instrumented a module"));
        }
    }

    /// Call it before `kernel` is launched or put in a graph.
    pub fn expect_kernel(&self, kernel: &Kernel) {
        if kernel.described().uses_heap {
            let state = &mut *self.state.lock();
            state.device_heap.is_wanted = true;
            self.ready_device_heap(state);
        }
    }

    /// Opens the books if they are wanted, and again if the program has changed the limit. The driver sets no limit
    /// during a capture, so then that is left to the graph's launch.
    pub(crate) fn ready_device_heap(&self, state: &mut State) {
        if !state.device_heap.is_wanted || state.device_heap.is_given_up || self.heap.is_capturing() {
            return;
        }
        let Ok(entered) = self.context.enter() else { return };
        let mut open = || -> Result<()> {
            let limit = driver_limit(&entered)?;
            if state.device_heap.current().is_some_and(|ledger| ledger.real_limit == limit) {
                return Ok(());
            }
            state.device_heap.is_checked = false;
            let ledger = Ledger::new(&entered, limit, self.heap.settings.quarantine)?;
            let address = ledger.address;
            let ledger = state.device_heap.ledgers.push_mut(ledger);
            // SAFETY: the call takes no pointer.
            unsafe { entered.driver().cuCtxSetLimit(CUlimit::MALLOC_HEAP_SIZE, ledger.real_limit as usize) }
                .of("cuCtxSetLimit")?;
            ledger.real_limit = driver_limit(&entered)?;
            state.set_control(&entered, offset_of!(Control, heap), &[address])?;
            state.device_heap.is_checked = true;
            Ok(())
        };
        if let Err(error) = open()
            && !crate::driver_code(&error).is_sticky()
        {
            self.give_up(state, &format!("{NO_CHECKS}, since the heap could not be given room for that: {error}"));
        }
    }

    fn give_up(&self, state: &mut State, why: &str) {
        (state.device_heap.is_checked, state.device_heap.is_given_up) = (false, true);
        state.device_heap.live.clear();
        self.heap.reporter().unchecked_call("malloc", why);
        // It fails only in a ruined context, where nothing runs any more.
        let _ = self.context.enter().and_then(|entered| state.set_control(&entered, offset_of!(Control, heap), &[0]));
    }

    /// Call it before unchecked code runs that may call `malloc` or `free`. Its blocks may then be anywhere.
    pub fn expect_unchecked_heap_user(&self) {
        let state = &mut *self.state.lock();
        if !std::mem::replace(&mut state.device_heap.may_be_anywhere, true) {
            self.give_up(state, &format!("{NO_CHECKS}, nor wild pointers, since an unchecked kernel may use the heap"));
            let (field, extent) = (offset_of!(Control, heap_start_complement), [!0, 1 << ADDRESS_BITS]);
            let _ = self.context.enter().and_then(|entered| state.set_control(&entered, field, &extent));
        }
    }

    /// The heap's limit as the program knows it, where the driver's is larger.
    pub fn device_heap_limit(&self) -> Option<u64> {
        let ledger = |ledger: &Ledger| (ledger.books.limit, ledger.real_limit);
        let (limit, real_limit) = self.state.lock().device_heap.ledgers.last().map(ledger)?;
        (driver_limit(&self.context.enter().ok()?).ok()? == real_limit).then_some(limit)
    }

    /// Call it once the program has set another limit, which the driver allows only before the heap's first use.
    pub fn forget_device_heap_limit(&self) {
        self.state.lock().device_heap.ledgers.iter_mut().for_each(|ledger| ledger.real_limit = 0);
    }

    /// Lists the heap as not wholly checked if kernels have run out of slots or of room for redzones.
    pub(crate) fn list_untracked_blocks(&self, state: &State) {
        let (Some(_), Some(ring)) = (state.device_heap.current(), &state.ring) else { return };
        let (address, mut untracked) = (ring.control() + offset_of!(Control, untracked) as u64, [0u64]);
        if self.context.enter().and_then(|entered| entered.download(address, &mut untracked)).is_ok()
            && untracked != [0]
        {
            self.heap.reporter().unchecked_call("malloc", "there was no room to track some blocks of the device heap");
        }
    }

    /// Finds the blocks that are live, while the context can still be asked. Call it once it has been waited for.
    pub fn survey_device_heap(&self) {
        let state = &mut *self.state.lock();
        self.list_untracked_blocks(state);
        let live = state.device_heap.current().map(|ledger| ledger.live_blocks(&self.context.enter()?));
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

    /// Reports what the last survey found, with one report for each call to `malloc`. It makes no call to the driver.
    pub fn report_device_heap_leaks(&self) -> Vec<Report> {
        let state = &mut *self.state.lock();
        let mut groups = std::mem::take(&mut state.device_heap.live);
        for group in groups.values_mut() {
            group.blocks.retain(|block| state.device_heap.reported.insert(block.base));
        }
        let mut reports: Vec<Report> = groups.into_values().filter_map(leak).collect();
        reports.sort_by_cached_key(Report::identity);
        reports.retain(|report| self.heap.reporter().submit(report));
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
