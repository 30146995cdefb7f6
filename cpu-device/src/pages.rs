//! Host pages behind the device's memory: anonymous ones, and files that can be mapped twice or by another process.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;

use ptxsan_driver::CUresult;

use crate::Result;
use ptxsan_executor::Mapping;

pub const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
/// What the system clears at once where large pages are preferred.
pub const LARGE_PAGE: u64 = 2 << 20;
/// A multiple of the page size on every host.
const PAGE: u64 = 1 << 16;

/// Pages that are committed when first touched.
pub struct Pages {
    pub start: u64,
    pub len: u64,
}

/// A file of zeros, in memory.
pub fn shared_file(len: u64) -> Result<File> {
    // SAFETY: the name is a C string, and a descriptor that comes back is new and ours.
    let file = unsafe {
        let descriptor = libc::memfd_create(c"ptxsan-device-memory".as_ptr(), libc::MFD_CLOEXEC);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))
    };
    file.filter(|file| file.set_len(len).is_ok()).ok_or(CUresult::OUT_OF_MEMORY)
}

/// # Safety
/// `at` is `None`, or the range is ours to replace.
unsafe fn map(at: Option<u64>, len: u64, protection: c_int, file: Option<(c_int, &File)>) -> Result<u64> {
    let anonymous = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1);
    let (flags, descriptor) = file.map_or(anonymous, |(flags, file)| (flags, file.as_raw_fd()));
    let flags = flags | at.map_or(0, |_| libc::MAP_FIXED);
    // SAFETY: a mapping at an address of the system's choice disturbs nothing, and the caller answers for any other.
    let start = unsafe { libc::mmap(at.unwrap_or(0) as *mut c_void, len as usize, protection, flags, descriptor, 0) };
    if start == libc::MAP_FAILED { Err(CUresult::OUT_OF_MEMORY) } else { Ok(start as u64) }
}

fn prefer_large(start: u64, len: u64) {
    // SAFETY: this advice changes no contents, and one that is refused does no harm.
    unsafe { libc::madvise(start as *mut c_void, len as usize, libc::MADV_HUGEPAGE) };
}

impl Pages {
    pub fn new(len: u64, protection: c_int) -> Result<Self> {
        // SAFETY: the system chooses the address.
        unsafe { map(None, len, protection, None) }.map(|start| Self { start, len })
    }

    /// The first `len` bytes of a file that has as many.
    pub fn of_file(file: &File, len: u64) -> Result<Self> {
        // SAFETY: the system chooses the address.
        unsafe { map(None, len, READ_WRITE, Some((libc::MAP_SHARED, file))) }.map(|start| Self { start, len })
    }

    /// Puts the start of `file`, or else zeros, in place of some whole pages.
    pub fn replace(&self, offset: u64, len: u64, file: Option<&File>) -> Result {
        assert!(offset + len <= self.len);
        // SAFETY: the range is ours, stays readable and writable, and has no reference into it.
        unsafe { map(Some(self.start + offset), len, READ_WRITE, file.map(|file| (libc::MAP_SHARED, file))) }.map(drop)
    }

    /// Has the whole pages at these host addresses read as the start of `file` does, until they are written.
    pub fn copy_on_write(&self, bytes: Range<u64>, file: &File) -> Result {
        assert!(self.start <= bytes.start && bytes.end <= self.start + self.len);
        let file = Some((libc::MAP_PRIVATE | libc::MAP_NORESERVE, file));
        // SAFETY: the range is ours, stays readable and writable, and has no reference into it.
        unsafe { map(Some(bytes.start), bytes.end - bytes.start, READ_WRITE, file) }.map(drop)
    }

    /// [`Pages::discard`], for pages that may be a file's and that prefer to be large.
    pub fn renew(&self, bytes: Range<u64>) -> bool {
        let Some(Range { start, end }) = self.whole_pages(bytes) else { return false };
        let is_replaced = self.replace(start - self.start, end - start, None).is_ok();
        prefer_large(start, end - start);
        is_replaced
    }

    fn whole_pages(&self, bytes: Range<u64>) -> Option<Range<u64>> {
        let (start, end) = (bytes.start.next_multiple_of(PAGE), bytes.end / PAGE * PAGE);
        (self.start <= start && start < end && end <= self.start + self.len).then_some(start..end)
    }

    /// Has them committed [`LARGE_PAGE`] bytes at a time, which is many times cheaper.
    pub fn preferring_large(self) -> Self {
        prefer_large(self.start, self.len);
        self
    }

    /// Gives the whole pages among these host addresses back to the system. Anonymous ones then read as zeros.
    pub fn discard(&self, bytes: Range<u64>) -> bool {
        let Some(Range { start, end }) = self.whole_pages(bytes) else { return false };
        // SAFETY: the pages are ours, stay mapped, and have no reference into them.
        unsafe { libc::madvise(start as *mut c_void, (end - start) as usize, libc::MADV_DONTNEED) == 0 }
    }

    /// Zeroes anonymous pages without committing them. False, with nothing done, if they seem to be in use.
    pub fn zero_if_unused(&self, bytes: Range<u64>) -> bool {
        let mut state = 0;
        // SAFETY: the call writes one byte for the one page, and fails on an address that is not mapped.
        let mut is_unused =
            || unsafe { libc::mincore(bytes.start as *mut c_void, 1, &mut state) } == 0 && state & 1 == 0;
        (bytes.start | bytes.end).is_multiple_of(PAGE) && is_unused() && self.discard(bytes)
    }

    /// Some of the bytes, which must be readable and writable.
    pub fn mapping(self: &Arc<Self>, offset: u64, len: u64) -> Mapping {
        assert!(offset + len <= self.len);
        // SAFETY: the mapping keeps the pages, and we make no reference to their bytes.
        unsafe { Mapping::new((self.start + offset) as *mut u8, len, self.clone()) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the pages are ours, and every `Mapping` of them has gone.
        unsafe { libc::munmap(self.start as *mut c_void, self.len as usize) };
    }
}
