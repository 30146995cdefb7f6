//! What the host knows of a loaded module, of its kernels and of a launch.

mod entries;
mod instrumenting;
mod launch;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use ptxsan_driver::{CUfunction, CUmodule};
use ptxsan_instrument::{Param, SiteTable};

pub(crate) use entries::Entries;
pub use instrumenting::{instrument, instrument_for};
pub use launch::Launch;
pub(crate) use launch::{Arguments, LaunchRecord, REMEMBERED_LAUNCHES};

/// A loaded module that is attached to its context.
#[derive(Debug)]
pub struct Module {
    pub(crate) id: u64,
    pub(crate) handle: CUmodule,
    pub(crate) table: Arc<SiteTable>,
    pub(crate) has_runtime: bool,
    /// Whether its kernels may continue after a report: in recover mode, or at a suppressed fault.
    pub(crate) may_continue: bool,
    /// The addresses of its variables: those of its table, and any that were adopted since.
    pub(crate) variables: Mutex<Vec<u64>>,
}

impl Module {
    /// The driver's handle.
    pub fn handle(&self) -> CUmodule {
        self.handle
    }

    /// What the instrumenter knows of it.
    pub fn table(&self) -> &SiteTable {
        &self.table
    }
}

/// A kernel of an attached module.
#[derive(Debug)]
pub struct Kernel {
    pub(crate) module: Arc<Module>,
    pub(crate) index: usize,
    pub(crate) function: CUfunction,
    pub(crate) entries: Entries,
    /// Whether the reporter has been told of its gaps.
    pub(crate) is_listed: AtomicBool,
}

impl Kernel {
    /// The driver's handle of the kernel under its own name.
    pub fn function(&self) -> CUfunction {
        self.function
    }

    /// Its mangled name.
    pub fn symbol(&self) -> &str {
        &self.described().name
    }

    /// Its parameters.
    pub fn params(&self) -> &[Param] {
        &self.described().params
    }

    pub(crate) fn described(&self) -> &ptxsan_instrument::Kernel {
        &self.module.table.kernels[self.index]
    }
}
