//! An event that several processes have: counters of its recordings, in a file that each maps.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::Result;
use crate::pages::{Pages, shared_file};

#[repr(C)]
struct Counters {
    recorded: AtomicU64,
    reached: AtomicU64,
    /// The process that recorded last.
    recorder: AtomicU64,
}

pub const SIZE: u64 = size_of::<Counters>() as u64;

pub struct SharedEvent {
    pub file: File,
    page: Pages,
}

impl SharedEvent {
    pub fn new() -> Result<Self> {
        Self::in_file(shared_file(SIZE)?)
    }

    /// The file must have [`SIZE`] bytes.
    pub fn in_file(file: File) -> Result<Self> {
        Pages::of_file(&file, SIZE).map(|page| Self { file, page })
    }

    fn counters(&self) -> &Counters {
        // SAFETY: the page is aligned, lives as long as `self`, and is only ever used as these atomics.
        unsafe { &*(self.page.start as *const Counters) }
    }

    /// Begins a recording, and returns its number.
    pub fn record(&self) -> u64 {
        self.counters().recorder.store(std::process::id().into(), Ordering::Release);
        self.counters().recorded.fetch_add(1, Ordering::AcqRel) + 1
    }

    pub fn reach(&self, recording: u64) {
        self.counters().reached.fetch_max(recording, Ordering::AcqRel);
    }

    pub fn latest(&self) -> u64 {
        self.counters().recorded.load(Ordering::Acquire)
    }

    /// Also true once the recorder has ended, since its work then never runs.
    pub fn has_reached(&self, recording: u64) -> bool {
        let recorder = self.counters().recorder.load(Ordering::Acquire);
        let is_gone = || std::fs::read_link(format!("/proc/{recorder}/exe")).is_err();
        self.counters().reached.load(Ordering::Acquire) >= recording || is_gone()
    }

    pub fn wait(&self, recording: u64) {
        while !self.has_reached(recording) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
