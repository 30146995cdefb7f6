//! What is wrong with an access, if anything, and which object to blame.

use core::ops::Range;

use ptxsan_abi::check::{Access, Operation, Origin, Space};
use ptxsan_abi::heap::BlockId;
use ptxsan_abi::ring::{Ambiguity, Fault};
use ptxsan_abi::shadow::{Record, holds};

use crate::case::{Case, get, set};
use crate::context::{Context, setting};
use crate::shadow::Allocation;
use crate::{blocks, machine};

/// Addresses this close to 0, on either side, count as null.
const NULL_REACH: u64 = 1 << 16;
/// In a cluster, the bits of a shared address above these name the block.
pub const SHARED_OFFSET_MASK: u32 = (1 << 24) - 1;
/// Cooperative groups keep a size and a barrier in the driver's workspace.
pub const GRID_WORKSPACE_SIZE: u64 = 64;
/// This much of a heap block's redzone counts as being before the next block.
const BEFORE_A_BLOCK: u64 = 8;
/// Linux gives a process no address of more bits than this, unless it asks.
const HOST_ADDRESS_BITS: u32 = 48;

/// Of a generic address.
#[inline(always)]
pub fn is_near_null(address: u64) -> bool {
    address.wrapping_add(NULL_REACH) < 2 * NULL_REACH
}

/// The distance of an address in `space` from the base of a symbol.
pub fn offset_in_symbol(address: u64, base: u64, space: Space) -> i64 {
    let distance = address.wrapping_sub(base);
    // The other spaces have 32-bit addresses, whatever the width of the register.
    if space == Space::Generic { distance as i64 } else { i64::from(distance as i32) }
}

/// Whether the access changes constant memory or the kernel's parameters, which no kernel may.
#[inline(always)]
pub fn writes_constant(access: Access, address: u64) -> bool {
    access.is_generic_write() && machine::is_constant(address)
}

impl Case {
    /// Returns the fault, and fills in the report's account of the object. With no fault, the report's code is 0 or an
    /// [`Ambiguity`].
    #[inline(never)]
    pub fn judge(self, context: Context) -> Option<Fault> {
        self.blame_nothing();
        set!(self, report.fault = 0);
        set!(self, report.counter = 0);
        set!(self, report.space = self.access().space() as u32);
        if get!(self, origin) == Origin::UNDESCRIBED {
            set!(self, report.fault = Ambiguity::Undescribed as u32);
            return None;
        }
        if self.size() == 0 || get!(self, origin) == Origin::DRIVER {
            return None;
        }
        if get!(self, origin) == Origin::DESTROYED {
            return Some(Fault::UseAfterFree);
        }
        if get!(self, origin) == Origin::RETURNED {
            set!(self, report.space = Space::Local as u32);
            return Some(Fault::UseAfterFree);
        }
        if let Some((index, size)) = get!(self, origin).as_symbol() {
            return self.judge_symbol(index, size);
        }
        let address = self.address();
        let (space, shared) = match self.access().space() {
            Space::Shared => (Space::Shared, Some(address as u32)),
            Space::Generic if machine::is_shared(address) => (Space::Shared, Some(machine::to_shared(address))),
            Space::Generic if machine::is_local(address) => (Space::Local, None),
            Space::Generic if machine::is_constant(address) => match self.is_from_start(context) {
                true => return self.judge_global(context),
                false => (Space::Const, None),
            },
            Space::Generic if machine::is_global(address) => return self.judge_global(context),
            // All that is left is the shared memory of another block of the cluster.
            Space::Generic if self.access().is_mapped_to_own_cta() => (Space::Shared, Some(u32::MAX)),
            Space::Generic => (Space::Shared, None),
            space => (space, None),
        };
        set!(self, report.space = space as u32);
        // nvcc takes a pointer that a kernel finds in its arguments' memory for global, as one from the host must be.
        if self.access().is_global() && space != Space::Const {
            Some(if space == Space::Local { Fault::UseAfterFree } else { Fault::WildPointer })
        } else if shared.is_some_and(|address| !self.is_in_shared_window(address)) {
            Some(Fault::OutOfBounds)
        } else if space == Space::Const && self.access().is_generic_write() {
            Some(Fault::WildPointer)
        } else {
            self.misalignment()
        }
    }

    /// Whether the address lies at or behind a root that is the start of an allocation. A `__constant__` variable is one
    /// once the host has its address.
    #[inline(never)]
    fn is_from_start(self, context: Context) -> bool {
        let root = self.root().filter(|&root| root <= self.address()).and_then(|root| context.lookup(root));
        root.is_some_and(|root| root.base() == get!(self, base))
    }

    fn misalignment(self) -> Option<Fault> {
        (!self.access().is_aligned(self.address())).then_some(Fault::Misaligned)
    }

    fn is_near_null(self) -> bool {
        self.access().space() == Space::Generic && is_near_null(self.address())
    }

    /// The verdict on an access at the report's offset in an object of the report's size.
    #[inline(never)]
    fn judge_offset(self) -> Option<Fault> {
        if holds(get!(self, report.object_size), get!(self, report.offset) as u64, self.size()) {
            self.misalignment()
        } else if self.is_near_null() {
            self.blame_nothing();
            Some(Fault::NullPointer)
        } else {
            Some(Fault::OutOfBounds)
        }
    }

    #[inline(always)]
    pub fn judge_symbol(self, index: u32, size: u64) -> Option<Fault> {
        set!(self, report.symbol = index + 1);
        set!(self, report.object_size = size);
        set!(self, report.through_root = 1);
        set!(self, report.offset = offset_in_symbol(self.address(), get!(self, base), self.access().space()));
        let fault = self.judge_offset();
        fault.or(writes_constant(self.access(), self.address()).then_some(Fault::WildPointer))
    }

    /// The verdict on an access whose root, as the host has found, can only stand for the allocation that starts there.
    #[inline(always)]
    pub fn judge_from_start(self, context: Context) -> Option<Fault> {
        set!(self, origin = Origin::POINTER);
        set!(self, hit = context.lookup_in_shadow(self.address()).map_or(0, Allocation::address));
        let Some(root) = context.lookup_in_shadow(get!(self, base)) else { return Some(Fault::WildPointer) };
        set!(self, blamed = root.address());
        self.blame(root);
        self.name_landing();
        self.judge_offset()
    }

    /// With no symbol to go by, any byte of the block's shared memory will do.
    #[inline(never)]
    fn is_in_shared_window(self, address: u32) -> bool {
        let is_inside = |Range { start, end }: Range<u32>| {
            let [size, offset] = [end, address].map(|at| u64::from(at.wrapping_sub(start) & SHARED_OFFSET_MASK));
            holds(size, offset, self.size())
        };
        let is_elsewhere =
            self.access().is_mapped_to_own_cta() && (address ^ machine::shared_end()) > SHARED_OFFSET_MASK;
        !is_elsewhere
            && (is_inside(0..machine::shared_end())
                || self.access().may_use_reserved_shared() && is_inside(machine::reserved_shared()))
    }

    #[inline(never)]
    fn judge_global(self, context: Context) -> Option<Fault> {
        let hit = context.lookup(self.address());
        set!(self, hit = hit.map_or(0, Allocation::address));
        self.follow_terms(context);
        self.note_start_or_end(context);
        let Some(blamed) = self.object(context) else {
            return if self.may_be_unlisted(context) {
                self.misalignment()
            } else if self.is_near_null() || self.root() == Some(0) {
                Some(Fault::NullPointer)
            } else {
                Some(Fault::WildPointer)
            };
        };
        set!(self, blamed = blamed.address());
        self.blame(blamed);
        self.judge_blamed(context)
    }

    /// Notes an access to the allocation that ends at the root, if a live one also starts there.
    #[inline(never)]
    fn note_start_or_end(self, context: Context) -> Option<()> {
        self.inside().filter(|hit| self.root() == Some(hit.base() + hit.size()) && hit.state() != Record::PIECE)?;
        let next = context.lookup(get!(self, base)).filter(|next| next.base() == get!(self, base))?;
        matches!(next.state(), Record::LIVE | Record::ORDERED)
            .then(|| set!(self, report.fault = Ambiguity::StartOrEnd as u32))
    }

    #[inline(never)]
    fn judge_blamed(self, context: Context) -> Option<Fault> {
        let blamed = || Allocation::at(get!(self, blamed));
        self.name_landing();
        if blamed()?.state() == Record::FREED && blamed()?.holds(self.address(), 1) {
            return Some(Fault::UseAfterFree);
        }
        let fault = if self.spans_pieces(context) { self.misalignment() } else { self.judge_offset() };
        // A free on another stream may have run since the look above.
        if fault.is_none() && matches!(blamed()?.state(), Record::ORDERED | Record::FREED) {
            self.log_use(context);
        }
        fault.or_else(|| self.denial())
    }

    /// The fault of an access that the blamed allocation denies.
    #[inline(never)]
    fn denial(self) -> Option<Fault> {
        let blamed = Allocation::at(get!(self, blamed)).filter(|blamed| BlockId::of(blamed.id()).is_none())?;
        let bit = match self.access().operation() {
            Operation::Read => 1,
            Operation::Write => 2,
            Operation::Atomic => 4,
        };
        (blamed.denied() & bit != 0).then_some(Fault::WildPointer)
    }

    /// Names the live allocation in which the access lands, if another is to blame.
    #[inline(never)]
    fn name_landing(self) {
        let is_other = |other: &Allocation| other.address() != get!(self, blamed) && other.state() != Record::FREED;
        if let Some(other) = self.inside().filter(is_other) {
            let landing = |block: BlockId| block.landing(other.size(), self.address() - other.base());
            set!(self, report.landed_in = BlockId::of(other.id()).map_or_else(|| other.id(), landing));
        }
    }

    /// The allocation whose bytes hold the address.
    pub fn inside(self) -> Option<Allocation> {
        Allocation::at(get!(self, hit)).filter(|hit| hit.holds(self.address(), 1))
    }

    /// The allocation that the access is meant for, as far as one can tell.
    #[inline(never)]
    fn object(self, context: Context) -> Option<Allocation> {
        let root = self.root().and_then(|root| context.lookup(root)).filter(|&root| self.comes_from(root));
        set!(self, root = root.map_or(0, Allocation::address));
        let (root, hit) = (|| Allocation::at(get!(self, root)), || Allocation::at(get!(self, hit)));
        if root() != hit() && root().is_some_and(|root| self.is_certain_of(root, context)) {
            return root();
        }
        if hit().is_none() && self.may_be_unlisted(context) {
            return None;
        }
        let is_next_block = |next: &Allocation| BlockId::of(next.id()).is_some() && next.base() > self.address();
        let next_block = || context.lookup(self.address().wrapping_add(BEFORE_A_BLOCK)).filter(is_next_block);
        self.inside().or_else(root).or_else(next_block).or_else(hit)
    }

    /// Fills in the report's account of the object.
    #[inline(never)]
    pub fn blame(self, allocation: Allocation) {
        set!(self, report.allocation = allocation.id());
        set!(self, report.offset = self.address().wrapping_sub(allocation.base()) as i64);
        set!(self, report.object_size = allocation.size());
        set!(self, report.through_root = self.comes_from(allocation).into());
    }

    /// Whether the access starts in a piece, and every byte of it is live, in that piece or those that follow.
    #[inline(never)]
    fn spans_pieces(self, context: Context) -> bool {
        let mut found = Allocation::at(get!(self, blamed));
        set!(self, next = self.address());
        while let Some(piece) = found.filter(|piece| piece.state() == Record::PIECE && piece.holds(get!(self, next), 1))
        {
            set!(self, next = piece.base() + piece.size());
            if get!(self, next) - self.address() >= self.size() {
                return true;
            }
            found = context.lookup(get!(self, next));
        }
        false
    }

    /// Whether the address was derived from a pointer into `allocation`, or to its end.
    fn comes_from(self, allocation: Allocation) -> bool {
        self.root().is_some_and(|root| allocation.holds(root, 0))
    }

    /// Whether the root can only stand for `allocation`: it is the exact base, and if the address is below it, not also
    /// the end of another object. A pool hands freed bytes out again, so a pointer to just before a live piece may well
    /// equal the base of a freed one.
    #[inline(never)]
    fn is_certain_of(self, allocation: Allocation, context: Context) -> bool {
        let before = || get!(self, base).wrapping_sub(1);
        let another_may_end_here = || match context.lookup(before()) {
            Some(other) => other.holds(before(), 1),
            None => blocks::may_be_untracked(context, before()),
        };
        get!(self, base) == allocation.base()
            && allocation.state() != Record::PIECE
            && (allocation.state() != Record::FREED || self.inside().is_none())
            && (self.address() >= get!(self, base) || !another_may_end_here())
    }

    /// Whether an address that the shadow does not know may be good all the same.
    #[inline(never)]
    fn may_be_unlisted(self, context: Context) -> bool {
        if self.is_near_null() {
            return false;
        }
        if blocks::may_be_untracked(context, self.address())
            || self.address().wrapping_sub(machine::grid_workspace()) < GRID_WORKSPACE_SIZE
        {
            return true;
        }
        let may_be_pageable = setting!(context, pageable) != 0 && self.address() >> HOST_ADDRESS_BITS == 0;
        if may_be_pageable {
            set!(self, report.fault = Ambiguity::WildOrPageable as u32);
        }
        may_be_pageable
    }
}
