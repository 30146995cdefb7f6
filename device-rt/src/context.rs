//! The module's link to its context.

use ptxsan_abi::control::{Control, Link, VARIABLE_ALIGNMENT};

#[repr(C, align(256))]
struct Aligned(Link);
const _: () = assert!(align_of::<Aligned>() as u64 == VARIABLE_ALIGNMENT);

#[unsafe(export_name = "__ptxsan_link")]
static mut LINK: Aligned = Aligned(Link { shadow: 0, control: 0, module: 0 });

fn link() -> Link {
    // SAFETY: only the host writes the link, and before it launches any of the module's kernels.
    unsafe { LINK.0 }
}

/// Proof that the host has attached the module, so that the addresses in its link are good.
#[derive(Clone, Copy)]
pub struct Context(());

impl Context {
    pub fn get() -> Option<Self> {
        (link().shadow != 0).then_some(Self(()))
    }

    pub fn module(self) -> u64 {
        link().module
    }

    /// The address of the shadow's root.
    pub fn shadow(self) -> u64 {
        link().shadow
    }

    /// Valid for as long as the module runs. Other threads change its counters. It is read afresh each time, so that
    /// it takes no register in between.
    pub fn control(self) -> *mut Control {
        // SAFETY: as in `link`.
        unsafe { (&raw const LINK.0.control).read_volatile() as *mut Control }
    }
}

/// Reads a field of the control block that no kernel changes.
macro_rules! setting {
    ($context:expr, $field:ident) => {
        // SAFETY: the host keeps the control block for as long as the module runs.
        unsafe { (&raw const (*$context.control()).$field).read_volatile() }
    };
}

pub(crate) use setting;
