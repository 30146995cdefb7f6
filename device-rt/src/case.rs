//! An access under examination, kept in memory on purpose.
//!
//! A kernel is given at least as many registers as any of its callees needs, even for a call that never happens, and
//! registers cost occupancy. So the careful path holds next to nothing in them: it works on a [`Case`] on the stack, in
//! small functions that are never inlined, since each level of nested branches takes a register too.

use core::mem::{MaybeUninit, offset_of};

use ptxsan_abi::check::{Access, Origin};
use ptxsan_abi::ring::Report;

use crate::machine::{self, Local};

/// The report that the access would get, and where its address comes from.
#[repr(C)]
pub struct Facts {
    pub report: Report,
    pub base: u64,
    pub origin: Origin,
    /// The addresses of the records that the root and the address led to, or 0; and of the one at fault.
    pub root: u64,
    pub hit: u64,
    pub blamed: u64,
    /// How far a walk through pieces or allocations has come.
    pub next: u64,
    /// The term that is being tried, the local address of its list, and how many of that list are left.
    pub term: u64,
    pub terms: u32,
    pub terms_left: u32,
    /// The largest term so far that does not lead past the allocation that was hit.
    pub largest_term: u64,
    /// Where the report is to be published.
    pub slot: *mut Report,
}

/// Points to [`Facts`] that no one else uses. A field is written before it is read.
#[derive(Clone, Copy)]
pub struct Case(Local);

macro_rules! get {
    ($case:expr, $($field:ident).+) => {{
        use $crate::case::Facts;
        $case.read::<_, { core::mem::offset_of!(Facts, $($field).+) }>(|facts: Facts| facts.$($field).+)
    }};
}

macro_rules! set {
    ($case:expr, $($field:ident).+ = $value:expr) => {{
        use $crate::case::Facts;
        $case.write::<_, { core::mem::offset_of!(Facts, $($field).+) }>(|facts: Facts| facts.$($field).+, $value)
    }};
}

pub(crate) use {get, set};

impl Case {
    /// `facts` must outlive the case.
    #[inline(always)]
    pub fn new(facts: &mut MaybeUninit<Facts>) -> Self {
        Self(Local::new(facts))
    }

    /// For [`get`], which vouches that `_field` is at `OFFSET`.
    #[inline(always)]
    pub fn read<T, const OFFSET: usize>(self, _field: fn(Facts) -> T) -> T {
        // SAFETY: the invariant of `Case`.
        unsafe { self.0.read::<T, OFFSET>() }
    }

    /// The same, for [`set`].
    #[inline(always)]
    pub fn write<T, const OFFSET: usize>(self, _field: fn(Facts) -> T, value: T) {
        // SAFETY: the invariant of `Case`.
        unsafe { self.0.write::<T, OFFSET>(value) }
    }

    /// Fills in the three numbers of the report that start at `OFFSET`.
    #[inline(always)]
    fn set_triple<const OFFSET: usize>(self, triple: [u32; 3]) {
        for (at, number) in [0, 4, 8].into_iter().zip(triple) {
            // SAFETY: the invariant of `Case`.
            unsafe { self.0.plus(at).write::<u32, OFFSET>(number) }
        }
    }

    /// Fills in who is at fault.
    #[inline(never)]
    pub fn sign(self, module: u64) {
        set!(self, report.module = module);
        self.set_triple::<{ offset_of!(Facts, report.block) }>(machine::block());
        self.set_triple::<{ offset_of!(Facts, report.thread) }>(machine::thread());
    }

    /// The report's `u32` with this index.
    ///
    /// # Safety
    /// It must have been written.
    #[inline(always)]
    pub unsafe fn report_word(self, index: u32) -> u32 {
        // SAFETY: the report comes first, and has no padding.
        unsafe { self.0.plus(4 * index).read::<u32, 0>() }
    }

    /// A case in `facts`, with a whole report that names no object.
    #[inline(always)]
    pub fn about_no_access(
        facts: &mut MaybeUninit<Facts>,
        address: u64,
        access: Access,
        call_path: u64,
        launch: u64,
    ) -> Self {
        let case = Self::new(facts);
        set!(case, report.address = address);
        set!(case, report.access = access.0);
        set!(case, report.call_path = call_path);
        set!(case, report.launch = launch);
        set!(case, report.size = 0);
        set!(case, report.space = 0);
        set!(case, report.counter = 0);
        set!(case, origin = Origin::UNKNOWN);
        case.blame_nothing();
        case
    }

    pub fn address(self) -> u64 {
        get!(self, report.address)
    }

    pub fn call_path(self) -> u64 {
        get!(self, report.call_path)
    }

    /// Clears the report's account of the object.
    pub fn blame_nothing(self) {
        set!(self, report.allocation = 0);
        set!(self, report.landed_in = 0);
        set!(self, report.symbol = 0);
        set!(self, report.offset = 0);
        set!(self, report.object_size = 0);
        set!(self, report.through_root = 0);
    }

    pub fn size(self) -> u64 {
        get!(self, report.size)
    }

    pub fn access(self) -> Access {
        Access(get!(self, report.access))
    }

    /// The pointer that the address was derived from, where that is known.
    pub fn root(self) -> Option<u64> {
        get!(self, origin).is_pointer().then(|| get!(self, base))
    }
}
