//! What is wrong with an access, if anything, and which object to blame.

use ptxsan_abi::check::{Origin, Space};
use ptxsan_abi::ring::Fault;
use ptxsan_abi::shadow::{Record, holds};

use crate::case::{Case, get, set};
use crate::shadow::{Allocation, Context};
use crate::{heap, machine};

/// Addresses this close to 0, on either side, count as null.
const NULL_REACH: u64 = 1 << 16;
/// The bytes that the driver keeps for itself beside a block's shared memory, with room for their alignment.
const RESERVED_SHARED: u64 = 2048;
/// In a cluster, the bits of a shared address above these name the block.
const SHARED_OFFSET_MASK: u32 = (1 << 24) - 1;
/// Cooperative groups keep a size and a barrier in the driver's workspace.
const GRID_WORKSPACE_SIZE: u64 = 64;
/// Linux gives a process no address of more bits than this, unless it asks.
const HOST_ADDRESS_BITS: u32 = 48;

/// The distance of an address in `space` from the base of a symbol.
pub fn offset_in_symbol(address: u64, base: u64, space: Space) -> i64 {
    let distance = address.wrapping_sub(base);
    // The other spaces have 32-bit addresses, whatever the width of the register.
    if space == Space::Generic { distance as i64 } else { i64::from(distance as i32) }
}

impl Case {
    /// Returns the fault, and fills in the report's account of the object.
    #[inline(always)]
    pub fn judge(self, context: Context) -> Option<Fault> {
        self.blame_nothing();
        set!(self, report.landed_in = 0);
        set!(self, report.space = self.access().space() as u32);
        if self.size() == 0 || get!(self, origin) == Origin::DRIVER {
            return None;
        }
        if let Some((index, size)) = get!(self, origin).as_symbol() {
            return self.judge_symbol(index, size);
        }
        let address = self.address();
        let (space, shared) = match self.access().space() {
            Space::Shared => (Space::Shared, Some(address as u32)),
            Space::Generic if machine::is_shared(address) => (Space::Shared, Some(machine::to_shared(address))),
            Space::Generic if machine::is_local(address) => (Space::Local, None),
            Space::Generic if machine::is_constant(address) => (Space::Const, None),
            Space::Generic if machine::is_global(address) => return self.judge_global(context),
            // All that is left is the shared memory of another block of the cluster.
            Space::Generic => (Space::Shared, None),
            space => (space, None),
        };
        set!(self, report.space = space as u32);
        if shared.is_some_and(|address| !self.is_in_shared_window(address)) {
            Some(Fault::OutOfBounds)
        } else {
            self.misalignment()
        }
    }

    pub fn blame_nothing(self) {
        set!(self, report.allocation = 0);
        set!(self, report.symbol = 0);
        set!(self, report.offset = 0);
        set!(self, report.object_size = 0);
        set!(self, report.through_root = 0);
    }

    fn misalignment(self) -> Option<Fault> {
        (!self.access().is_aligned(self.address())).then_some(Fault::Misaligned)
    }

    fn is_near_null(self) -> bool {
        self.access().space() == Space::Generic && self.address().wrapping_add(NULL_REACH) < 2 * NULL_REACH
    }

    /// The verdict on an access at the report's offset in an object of the report's size.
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

    fn judge_symbol(self, index: u32, size: u64) -> Option<Fault> {
        set!(self, report.symbol = index + 1);
        set!(self, report.object_size = size);
        set!(self, report.through_root = 1);
        set!(self, report.offset = offset_in_symbol(self.address(), get!(self, base), self.access().space()));
        self.judge_offset()
    }

    /// With no symbol to go by, any byte of the block's shared memory will do.
    fn is_in_shared_window(self, address: u32) -> bool {
        let reserved = if self.access().may_use_reserved_shared() { RESERVED_SHARED } else { 0 };
        let size = u64::from(machine::shared_end() & SHARED_OFFSET_MASK) + reserved;
        holds(size, (address & SHARED_OFFSET_MASK).into(), self.size())
    }

    #[inline(always)]
    fn judge_global(self, context: Context) -> Option<Fault> {
        let root = self.root().and_then(|root| context.lookup(root)).filter(|&root| self.comes_from(root));
        let is_certain = root.is_some_and(|root| self.is_certain_of(root, context));
        let hit = context.lookup(self.address());
        let inside = hit.filter(|hit| hit.holds(self.address(), 1));
        if !is_certain && hit.is_none() && self.may_be_unlisted(context) {
            return self.misalignment();
        }
        let Some(blamed) = (if is_certain { root } else { inside.or(root).or(hit) }) else {
            return Some(if self.is_near_null() || self.root() == Some(0) {
                Fault::NullPointer
            } else {
                Fault::WildPointer
            });
        };
        if let Some(other) = inside.filter(|&other| other != blamed && other.state() != Record::FREED) {
            set!(self, report.landed_in = other.id());
        }
        set!(self, report.allocation = blamed.id());
        set!(self, report.offset = self.address().wrapping_sub(blamed.base()) as i64);
        set!(self, report.object_size = blamed.size());
        set!(self, report.through_root = self.comes_from(blamed).into());
        if blamed.state() == Record::FREED && blamed.holds(self.address(), 1) {
            return Some(Fault::UseAfterFree);
        }
        let fault = if self.spans_pieces(blamed, context) { self.misalignment() } else { self.judge_offset() };
        if fault.is_none() && blamed.state() == Record::ORDERED {
            self.log_use(context);
        }
        fault
    }

    /// Whether the access starts in `piece`, and every byte of it is live, in that piece or those that follow.
    #[inline(always)]
    fn spans_pieces(self, mut piece: Allocation, context: Context) -> bool {
        let mut next = self.address();
        while piece.state() == Record::PIECE && piece.holds(next, 1) {
            next = piece.base() + piece.size();
            if next - self.address() >= self.size() {
                return true;
            }
            let Some(following) = context.lookup(next) else { break };
            piece = following;
        }
        false
    }

    /// Whether the address was derived from a pointer into `allocation`, or to its end.
    fn comes_from(self, allocation: Allocation) -> bool {
        self.root().is_some_and(|root| allocation.holds(root, 0))
    }

    /// Whether the root can only stand for `allocation`: it is the exact base, and if the address is below it, not also
    /// the end of another object.
    fn is_certain_of(self, allocation: Allocation, context: Context) -> bool {
        let ends_here =
            |before: Allocation| before != allocation && before.base().wrapping_add(before.size()) == get!(self, base);
        get!(self, base) == allocation.base()
            && allocation.state() != Record::PIECE
            && (self.address() >= get!(self, base)
                || !context.lookup(get!(self, base).wrapping_sub(1)).is_some_and(ends_here))
    }

    /// Whether an address that the shadow does not know may be good all the same.
    fn may_be_unlisted(self, context: Context) -> bool {
        // SAFETY: the control block outlives the module, and this field never changes.
        let pageable = unsafe { (*context.control()).pageable } != 0;
        !self.is_near_null()
            && (pageable && self.address() >> HOST_ADDRESS_BITS == 0
                || heap::holds(context, self.address())
                || self.address().wrapping_sub(machine::grid_workspace()) < GRID_WORKSPACE_SIZE)
    }
}
