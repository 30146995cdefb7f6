//! NVTX's permissions: what kernels may do with each allocation or region, in the process, on a device or on a stream.

use std::collections::BTreeMap;
use std::ffi::c_int;

use parking_lot::Mutex;
use ptxsan_host_rt::{Operations, Permissions, Scope};

use super::memory::{Elements, fresh_handle, region_start, word};
use super::{pass_on, pass_on_all};
use crate::pools::apply_deferred;
use crate::process::CheckedProcess;

const RESET: u32 = 8;
const BIND_TO_STREAM: u32 = 2;
const ALL_DEVICES: c_int = -1;

#[repr(C)]
pub(super) struct Assignments {
    _header: [u32; 2],
    permissions: usize,
    elements: Elements<Assignment>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Assignment {
    flags: u32,
    reference_kind: u32,
    region: u64,
}

/// What each handle that was given out stands for. 0 is the process's.
static SCOPES: Mutex<BTreeMap<usize, Scope>> = Mutex::new(BTreeMap::new());

fn operations(flags: u32) -> Operations {
    (flags & 7) as Operations
}

fn with_permissions(work: impl FnOnce(&Permissions)) {
    if let Some(process) = CheckedProcess::get() {
        apply_deferred(process);
        work(&process.runtime.permissions);
    }
}

fn with_scope(handle: usize, work: impl FnOnce(&Permissions, Scope)) {
    let scope = SCOPES.lock().get(&handle).copied().or((handle == 0).then_some(Scope::Process));
    if let Some(scope) = scope {
        with_permissions(|permissions| work(permissions, scope));
    }
}

/// The other tool's handle if there is one, or else ours.
fn handle_of(scope: Scope, theirs: Option<usize>) -> usize {
    let mut scopes = SCOPES.lock();
    let known = || scopes.iter().find(|(_, known)| **known == scope).map(|(&handle, _)| handle);
    let handle = theirs.or_else(known).unwrap_or_else(fresh_handle);
    scopes.insert(handle, scope);
    handle
}

pub(super) unsafe extern "C" fn assign(domain: usize, batch: Option<&Assignments>) {
    pass_on(7, domain, word(batch));
    let Some(batch) = batch else { return };
    with_scope(batch.permissions, |permissions, scope| {
        // SAFETY: the program passes that many assignments.
        for Assignment { flags, reference_kind, region } in unsafe { batch.elements.read() } {
            match region_start(reference_kind, region) {
                Some(address) => permissions.assign(scope, address, (flags & RESET == 0).then(|| operations(flags))),
                None => permissions.cannot_assign(),
            }
        }
    });
}

pub(super) extern "C" fn create(domain: usize, excluded: u32) -> usize {
    let handle = pass_on(8, domain, excluded as usize).filter(|&theirs| theirs != 0).unwrap_or_else(fresh_handle);
    SCOPES.lock().insert(handle, Scope::Object(handle));
    with_permissions(|permissions| permissions.create(handle, operations(excluded)));
    handle
}

pub(super) extern "C" fn destroy(domain: usize, handle: usize) {
    pass_on(9, domain, handle);
    SCOPES.lock().retain(|_, scope| *scope != Scope::Object(handle));
    with_permissions(|permissions| permissions.destroy(handle));
}

pub(super) extern "C" fn reset(domain: usize, handle: usize) {
    pass_on(10, domain, handle);
    with_scope(handle, Permissions::reset);
}

pub(super) extern "C" fn bind(domain: usize, handle: usize, to: u32, excluded: u32) {
    pass_on_all(11, [domain, handle, to as usize, excluded as usize]);
    if to == BIND_TO_STREAM {
        with_permissions(|permissions| permissions.bind(handle, operations(excluded)));
    } else if let Some(process) = CheckedProcess::started() {
        process
            .reporter()
            .unchecked_call("nvtxMemPermissionsBind", "permissions for the host's own code are not enforced");
    }
}

pub(super) extern "C" fn unbind(domain: usize, from: u32) {
    pass_on(12, domain, from as usize);
    if from == BIND_TO_STREAM {
        with_permissions(Permissions::unbind);
    }
}

pub(super) extern "C" fn of_process(domain: usize) -> usize {
    handle_of(Scope::Process, pass_on(13, domain, 0))
}

pub(super) extern "C" fn of_device(domain: usize, device: c_int) -> usize {
    handle_of(Scope::Device(device), pass_on(14, domain, device as usize).filter(|&theirs| theirs != 0))
}

pub(super) extern "C" fn set_peer_access(domain: usize, handle: usize, peer: c_int, flags: u32) {
    pass_on_all(15, [domain, handle, peer as usize, flags as usize]);
    let peer = Some(peer).filter(|&peer| peer != ALL_DEVICES);
    with_scope(handle, |permissions, scope| permissions.set_peer_access(scope, peer, operations(flags)));
}
