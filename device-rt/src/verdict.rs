//! What is wrong with an access, if anything, and which object to blame.

use ptxsan_abi::check::{Access, Origin, Space};
use ptxsan_abi::ring::Fault;
use ptxsan_abi::shadow::Record;

use crate::shadow::{Context, Reads};
use crate::{heap, machine};

/// Addresses this close to 0, on either side, count as null.
const NULL_REACH: u64 = 1 << 16;
/// No processor has addresses of more bits than this.
const WIDEST_ADDRESS: u32 = 57;
/// The bytes that the driver keeps for itself beside a block's shared memory, with room for their alignment.
const RESERVED_SHARED: u64 = 2048;
/// In a cluster, the bits of a shared address above these name the block.
const SHARED_OFFSET_MASK: u32 = (1 << 24) - 1;
/// Cooperative groups keep a size and a barrier in the driver's workspace.
const GRID_WORKSPACE_SIZE: u64 = 64;

/// One execution of an access.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub address: u64,
    pub size: u64,
    pub access: Access,
    pub base: u64,
    pub origin: Origin,
}

/// A fault and its object. The fields are those of a report.
#[derive(Clone, Copy)]
pub struct Finding {
    pub fault: Fault,
    pub space: Space,
    pub allocation: u64,
    pub landed_in: u64,
    pub symbol: u32,
    pub offset: i64,
    pub object_size: u64,
    pub through_root: bool,
}

impl Finding {
    fn bare(fault: Fault, space: Space) -> Self {
        Self { fault, space, allocation: 0, landed_in: 0, symbol: 0, offset: 0, object_size: 0, through_root: false }
    }
}

fn is_near_null(address: u64) -> bool {
    address.wrapping_add(NULL_REACH) < 2 * NULL_REACH
}

impl Attempt {
    #[inline(always)]
    fn misalignment(&self) -> Option<Fault> {
        (!self.access.is_aligned(self.address)).then_some(Fault::Misaligned)
    }

    /// Whether the address was derived from a pointer into `record`, or to its end.
    #[inline(always)]
    fn comes_from(&self, record: &Record) -> bool {
        self.origin == Origin::POINTER && record.holds(self.base, 0)
    }

    /// The quick way to say yes to most accesses. False means only that [`Attempt::judge`] must look.
    #[inline(always)]
    pub fn is_plainly_fine(&self, context: Context) -> bool {
        if let Some((index, size)) = self.origin.as_symbol() {
            return self.judge_symbol(index, size).is_none();
        }
        self.access.space() == Space::Generic
            && self.misalignment().is_none()
            && context.lookup(self.address, Reads::Cached).is_some_and(|record| {
                record.state != Record::FREED
                    && record.holds(self.address, self.size)
                    && (self.origin != Origin::POINTER || self.comes_from(&record))
            })
    }

    #[inline(always)]
    pub fn judge(&self, context: Context) -> Option<Finding> {
        if self.size == 0 || self.origin == Origin::DRIVER {
            return None;
        }
        if let Some((index, size)) = self.origin.as_symbol() {
            return self.judge_symbol(index, size);
        }
        let space = match self.access.space() {
            Space::Shared => return self.judge_shared(self.address as u32),
            Space::Generic if machine::is_shared(self.address) => {
                return self.judge_shared(machine::to_shared(self.address));
            }
            Space::Generic if machine::is_local(self.address) => Space::Local,
            Space::Generic if machine::is_constant(self.address) => Space::Const,
            Space::Generic if machine::is_global(self.address) => return self.judge_global(context),
            // All that is left is the shared memory of another block of the cluster.
            Space::Generic => Space::Shared,
            space => space,
        };
        Some(Finding::bare(self.misalignment()?, space))
    }

    #[inline(always)]
    fn judge_symbol(&self, index: u32, object_size: u64) -> Option<Finding> {
        let space = self.access.space();
        let distance = self.address.wrapping_sub(self.base);
        // The other spaces have 32-bit addresses, whatever the width of the register.
        let offset = if space == Space::Generic { distance as i64 } else { i64::from(distance as i32) };
        let symbol = Record { base: 0, size: object_size, id: 0, state: Record::LIVE };
        let fault = if symbol.holds(offset as u64, self.size) {
            self.misalignment()?
        } else if space == Space::Generic && is_near_null(self.address) {
            return Some(Finding::bare(Fault::NullPointer, space));
        } else {
            Fault::OutOfBounds
        };
        Some(Finding { symbol: index + 1, offset, object_size, through_root: true, ..Finding::bare(fault, space) })
    }

    /// With no symbol to go by, any byte of the block's shared memory will do.
    #[inline(always)]
    fn judge_shared(&self, address: u32) -> Option<Finding> {
        let reserved = if self.access.may_use_reserved_shared() { RESERVED_SHARED } else { 0 };
        let size = u64::from(machine::shared_end() & SHARED_OFFSET_MASK) + reserved;
        let window = Record { base: 0, size, id: 0, state: Record::LIVE };
        let inside = window.holds((address & SHARED_OFFSET_MASK).into(), self.size);
        Some(Finding::bare(if inside { self.misalignment()? } else { Fault::OutOfBounds }, Space::Shared))
    }

    #[inline(always)]
    fn judge_global(&self, context: Context) -> Option<Finding> {
        let root = if self.origin == Origin::POINTER { context.lookup(self.base, Reads::Fresh) } else { None };
        let root = root.filter(|root| self.comes_from(root));
        let hit = context.lookup(self.address, Reads::Fresh);
        let inside = hit.filter(|hit| hit.holds(self.address, 1));
        let landed = inside.filter(|hit| hit.state != Record::FREED && hit.holds(self.address, self.size));

        let (record, landed_in) = match root {
            Some(root) if is_certain_root(context, self.base, &root) => (root, landed.map_or(0, |hit| hit.id)),
            _ if hit.is_none() && self.may_be_unlisted(context) => {
                return Some(Finding::bare(self.misalignment()?, Space::Generic));
            }
            _ => match inside.or(root).or(hit) {
                Some(record) => (record, 0),
                None => {
                    let null = is_near_null(self.address) || (self.origin == Origin::POINTER && self.base == 0);
                    return Some(Finding::bare(
                        if null { Fault::NullPointer } else { Fault::WildPointer },
                        Space::Generic,
                    ));
                }
            },
        };
        let fault = if record.state == Record::FREED && record.holds(self.address, 1) {
            Fault::UseAfterFree
        } else if record.holds(self.address, self.size) {
            self.misalignment()?
        } else if is_near_null(self.address) {
            return Some(Finding::bare(Fault::NullPointer, Space::Generic));
        } else {
            Fault::OutOfBounds
        };
        Some(Finding {
            allocation: record.id,
            landed_in: if landed_in == record.id { 0 } else { landed_in },
            offset: self.address.wrapping_sub(record.base) as i64,
            object_size: record.size,
            through_root: self.comes_from(&record),
            ..Finding::bare(fault, Space::Generic)
        })
    }

    /// Whether an address that the shadow does not know may be good all the same.
    #[inline(always)]
    fn may_be_unlisted(&self, context: Context) -> bool {
        // SAFETY: the control block outlives the module, and this field never changes.
        let pageable = unsafe { (*context.control()).pageable } != 0;
        !is_near_null(self.address)
            && (pageable && self.address >> WIDEST_ADDRESS == 0
                || heap::holds(context, self.address)
                || self.address.wrapping_sub(machine::grid_workspace()) < GRID_WORKSPACE_SIZE)
    }
}

/// Whether `pointer` can only stand for `root`: it is the exact base, and not also the end of another object.
#[inline(always)]
fn is_certain_root(context: Context, pointer: u64, root: &Record) -> bool {
    let ends_here = |before: Record| before.id != root.id && before.base.wrapping_add(before.size) == pointer;
    pointer == root.base
        && root.state != Record::PIECE
        && !context.lookup(pointer.wrapping_sub(1), Reads::Fresh).is_some_and(ends_here)
}
