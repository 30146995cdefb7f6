//! Work that may set a flag, from which the host or another kernel learns that it has come that far.
//!
//! The flag itself is out of our sight. But nobody can have seen it before the work has started, and that we can tell:
//! a fill in front of the work sets a word of host memory. A race that only a flag could put in order is reported if
//! that word is still clear, and otherwise named in the summary as undecided.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering};

use ptxsan_abi::check::{self, Operation};
use ptxsan_driver::{CU_MEMHOSTREGISTER_DEVICEMAP, CUresult, CUstream};
use ptxsan_instrument::Touch;

use super::{Point, Span};
use crate::{Access, Context, Heap, Kernel, Memory, Sanitizer};

/// The words of a context, which are used in turn.
const WORDS: usize = 1024;
/// A longer copy or fill is no flag, since its bytes arrive in no set order.
const LONGEST_FLAG: u64 = 64;

#[repr(align(4096))]
struct Page([AtomicU32; WORDS]);

/// The words that one context's work sets as it starts. They outlive the context, and so can be read at any time.
pub(super) struct Starts {
    page: &'static Page,
    device: u64,
    used: usize,
}

/// Who can see a flag.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    Host,
    HostAndKernels,
}

pub(super) struct Signal {
    pub point: Point,
    pub audience: Audience,
    /// With none, the work may have started at once.
    pub start: Option<&'static AtomicU32>,
}

impl Signal {
    pub fn has_started(&self) -> bool {
        self.start.is_none_or(|word| word.load(Ordering::Acquire) != 0)
    }
}

impl Heap {
    /// Gives a new context its words.
    pub(crate) fn prepare_signals(&self, context: &Context) {
        if !self.order.is_told.load(Ordering::Relaxed) {
            return;
        }
        let page: &'static Page = Box::leak(Box::new(Page([const { AtomicU32::new(0) }; WORDS])));
        let (host, mut device) = (page.0.as_ptr().cast::<c_void>().cast_mut(), 0);
        // SAFETY: the page is never freed, and `device` is valid for a write.
        let is_mapped = context.enter().is_ok_and(|entered| unsafe {
            entered.driver().cuMemHostRegister(host, size_of::<Page>(), CU_MEMHOSTREGISTER_DEVICEMAP).ok().is_ok()
                && entered.driver().cuMemHostGetDevicePointer(&mut device, host, 0).ok().is_ok()
        });
        let starts = is_mapped.then_some(Starts { page, device, used: 0 });
        self.order.starts.lock().insert(context.handle(), starts);
    }

    fn host_can_read(&self, address: u64) -> bool {
        self.find(address).is_some_and(|extent| extent.memory != Memory::Device)
    }

    /// Who may see a flag of `kernel`'s, which dereferences these pointers.
    pub(super) fn audience(
        &self,
        kernel: &Kernel,
        mut touched: impl Iterator<Item = (Touch, u64)>,
    ) -> Option<Audience> {
        if kernel.described().flags.sets {
            return Some(Audience::HostAndKernels);
        }
        let writes = |touch: Touch| check::Access(touch.access).operation() != Operation::Read;
        touched.any(|(touch, address)| writes(touch) && self.host_can_read(address)).then_some(Audience::Host)
    }

    /// Whether a copy or a fill may set a flag that the host polls.
    pub fn may_be_flag(&self, span: &Span) -> bool {
        span.access == Access::Write && span.size <= LONGEST_FLAG && self.host_can_read(span.address)
    }
}

impl Sanitizer {
    /// Call it before `stream` is given the copy or fill at `point`, if that [may be a flag](Heap::may_be_flag).
    pub fn expect_flag(&self, stream: CUstream, point: &Point) {
        self.expect_signal(stream, point, Audience::Host);
    }

    pub(super) fn expect_signal(&self, stream: CUstream, point: &Point, audience: Audience) {
        // A program with no stream-ordered memory has no races, and pays for no fill.
        let start = self.heap.order.matters.load(Ordering::Relaxed).then(|| self.mark_start(stream)).flatten();
        self.heap.order.clocks.lock().add_signal(Signal { point: point.clone(), audience, start });
    }

    fn mark_start(&self, stream: CUstream) -> Option<&'static AtomicU32> {
        let mut all = self.heap.order.starts.lock();
        let starts = all.get_mut(&self.context.handle())?.as_mut()?;
        starts.used += 1;
        let index = starts.used % WORDS;
        let (word, address) = (&starts.page.0[index], starts.device + (index * size_of::<u32>()) as u64);
        drop(all);
        self.heap.order.clocks.lock().give_up_on(word);
        word.store(0, Ordering::Release);
        // SAFETY: the address is the word's, and the driver checks the stream.
        let status = unsafe { self.context.enter().ok()?.driver().cuMemsetD32Async(address, 1, 1, stream) };
        (status == CUresult::SUCCESS).then_some(word)
    }
}
