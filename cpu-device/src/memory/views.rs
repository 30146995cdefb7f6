//! What each device's kernels can reach. A view lacks other devices' memory unless that is granted.

use std::collections::BTreeSet;
use std::ffi::c_uint;

use ptxsan_driver::{CUcontext, CUdevice, CUmemoryPool};

use super::{Allocation, Kind, Memory};

const REGISTER_READ_ONLY: c_uint = 8;

/// Whose memory a [`Grant`] is to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Context(CUcontext),
    Pool(CUmemoryPool),
}

/// A device's access to another's memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub source: Source,
    pub device: CUdevice,
    /// The context that it ends with, if any.
    pub holder: CUcontext,
}

impl Memory {
    /// Maps the allocation for exactly the devices that may access it. For `cuMemMap`, `cuMemSetAccess` decides that.
    pub(super) fn update_views(&self, grants: &BTreeSet<Grant>, allocation: &Allocation) {
        let source = match allocation.kind {
            Kind::Mapped => return,
            Kind::Pooled(pool) => Source::Pool(pool),
            _ => Source::Context(allocation.context),
        };
        for device in self.devices() {
            let is_granted = || grants.iter().any(|grant| (grant.source, grant.device) == (source, device));
            if device == allocation.device || allocation.kind.host_can_touch() || is_granted() {
                let read_only = matches!(allocation.kind, Kind::Registered(flags) if flags & REGISTER_READ_ONLY != 0);
                self.map_in_view(allocation, device, !read_only);
            } else {
                self.unmap_from_view(allocation, device);
            }
        }
    }

    /// Lets a device's kernels reach an allocation. If they can already, nothing changes.
    pub fn map_in_view(&self, allocation: &Allocation, device: CUdevice, writable: bool) {
        if let Some(bytes) = self.space.translate(allocation.base, allocation.padded()) {
            let _ = self.view(device).map(allocation.base, if writable { bytes } else { bytes.read_only() });
        }
    }

    pub fn unmap_from_view(&self, allocation: &Allocation, device: CUdevice) {
        self.view(device).unmap(allocation.base, allocation.padded());
    }

    pub fn is_visible(&self, address: u64, device: CUdevice) -> bool {
        self.view(device).translate(address, 1).is_some()
    }

    /// Gives or takes a grant, and says whether that is a change.
    pub fn set_grant(&self, grant: Grant, given: bool) -> bool {
        let mut grants = self.grants.write();
        let changed = if given { grants.insert(grant) } else { grants.remove(&grant) };
        if changed {
            self.live.read().all().for_each(|allocation| self.update_views(&grants, allocation));
        }
        changed
    }

    pub fn has_grant(&self, grant: Grant) -> bool {
        self.grants.read().contains(&grant)
    }
}
