//! How much memory graphs have. The heap allocates most of it in the driver's place, so its share is added to the answers.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use ptxsan_driver::{CUdevice, CUgraphMem_attribute};

use crate::call::{Call, Status};

/// The most that the heap has had for graphs, by device and attribute.
static PEAKS: Mutex<BTreeMap<(CUdevice, u32), u64>> = Mutex::new(BTreeMap::new());

/// Raises the peaks, and gives the usage now. Call it before a graph or an executable is destroyed.
pub fn sample(call: &Call) -> BTreeMap<CUdevice, u64> {
    let (usage, mut peaks) = (call.session.runtime.allocations.graph_usage(), PEAKS.lock());
    for (&device, &now) in &usage {
        for attribute in [CUgraphMem_attribute::USED_MEM_HIGH, CUgraphMem_attribute::RESERVED_MEM_HIGH] {
            let peak = peaks.entry((device, attribute.0)).or_default();
            *peak = now.max(*peak);
        }
    }
    usage
}

pub unsafe fn read(call: &Call, device: CUdevice, attribute: CUgraphMem_attribute, value: *mut u64) -> Status {
    call.forward()?;
    let now = sample(call).remove(&device);
    let ours = PEAKS.lock().get(&(device, attribute.0)).copied().or(now).unwrap_or(0);
    // SAFETY: the driver has just written 64 bits there.
    unsafe { value.write_unaligned(value.read_unaligned() + ours) };
    Ok(())
}

/// A peak can only be reset.
pub fn reset(call: &Call, device: CUdevice, attribute: CUgraphMem_attribute) -> Status {
    call.forward()?;
    PEAKS.lock().remove(&(device, attribute.0));
    Ok(())
}
