//! Synchronization through flags: work writes a word of memory, and the host or another kernel polls it.
//!
//! We see neither the write nor the polling. But nobody can have seen the flag before the work has started, and that we
//! can tell: a memset in front of the work sets a *start marker* in mapped host memory. A race that only a flag could
//! rule out is reported if the marker is still clear. Otherwise the summary names it as undecided.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use ptxsan_driver::{CU_MEMHOSTREGISTER_DEVICEMAP, CUresult, CUstream};

use super::{StreamOrder, Timestamp};
use crate::context::Context;

/// The markers of a context, which are reused in turn.
const WORDS: usize = 1024;

#[repr(align(4096))]
struct Page([AtomicU32; WORDS]);

/// One context's start markers. They outlive the context, and so can be read at any time.
pub(crate) struct StartMarkers {
    page: &'static Page,
    device: u64,
    used: AtomicUsize,
}

/// Who can see a flag.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Observers {
    Host,
    HostAndKernels,
}

/// Work that may set a flag.
pub(super) struct FlagWrite {
    pub time: Timestamp,
    pub observers: Observers,
    /// With none, the work counts as started.
    pub start_marker: Option<&'static AtomicU32>,
}

impl FlagWrite {
    pub fn has_started(&self) -> bool {
        self.start_marker.is_none_or(|word| word.load(Ordering::Acquire) != 0)
    }
}

impl StartMarkers {
    /// `None` if the driver does not map them.
    pub fn new(context: &Context) -> Option<Self> {
        let page: &'static Page = Box::leak(Box::new(Page([const { AtomicU32::new(0) }; WORDS])));
        let (host, mut device, entered) = (page.0.as_ptr().cast::<c_void>().cast_mut(), 0, context.enter().ok()?);
        // SAFETY: the page is never freed, and `device` is valid for a write.
        unsafe {
            entered.driver().cuMemHostRegister(host, size_of::<Page>(), CU_MEMHOSTREGISTER_DEVICEMAP).ok().ok()?;
            entered.driver().cuMemHostGetDevicePointer(&mut device, host, 0).ok().ok()?;
        }
        Some(Self { page, device, used: 0.into() })
    }

    /// Clears the next marker, and queues a memset on `stream` that sets it.
    pub fn enqueue(&self, order: &StreamOrder, context: &Context, stream: CUstream) -> Option<&'static AtomicU32> {
        let index = self.used.fetch_add(1, Ordering::Relaxed) % WORDS;
        let (word, address) = (&self.page.0[index], self.device + (index * size_of::<u32>()) as u64);
        order.clocks.lock().release_marker(word);
        word.store(0, Ordering::Release);
        // SAFETY: the address is the word's, and the driver checks the stream.
        let status = unsafe { context.enter().ok()?.driver().cuMemsetD32Async(address, 1, 1, stream) };
        (status == CUresult::SUCCESS).then_some(word)
    }
}
