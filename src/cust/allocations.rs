//! Allocations that the hooks alone would lose track of: those made before their context had a device, those freed from
//! another context, and those that `ptxsan run` must know of because it checks the kernels that we cannot.

use ptxsan_hooks::signature::*;
use ptxsan_hooks::{DriverTables, Request};
use ptxsan_host_rt::Memory;
use ptxsan_host_rt::driver::{CUcontext, CUresult, Interposer, MemoryKind};

use super::STATE;

/// The address, size and kind of what a call that has succeeded allocated.
fn allocated_by(request: &Request) -> Option<(u64, usize, Memory)> {
    let device = |(address, size)| (address, size, Memory::Device);
    // SAFETY: the call has just written the pitch.
    let pitched = |(to, pitch, _, rows, _): (_, *mut usize, _, usize, _)| device((to, unsafe { *pitch } * rows));
    let (address, size, memory): (*mut u64, _, _) = None
        .or(request.arguments::<cuMemAlloc>().map(device))
        .or(request.arguments::<cuMemAllocAsync>().map(|(address, size, _)| device((address, size))))
        .or(request.arguments::<cuMemAllocFromPoolAsync>().map(|(address, size, ..)| device((address, size))))
        .or(request.arguments::<cuMemAllocManaged>().map(|(to, size, flags)| (to, size, Memory::Managed(flags))))
        .or(request.arguments::<cuMemAllocHost>().map(|(to, size)| (to.cast(), size, Memory::Pinned(0))))
        .or(request.arguments::<cuMemHostAlloc>().map(|(to, size, flags)| (to.cast(), size, Memory::Pinned(flags))))
        .or(request.arguments::<cuMemAllocPitch>().map(pitched))?;
    // SAFETY: the call has just written the address.
    (size > 0).then(|| (unsafe { *address }, size, memory))
}

/// The address that a call frees.
pub(super) fn freed_by(request: &Request) -> Option<u64> {
    None.or(request.arguments::<cuMemFree>().map(|(address,)| address))
        .or(request.arguments::<cuMemFreeAsync>().map(|(address, _)| address))
        .or(request.arguments::<cuMemFreeHost>().map(|(address,)| address as u64))
}

/// Takes note of what a call that has succeeded in `context` allocated, if anything.
pub(super) fn note(request: &Request, context: CUcontext, is_checked: bool) {
    let Some((base, size, memory)) = allocated_by(request) else { return };
    if !is_checked {
        STATE.lock().early.insert(base, (context, size as u64, memory));
    } else if let Some(run) = Interposer::get() {
        let (kind, flags) = match memory {
            Memory::Device => (MemoryKind::Device, 0),
            Memory::Managed(flags) => (MemoryKind::Managed, flags),
            Memory::Pinned(flags) => (MemoryKind::Pinned, flags),
        };
        (run.allocated)(base, size as u64, kind, flags);
    }
}

/// Any thread may free, whichever `context` is current there.
pub(super) fn free(request: &Request, next: &DriverTables, context: CUcontext, address: u64) -> CUresult {
    let mut state = STATE.lock();
    let is_early = state.early.remove(&address).is_some();
    let mut sessions = state.devices.values().map(|shared| shared.session);
    let owner = sessions.find(|session| session.runtime.allocations.find(address).is_some());
    let current = state.devices.get(&context).map(|shared| shared.session);
    drop(state);
    let status = match owner.or(current) {
        Some(session) if !is_early => request.check(session, next),
        _ => request.forward(next),
    };
    match owner.filter(|_| status == CUresult::SUCCESS) {
        Some(session) if is_early => session.runtime.allocations.forget(address),
        Some(_) => Interposer::get().into_iter().for_each(|run| (run.freed)(address)),
        None => {}
    }
    status
}
