//! Checks of the ranges that the host hands to a copy, a memset or `cuMemHostRegister`.

use std::sync::atomic::Ordering;

use ptxsan_abi::shadow::Record;
use ptxsan_driver::{CUpointer_attribute, CUresult};

use super::{Allocation, Heap, Memory, Owner};
use crate::{Access, Error, Kind, Report, Result, Space, Stack};

/// Addresses below this are a null pointer plus an offset: Linux maps nothing there.
const NULL_REGION: u64 = 4096;

/// The memory that a call's argument must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Any: the driver infers the direction.
    Any,
    /// Memory that the device can reach: its own, managed or pinned.
    Device,
    /// Memory that the host can reach: its own, managed or pinned.
    Host,
    /// Host memory that is not managed, as `cuMemHostRegister` takes.
    PlainHost,
}

/// Whether the process can read `address` as ordinary memory. A driver's reserved ranges are mapped without access.
pub(crate) fn is_host_memory(address: u64) -> bool {
    let holds = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        Some(range.contains(&address) && rest.starts_with('r') && !rest.contains("/dev/nvidia"))
    };
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().any(|line| holds(line) == Some(true))
}

impl Heap {
    /// Checks `size` bytes at `address`. A bad range is reported, and is an error unless a suppression hides it.
    ///
    /// With [`Access::None`] only the kind of memory is checked. `stack` is called only for a report.
    pub fn check_range(
        &self,
        address: u64,
        size: u64,
        access: Access,
        need: Need,
        stack: impl FnOnce() -> Stack,
    ) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        let table = self.table.lock();
        let found = table.at(address).map(|found| {
            let part = table.parts.at(address).filter(|_| found.freed.is_none() && access != Access::None);
            let Some(part) = part else { return Some((fault_in(found, address, size, access, need)?, found.clone())) };
            if let Some(kind) = fault_in(found, address, size, Access::None, need) {
                return Some((kind, found.clone()));
            }
            let may_leave = found.extent.owner == Owner::Reserved;
            let (kind, part) = table.parts.fault(part, address..address.saturating_add(size), may_leave)?;
            Some((kind, part.shown(table.held(part.block)?)))
        });
        drop(table);
        let is_astray = matches!(found, None | Some(Some((Kind::OutOfBounds | Kind::UseAfterFree, _))));
        // Unknown memory that ends before the next allocation is somebody else's.
        let is_meant = |next: &Allocation| found.is_some() || address.saturating_add(size) > next.extent.base;
        let next = (is_astray && access != Access::None).then(|| self.just_before(address)).flatten().filter(is_meant);
        let (kind, space, culprit) = match found {
            _ if next.is_some() => (Kind::OutOfBounds, Space::Global, next),
            Some(None) => return Ok(()),
            Some(Some((kind, culprit))) => (kind, culprit.extent.space(), Some(culprit)),
            None if address < NULL_REGION && access != Access::None => {
                (Kind::NullPointer, if need == Need::Host { Space::Host } else { Space::Global }, None)
            }
            None if need != Need::Device || self.pageable.load(Ordering::Relaxed) || self.driver_knows(address) => {
                return Ok(());
            }
            None if is_host_memory(address) => (Kind::WrongPointerKind, Space::Host, None),
            None => match self.released_at(address) {
                Some(old) => (Kind::UseAfterFree, old.extent.space(), Some(old)),
                None => (Kind::WildPointer, Space::Global, None),
            },
        };
        let needed = if need == Need::Device { "device" } else { "host" };
        let (access, size) = if kind == Kind::WrongPointerKind { (Access::None, 0) } else { (access, size) };
        let note = culprit.as_ref().and_then(|culprit| culprit.note).map(String::from);
        self.object_to(Report {
            frames: stack().frames(),
            object: culprit.map(|culprit| culprit.object(address)),
            note: (kind == Kind::WrongPointerKind).then(|| format!("the call needs {needed} memory here")).or(note),
            ..Report::new(kind, space, access, address, size)
        })
    }

    /// Whether the range lies within an allocation that has parts.
    pub(crate) fn is_divided(&self, address: u64, size: u64) -> bool {
        let table = self.table.lock();
        let holds = |found: &Allocation| address.saturating_add(size) <= found.extent.outer().end;
        table.at(address).is_some_and(holds) && table.parts.at(address).is_some()
    }

    /// Submits a host call's report, and fails the call unless a suppression hides it.
    pub(super) fn object_to(&self, report: Report) -> Result<()> {
        if self.reporter.submit(&report) { Err(Error::Reported(Box::new(report))) } else { Ok(()) }
    }

    /// Whether `address` is the driver's, though we have no record of it.
    pub(super) fn driver_knows(&self, address: u64) -> bool {
        let mut memory_type = 0u32;
        let attribute = CUpointer_attribute::MEMORY_TYPE;
        // SAFETY: this attribute is an unsigned int.
        let status = unsafe { self.driver.cuPointerGetAttribute((&raw mut memory_type).cast(), attribute, address) };
        // Any other failure, such as a ruined context, proves nothing against the address.
        status != CUresult::INVALID_VALUE
    }
}

fn fault_in(found: &Allocation, address: u64, size: u64, access: Access, need: Need) -> Option<Kind> {
    let extent = found.extent;
    let bounds = Record { base: extent.base, size: extent.size, id: found.id, state: Record::LIVE };
    // A module's variable may be managed, and a mapping may be of host memory, which their records do not say.
    let surely_device = !matches!(extent.owner, Owner::Module | Owner::Reserved);
    let unreachable = match extent.memory {
        Memory::Device => matches!(need, Need::Host | Need::PlainHost) && surely_device,
        Memory::Managed(_) => need == Need::PlainHost,
        Memory::Pinned(_) => false,
    };
    if unreachable {
        Some(Kind::WrongPointerKind)
    } else if access == Access::None {
        None
    } else if found.freed.is_some() {
        Some(Kind::UseAfterFree)
    } else {
        (!bounds.holds(address, size) && found.live_state() == Record::LIVE).then_some(Kind::OutOfBounds)
    }
}
