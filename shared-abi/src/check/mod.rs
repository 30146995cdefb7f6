//! The arguments of the device runtime's one check, packed so that a call site passes them as immediates.

pub mod deferred;
pub mod live;

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// A load.
    Read = 0,
    /// A store.
    Write = 1,
    /// `atom` or `red`.
    Atomic = 2,
}

/// The state space that an address is expressed in. Global addresses are generic ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// Generic or `.global`.
    Generic = 0,
    /// `.shared`.
    Shared = 1,
    /// `.local`.
    Local = 2,
    /// `.const`, or a kernel's `.param`.
    Const = 3,
}

impl Space {
    /// The space with these two low bits.
    #[inline(always)]
    pub const fn from_code(code: u32) -> Self {
        match code & 3 {
            0 => Self::Generic,
            1 => Self::Shared,
            2 => Self::Local,
            _ => Self::Const,
        }
    }
}

/// All that is known of an access before it runs.
///
/// ```text
/// bits   0..32   32..34      34..36   36..39           39..44   44        45                46             47       48..64
///        site    operation   space    log2 alignment   skew     recover   reserved shared   own CTA        global   index
/// ```
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(pub u64);

impl Access {
    /// The site of an access that no instrumenter has seen. Real sites are numbered from 1.
    pub const NO_SITE: u32 = 0;

    /// An access whose address must be a multiple of `alignment`, a power of two up to 128.
    #[inline(always)]
    pub const fn new(site: u32, operation: Operation, space: Space, alignment: u64, recover: bool) -> Self {
        let log2_alignment = alignment.trailing_zeros() as u64;
        Self(
            site as u64
                | (operation as u64) << 32
                | (space as u64) << 34
                | log2_alignment << 36
                | (recover as u64) << 44,
        )
    }

    /// The alignment that a call to `__asan_load<size>` or `__asan_store<size>` vouches for: LLVM also makes it for
    /// a 16-byte access that is aligned to 8.
    pub const fn asan_alignment(size: u64) -> u64 {
        if size < 8 { size } else { 8 }
    }

    /// The same, checked from `skew` (below 32) bytes past the address that must be aligned.
    pub const fn skewed(self, skew: u64) -> Self {
        Self(self.0 | skew << 39)
    }

    /// The same, in a module that uses the shared memory which the driver reserves beside the kernel's own.
    pub const fn with_reserved_shared(self) -> Self {
        Self(self.0 | 1 << 45)
    }

    /// The same, where an address in another block of the cluster has been moved to the same place in this block's
    /// shared memory. One that is still elsewhere names a block that does not exist.
    pub const fn mapped_to_own_cta(self) -> Self {
        Self(self.0 | 1 << 46)
    }

    /// The same, by an instruction that reaches only global memory.
    pub const fn global(self) -> Self {
        Self(self.0 | 1 << 47)
    }

    /// The same, where the address is its root plus an index that varies, plus a `displacement` in bytes.
    pub const fn indexed(self, displacement: u64) -> Self {
        let field = displacement.div_ceil(4) + 1;
        Self(self.0 | if field < 0xffff { field } else { 0xffff } << 48)
    }

    /// What [`Access::indexed`] was given, rounded up to 4 bytes; `u64::MAX` for one of about 256 KiB or more.
    #[inline(always)]
    pub const fn displacement(self) -> Option<u64> {
        match self.0 >> 48 {
            0 => None,
            0xffff => Some(u64::MAX),
            field => Some(4 * (field - 1)),
        }
    }

    /// The site's number in its module's table.
    #[inline(always)]
    pub const fn site(self) -> u32 {
        self.0 as u32
    }

    /// What the access does.
    #[inline(always)]
    pub const fn operation(self) -> Operation {
        match (self.0 >> 32) & 3 {
            0 => Operation::Read,
            1 => Operation::Write,
            _ => Operation::Atomic,
        }
    }

    /// The same site, doing `operation`.
    #[inline(always)]
    pub const fn doing(self, operation: Operation) -> Self {
        Self(self.0 & !(3 << 32) | (operation as u64) << 32)
    }

    /// The space that the address is expressed in.
    #[inline(always)]
    pub const fn space(self) -> Space {
        Space::from_code((self.0 >> 34) as u32)
    }

    /// Whether it is a store or an atomic at a generic address.
    #[inline(always)]
    pub const fn is_generic_write(self) -> bool {
        matches!((self.0 >> 32) as u32 & 15, 1..=3)
    }

    /// The alignment that the access needs.
    #[inline(always)]
    pub const fn alignment(self) -> u64 {
        1 << ((self.0 >> 36) & 7)
    }

    /// Whether `address` has that alignment.
    #[inline(always)]
    pub const fn is_aligned(self, address: u64) -> bool {
        // In 32 bits, since the device pays for each half.
        let high = (self.0 >> 32) as u32;
        (address as u32).wrapping_sub(high >> 7 & 31) & !(u32::MAX << (high >> 4 & 7)) == 0
    }

    /// Whether the thread goes on after a fault.
    #[inline(always)]
    pub const fn recovers(self) -> bool {
        self.0 & 1 << 44 != 0
    }

    /// See [`Access::with_reserved_shared`].
    #[inline(always)]
    pub const fn may_use_reserved_shared(self) -> bool {
        self.0 & 1 << 45 != 0
    }

    /// See [`Access::global`].
    #[inline(always)]
    pub const fn is_global(self) -> bool {
        self.0 & 1 << 47 != 0
    }

    /// See [`Access::mapped_to_own_cta`].
    #[inline(always)]
    pub const fn is_mapped_to_own_cta(self) -> bool {
        self.0 & 1 << 46 != 0
    }
}

/// What an address was derived from. It travels beside a *base*, whose meaning it gives.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin(pub u64);

impl Origin {
    /// Nothing is known; the base is ignored, and the address alone decides.
    pub const UNKNOWN: Self = Self(0);
    /// The base is the pointer that the address was derived from. The bits above the tag hold [`Origin::terms`].
    pub const POINTER: Self = Self(1);
    /// The driver supplied the pointer, and no shadow describes its memory.
    pub const DRIVER: Self = Self(2);
    /// The address is in local memory that belongs to no function which is still running.
    pub const RETURNED: Self = Self(1 << Self::SIZE_SHIFT | Self::DRIVER.0);
    /// Nothing is known, but that the address was rounded down to a word, for the sake of a byte in that word. The
    /// base is the number of that byte.
    pub const WORD: Self = Self(2 << Self::SIZE_SHIFT | Self::DRIVER.0);
    /// The address is the handle of a CUDA array that has been destroyed.
    pub const DESTROYED: Self = Self(3 << Self::SIZE_SHIFT | Self::DRIVER.0);
    /// There is no address: the access goes through a descriptor whose memory is not known.
    pub const UNDESCRIBED: Self = Self(4 << Self::SIZE_SHIFT | Self::DRIVER.0);
    /// A symbol's size stands above this many bits.
    pub const SIZE_SHIFT: u32 = 24;
    /// Those bits, which say what kind of origin it is.
    pub const TAG_MASK: u64 = (1 << Self::SIZE_SHIFT) - 1;
    const FIRST_SYMBOL: u64 = 3;

    /// Whether it is [`Origin::POINTER`], with or without a term.
    #[inline(always)]
    pub const fn is_pointer(self) -> bool {
        self.0 as u32 & Self::TAG_MASK as u32 == Self::POINTER.0 as u32
    }

    /// Whether it is a pointer's or unknown, so that the object has yet to be looked up.
    #[inline(always)]
    pub const fn needs_lookup(self) -> bool {
        self.0 as u32 & (Self::TAG_MASK - 1) as u32 == 0
    }

    /// Of a pointer's, the local address of a [`TermList`], or 0.
    #[inline(always)]
    pub const fn terms(self) -> u32 {
        (self.0 >> Self::SIZE_SHIFT) as u32
    }

    /// The base is the address of the site table's symbol `index`, which has `size` bytes.
    pub const fn symbol(index: u32, size: u64) -> Self {
        Self(size << Self::SIZE_SHIFT | (index as u64 + Self::FIRST_SYMBOL))
    }

    /// The index and size given to [`Origin::symbol`].
    #[inline(always)]
    pub const fn as_symbol(self) -> Option<(u32, u64)> {
        let tag = self.0 & Self::TAG_MASK;
        if tag >= Self::FIRST_SYMBOL {
            Some(((tag - Self::FIRST_SYMBOL) as u32, self.0 >> Self::SIZE_SHIFT))
        } else {
            None
        }
    }
}

/// The head of a list of the terms of an address, in local memory. `count` numbers of 64 bits follow it. Each may be the
/// distance in bytes to another allocation, or a pointer that was subtracted. Only the device reads these.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug)]
pub struct TermList {
    /// The local address of a caller's list with more terms of the same address, or 0.
    pub next: u32,
    /// The number of terms that follow.
    pub count: u32,
}

/// The bytes in which an inline check lets an access pass. Compared as signed numbers.
#[repr(C, align(16))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The first byte.
    pub start: i64,
    /// One past the last byte.
    pub end: i64,
}

impl Bounds {
    /// Sends every access to the exact check, and leaves room to add any instruction's offset.
    pub const EMPTY: Self = Self { start: 1 << 62, end: -(1 << 62) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_access_unpacks_to_what_was_packed() {
        let access = Access::new(u32::MAX, Operation::Atomic, Space::Const, 16, true).skewed(4);
        assert_eq!((access.site(), access.operation(), access.space()), (u32::MAX, Operation::Atomic, Space::Const));
        assert!(access.recovers() && !access.may_use_reserved_shared());
        assert!(access.is_aligned(36) && !access.is_aligned(32));
        assert_eq!(access.doing(Operation::Write).operation(), Operation::Write);
        assert_eq!(access.displacement(), None);
        assert_eq!([0, 7, 1 << 20].map(|bytes| access.indexed(bytes).displacement()), [0, 8, u64::MAX].map(Some));
    }

    #[test]
    fn only_symbols_have_a_size() {
        assert_eq!(Origin::symbol(0, 0).as_symbol(), Some((0, 0)));
        assert_eq!(Origin::symbol(7, 1 << 36).as_symbol(), Some((7, 1 << 36)));
        assert_eq!(
            [Origin::UNKNOWN, Origin::POINTER, Origin::DRIVER, Origin::RETURNED].map(Origin::as_symbol),
            [None; 4]
        );
    }
}
