//! What bulk copies and tensor copies share: moving long runs of bytes, and telling an observer of them.

use ptxsan_ptx::Op;
use ptxsan_ptx::op::{AccessKind, BulkCopy, Order, Scope, Space};

use crate::context::{Context, Stop};
use crate::observer::{Event, Location, MemoryAccess};
use crate::registers::Row;

/// An address, and its space.
pub type Pointer = (Space, u64);

/// One thread's copy, at a line.
#[derive(Clone, Copy)]
pub struct Issue {
    pub copy: BulkCopy,
    pub lane: usize,
    pub line: u32,
}

impl Issue {
    pub fn by(self) -> (usize, u32) {
        (self.lane, self.line)
    }
}

impl Context<'_> {
    /// Appends `size` bytes of memory to `bytes`.
    pub fn read_run(
        &mut self,
        (space, start): Pointer,
        size: u64,
        bytes: &mut Vec<u8>,
        lane: usize,
    ) -> Result<(), Stop> {
        let mut done = 0;
        while done < size {
            let (source, length) = self.run_at(space, start.wrapping_add(done), size - done, AccessKind::Read, lane)?;
            // SAFETY: `run_at` vouches for that many bytes, and the slice lasts no longer than the copy.
            bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(source, length) });
            done += length as u64;
        }
        Ok(())
    }

    /// The bytes count as defined.
    pub fn write_run(&mut self, (space, start): Pointer, bytes: &[u8], lane: usize) -> Result<(), Stop> {
        let mut left = bytes;
        while !left.is_empty() {
            let address = start.wrapping_add((bytes.len() - left.len()) as u64);
            let (target, length) = self.run_at(space, address, left.len() as u64, AccessKind::Write, lane)?;
            self.define_bytes((space, address), length as u64);
            // SAFETY: `run_at` vouches for that many bytes, which are no more than are left.
            unsafe { target.copy_from_nonoverlapping(left.as_ptr(), length) };
            left = &left[length..];
        }
        Ok(())
    }

    /// The copy is about to signal this mbarrier. Its accesses, which follow, end with that phase.
    pub fn tell_signal(&mut self, issue: Issue, mbarrier: Pointer) {
        self.tell_access(issue, AccessKind::Atomic, (mbarrier, 8), &[], true);
    }

    /// The copy reads these bytes.
    pub fn tell_read(&mut self, issue: Issue, start: Pointer, size: u64) {
        self.tell_access(issue, AccessKind::Read, (start, size), &[], false);
    }

    /// The copy stores these bytes, or combines them with what is there.
    pub fn tell_write(&mut self, issue: Issue, start: Pointer, bytes: &[u8]) {
        let (kind, stored) =
            if issue.copy.reduction.is_some() { (AccessKind::Atomic, &[][..]) } else { (AccessKind::Write, bytes) };
        self.tell_access(issue, kind, (start, bytes.len() as u64), stored, false);
    }

    fn tell_access(
        &mut self,
        issue: Issue,
        kind: AccessKind,
        (start, size): (Pointer, u64),
        stored: &[u8],
        is_mbarrier: bool,
    ) {
        let (base, offset) = match self.location(start.0, start.1).filter(|_| self.observer.is_some() && size > 0) {
            Some(Location::Global(address)) => (Location::Global(address >> 32 << 32), address as u32),
            Some(Location::Shared { rank, offset }) => (Location::Shared { rank, offset: 0 }, offset),
            None => return,
        };
        let (op, offsets) = (Op::BulkCopy(issue.copy), &Row::splat(offset));
        let mut access = MemoryAccess::asynchronous(op, kind, issue.copy.completion, (base, offsets), size as u32);
        if is_mbarrier {
            access = MemoryAccess {
                order: Order::Release,
                scope: Some(Scope::Cluster),
                completion: None,
                is_mbarrier,
                ..access
            };
        } else if kind == AccessKind::Atomic {
            access = MemoryAccess { order: Order::Relaxed, scope: Some(Scope::Gpu), ..access };
        }
        let is_in_host_memory = kind != AccessKind::Read && start.0 == Space::Global && self.is_host_memory(start.1);
        self.tell(1 << issue.lane, issue.line, &Event::Access(MemoryAccess { stored, is_in_host_memory, ..access }));
    }
}
