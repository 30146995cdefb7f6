//! The counts behind `torch.cuda.memory_allocated()` and its like, which PyTorch keeps only while it caches.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use ptxsan_driver::CUdevice;

/// PyTorch counts a tensor's bytes in multiples of this.
const BLOCK: u64 = 512;

/// A count of tensors or of bytes.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Usage {
    current: u64,
    peak: u64,
    allocated: u64,
    freed: u64,
}

/// For each device, the usage in tensors and in bytes.
static USAGE: Mutex<BTreeMap<CUdevice, [Usage; 2]>> = Mutex::new(BTreeMap::new());

/// A tensor, which is counted until this is dropped.
pub(crate) struct Counted {
    device: CUdevice,
    size: u64,
}

impl Counted {
    pub fn new(device: CUdevice, size: u64) -> Self {
        let counted = Self { device, size: size.next_multiple_of(BLOCK) };
        counted.change(|usage, amount| {
            usage.current += amount;
            usage.allocated += amount;
            usage.peak = usage.peak.max(usage.current);
        });
        counted
    }

    fn change(&self, change: impl Fn(&mut Usage, u64)) {
        let mut all = USAGE.lock();
        let [count, bytes] = all.entry(self.device).or_default();
        change(count, 1);
        change(bytes, self.size);
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.change(|usage, amount| {
            usage.current -= amount;
            usage.freed += amount;
        });
    }
}

/// The device's usage, in tensors and in bytes.
pub fn get(device: CUdevice) -> [Usage; 2] {
    USAGE.lock().get(&device).copied().unwrap_or_default()
}

/// Resets the peaks, or else the totals.
pub fn reset(device: CUdevice, peaks: bool) {
    for usage in USAGE.lock().get_mut(&device).into_iter().flatten() {
        *usage =
            if peaks { Usage { peak: usage.current, ..*usage } } else { Usage { allocated: 0, freed: 0, ..*usage } };
    }
}
