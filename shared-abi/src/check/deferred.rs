//! Accesses that wait for the exact check, in a kernel that may have no call in it.
//!
//! There each access that an inline compare turns away is *screened*, which decides whether it runs. One that is not
//! plainly fine is kept in the thread's local memory, and gets the exact check when the thread exits. Only the device
//! reads these.

use super::{Access, Origin};

/// What screening makes of an access. A higher one takes the slot of a lower.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// It runs.
    Fine = 0,
    /// It runs, and the exact check has only to log it.
    Logged = 1,
    /// It runs, and the exact check may yet find fault with it.
    Doubtful = 2,
    /// It is skipped, and the exact check will report it.
    Bad = 3,
}

/// A slot for the arguments of one check.
#[repr(C, align(16))]
#[derive(Clone, Copy, Debug)]
pub struct Deferred {
    /// The [`Severity`] in the high half, and in the low how often the site came here. 0 while the slot is free.
    pub state: u64,
    /// The site.
    pub access: Access,
    /// The first byte.
    pub address: u64,
    /// The number of bytes.
    pub size: u64,
    /// What the address was derived from.
    pub base: u64,
    /// What that is.
    pub origin: Origin,
    /// The launch id, with the site's suppressions.
    pub launch: u64,
}
