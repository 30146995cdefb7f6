//! What the CPU device can tell of kernels that run long, or never end.

use std::ffi::{CStr, c_char};
use std::time::Duration;

use crate::{CUcontext, Driver};

/// Threads that were at one instruction, by the same calls, when the CPU device stopped their kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoppedThreads {
    /// How many.
    pub threads: u64,
    /// `%ctaid` of the first.
    pub block: [u32; 3],
    /// `%tid` of the first.
    pub thread: [u32; 3],
    /// The instruction's PTX line, and then that of each call which led there.
    pub lines: Vec<u32>,
    /// What they were doing, in words.
    pub activity: String,
}

impl StoppedThreads {
    /// As it crosses the C interface: numbers, a colon and the words.
    pub fn to_line(&self) -> String {
        let numbers = self.block.iter().chain(&self.thread).chain(&self.lines).map(|number| format!(" {number}"));
        format!("{}{}:{}\n", self.threads, numbers.collect::<String>(), self.activity)
    }

    fn from_line(line: &str) -> Option<Self> {
        let (numbers, activity) = line.split_once(':')?;
        let (threads, numbers) = numbers.split_once(' ')?;
        let numbers: Vec<u32> = numbers.split(' ').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let [x, y, z, i, j, k, ref lines @ ..] = numbers[..] else { return None };
        let (block, thread) = ([x, y, z], [i, j, k]);
        Some(Self { threads: threads.parse().ok()?, block, thread, lines: lines.into(), activity: activity.into() })
    }
}

impl Driver {
    /// Has the CPU device stop any kernel of the context that runs for longer. False for a GPU.
    pub fn set_timeout(&self, context: CUcontext, timeout: Duration) -> bool {
        // SAFETY: the CPU device checks the handle.
        unsafe { self.ptxsanCtxSetTimeout(timeout.as_nanos().try_into().unwrap_or(u64::MAX), context) }.ok().is_ok()
    }

    /// The symbol of the kernel that has been running longest on the CPU device, its blocks that have ended, and all.
    pub fn running_kernel(&self) -> Option<(String, u64, u64)> {
        let (mut name, mut done, mut blocks) = ([0u8; 4096], 0, 0);
        // SAFETY: `name` is as long as we say, and the counts are valid for a write.
        unsafe { self.ptxsanGetRunningKernel(name.as_mut_ptr().cast(), name.len(), &mut done, &mut blocks) }
            .ok()
            .ok()?;
        Some((CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned(), done, blocks))
    }

    /// After a deadlock or a timeout in the context: the kernel's symbol, its module's PTX, and where its threads were.
    ///
    /// # Safety
    /// The context must live until this returns.
    pub unsafe fn stopped_threads(&self, context: CUcontext) -> Option<(String, String, Vec<StoppedThreads>)> {
        let mut texts = [std::ptr::null::<c_char>(); 3];
        // SAFETY: the device writes three C strings, which last as long as the context.
        let [kernel, ptx, places] = unsafe {
            self.ptxsanCtxGetStoppedThreads(texts.as_mut_ptr(), context).ok().ok()?;
            texts.map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        Some((kernel, ptx, places.lines().filter_map(StoppedThreads::from_line).collect()))
    }
}
