//! A range of device addresses, and as many of the host's pages behind them.

use std::sync::Arc;

use ptxsan_driver::CUresult;

use super::GRANULE;
use crate::Result;
use crate::pages::{Pages, READ_WRITE};
use ptxsan_executor::Heap;

pub struct Arena {
    pub(super) addresses: Pages,
    pub(super) bytes: Arc<Pages>,
    pub(super) pieces: Heap,
}

impl Arena {
    pub(super) fn new(span: u64) -> Result<Self> {
        let addresses = Pages::new(span + GRANULE, libc::PROT_NONE)?;
        let start = addresses.start.next_multiple_of(GRANULE);
        let bytes = Arc::new(Pages::new(addresses.len, READ_WRITE)?.preferring_large());
        Ok(Self { addresses, bytes, pieces: Heap::new(start..start + span) })
    }

    pub fn take(&self, size: u64, alignment: u64) -> Result<u64> {
        self.pieces.allocate_aligned(size, alignment).ok_or(CUresult::OUT_OF_MEMORY)
    }

    pub fn give_back(&self, base: u64) {
        self.pieces.release(base);
    }

    pub(super) fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.addresses.start)
    }

    pub(super) fn holds(&self, address: u64) -> bool {
        self.offset_of(address) < self.addresses.len
    }
}
