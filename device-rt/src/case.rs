//! An access under examination, kept in memory on purpose.
//!
//! A kernel is given as many registers as it needs plus as many as its callees need, even for a call that never
//! happens, and registers cost occupancy. So the careful path holds next to nothing in them: it works on a [`Case`] on
//! the stack, through volatile accesses that no compiler may gather up front.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use ptxsan_abi::check::{Access, Origin};
use ptxsan_abi::ring::Report;

/// The report that the access would get, and where its address comes from.
#[repr(C)]
pub struct Facts {
    pub report: Report,
    pub base: u64,
    pub origin: Origin,
}

/// Points to [`Facts`] that no one else uses. A field is written before it is read.
#[derive(Clone, Copy)]
pub struct Case(pub NonNull<Facts>);

macro_rules! get {
    ($case:expr, $($field:ident).+) => {
        // SAFETY: the invariant of `Case`.
        unsafe { (&raw const (*$case.0.as_ptr()).$($field).+).read_volatile() }
    };
}

macro_rules! set {
    ($case:expr, $($field:ident).+ = $value:expr) => {{
        let value = $value;
        // SAFETY: the invariant of `Case`.
        unsafe { (&raw mut (*$case.0.as_ptr()).$($field).+).write_volatile(value) }
    }};
}

pub(crate) use {get, set};

impl Case {
    /// A case in `facts`, with a whole report that names no object.
    #[inline(always)]
    pub fn about_no_access(
        facts: &mut MaybeUninit<Facts>,
        address: u64,
        access: Access,
        trail: u64,
        launch: u64,
    ) -> Self {
        let case = Self(NonNull::from(facts).cast());
        set!(case, report.address = address);
        set!(case, report.access = access.0);
        set!(case, report.trail = trail);
        set!(case, report.launch = launch);
        set!(case, report.size = 0);
        set!(case, report.space = 0);
        set!(case, report.tally = 0);
        set!(case, report.landed_in = 0);
        case.blame_nothing();
        case
    }

    pub fn address(self) -> u64 {
        get!(self, report.address)
    }

    pub fn size(self) -> u64 {
        get!(self, report.size)
    }

    pub fn access(self) -> Access {
        Access(get!(self, report.access))
    }

    /// The pointer that the address was derived from, where that is known.
    pub fn root(self) -> Option<u64> {
        (get!(self, origin) == Origin::POINTER).then(|| get!(self, base))
    }
}
