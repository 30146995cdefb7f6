//! The objects that no shadow describes: local arrays, and the shared and constant variables whose address gets about.
//!
//! A function that has such objects keeps a [`Link`] on its stack, followed by an [`Entry`] for each, and hands its
//! callees a [`Chain`] that starts there. So a thread can tell which object any pointer is in, and that a local
//! address in none of them belongs to a function that has returned. Only the device reads these.

use super::Origin;

/// The generic address of a [`Link`], or one of the ends.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chain(pub u64);

impl Chain {
    /// The callers are not known, so there may be more objects.
    pub const OPEN: Self = Self(0);
    /// The kernel comes next.
    pub const CLOSED: Self = Self(1);
    /// The same, and no pointer is kept that lies before its object. One to an object's start then stands for it.
    pub const TIDY: Self = Self(2);

    /// Whether there is no further link.
    #[inline(always)]
    pub const fn is_end(self) -> bool {
        self.0 <= Self::TIDY.0
    }
}

/// One function's part of a chain.
#[repr(C, align(16))]
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// Its callers' part.
    pub next: Chain,
    /// The number of entries that follow.
    pub count: u32,
    /// Nonzero if it has local memory that they leave out.
    pub is_partial: u32,
}

/// One object.
#[repr(C, align(16))]
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Its generic address.
    pub base: u64,
    /// Its index in the site table, and its size.
    pub origin: Origin,
}
