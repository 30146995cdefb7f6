//! What the host knows of a loaded module, of its kernels and of a launch.

mod entries;
mod instrumenting;
mod launch;
mod request;
mod residency;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use ptxsan_driver::{CUcontext, CUfunction, CUmodule};
use ptxsan_instrument::{Param, SiteTable, Spin};

use entries::Entries;
pub(crate) use entries::{Chooser, Chosen};
pub use instrumenting::{instrument, instrument_for};
pub use launch::Launch;
pub(crate) use launch::{Arguments, LaunchRecord, REMEMBERED_LAUNCHES};
pub(crate) use request::{Objects, Request};
pub use residency::Residency;

use crate::error::Result;
use crate::names::nested_names;

/// Loads the entry with this name into the current context, as a module of its own.
pub type LoadEntry = Box<dyn Fn(&str) -> Result<CUmodule> + Send + Sync>;

/// The checked code of a module that the driver has as it came.
pub(crate) struct OnDemand {
    pub load: LoadEntry,
    pub loaded: Mutex<Vec<CUmodule>>,
    /// What tells each entry where its variables are.
    pub imports: Vec<u64>,
}

impl std::fmt::Debug for OnDemand {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.loaded.fmt(formatter)
    }
}

/// A loaded module that is attached to its context.
#[derive(Debug)]
pub struct Module {
    pub(crate) id: u64,
    pub(crate) context: CUcontext,
    pub(crate) handle: CUmodule,
    /// With this, `handle` has no checks, and each entry is loaded when it is first needed.
    pub(crate) on_demand: Option<OnDemand>,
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
    entries: Entries,
    /// Whether it is known to wait for no later kernel, and to run with any number of its blocks resident.
    is_library_algorithm: bool,
    /// Whether as many blocks fit of its own entry as of `function`, since registers limit neither.
    keeps_occupancy: bool,
    /// Whether the reporter has been told of its gaps.
    pub(crate) is_listed: AtomicBool,
}

/// Whether it is a kernel of CUB's or Thrust's device-wide algorithms, whose blocks wait only for earlier ones. Those that
/// run any code of the user's, as for `for_each`, are not.
pub fn is_library_algorithm(symbol: &str) -> bool {
    let is_in = |namespace| nested_names(symbol).any(|name| name == namespace);
    match nested_names(symbol).last() {
        Some("_kernel_agent") => is_in("thrust") && !symbol.contains("ParallelForAgent"),
        name => is_in("cub") && name.is_some_and(|name| name.starts_with("Device") && name.ends_with("Kernel")),
    }
}

impl Kernel {
    /// The one with this index in its module's table.
    pub(crate) fn new(module: Arc<Module>, index: usize, function: CUfunction, keeps_occupancy: bool) -> Self {
        let is_library_algorithm = is_library_algorithm(&module.table.kernels[index].name);
        let (entries, is_listed) = Default::default();
        Self { module, index, function, entries, is_library_algorithm, keeps_occupancy, is_listed }
    }

    /// The driver's handle of the kernel in [its module](Module::handle), on which the program sets attributes.
    pub fn function(&self) -> CUfunction {
        self.function
    }

    /// Whether `function` is the program's own code for it, where its checks are in entries that are loaded on demand.
    pub fn is_plain(&self, function: CUfunction) -> bool {
        self.module.on_demand.is_some() && function == self.function
    }

    /// The context that it is loaded in.
    pub fn context(&self) -> CUcontext {
        self.module.context
    }

    /// Its mangled name.
    pub fn symbol(&self) -> &str {
        &self.described().name
    }

    /// Whether it may wait for work that is submitted after it.
    pub fn may_wait(&self) -> bool {
        self.described().flags.spin() == Spin::OnAnything && !self.is_library_algorithm
    }

    /// Whether its blocks may wait for each other, and so must all be resident.
    pub fn may_synchronize_blocks(&self) -> bool {
        self.described().flags.spin() != Spin::Never && !self.is_library_algorithm
    }

    /// Whether the program's queries of its occupancy go to the own entry, which any launch may have to take. A library's
    /// algorithm only sizes its grid by the answer, which is not worth compiling an entry for.
    pub fn is_measured_by_own_entry(&self) -> bool {
        !self.keeps_occupancy && !self.is_library_algorithm
    }

    /// Its parameters.
    pub fn params(&self) -> &[Param] {
        &self.described().params
    }

    pub(crate) fn described(&self) -> &ptxsan_instrument::Kernel {
        &self.module.table.kernels[self.index]
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_librarys_own_algorithms_are_known_not_to_wait() {
        let known = [
            "_ZN3cub17CUB_300001_SM_8006detail4scan16DeviceScanKernelIiEEvT_",
            "_ZN14at_cuda_detail3cub29DeviceRadixSortOnesweepKernelIiEEvT_",
            "_ZN6thrust8cuda_cub4core13_kernel_agentINS0_8__unique11UniqueAgentEEEvT0_",
        ];
        let others = [
            "_ZN3cub6detail8for_each13static_kernelIiEEvT_",
            "_ZN6thrust8cuda_cub4core13_kernel_agentINS0_14__parallel_for16ParallelForAgentEEEvT0_",
            "_ZN4mine16DeviceWaitKernelIN3cub8NullTypeEEEvT_",
            "_ZN3cub99Device",
            "DeviceScanKernel",
        ];
        assert_eq!(
            (known.map(super::is_library_algorithm), others.map(super::is_library_algorithm)),
            ([true; 3], [false; 5])
        );
    }
}
