//! Modules: instrumenting one, and tying a loaded one to its context's shadow and ring.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use ptxsan_abi::control::{LINK_SYMBOL, Link};
use ptxsan_driver::{CUfunction, CUmodule, CUresult};
use ptxsan_instrument::{ADDRESSES_SYMBOL, Extractor, Instrumented, Param, SiteTable, Suppressor, TABLE_SYMBOL};

use crate::entries::Entries;
use crate::findings::{frame_of, kind_of};
use crate::{Checks, DriverCall, Entered, Error, Name, Result, Sanitizer, Settings, Suppressions};

/// Adds checks to PTX text, so that an access which `suppressions` hide runs as it did.
pub fn instrument(ptx: &str, settings: &Settings, suppressions: &Suppressions) -> Result<Instrumented> {
    instrument_for(ptx, settings, suppressions, None)
}

/// [`instrument`], leaving out the kernels that are not needed to launch one with this name, in any of its spellings.
pub fn instrument_for(
    ptx: &str,
    settings: &Settings,
    suppressions: &Suppressions,
    kernel: Option<&str>,
) -> Result<Instrumented> {
    with_options(settings, suppressions, kernel, |options| ptxsan_instrument::instrument(ptx, options))
}

fn with_options(
    settings: &Settings,
    suppressions: &Suppressions,
    kernel: Option<&str>,
    run: impl FnOnce(&ptxsan_instrument::Options) -> std::result::Result<Instrumented, ptxsan_instrument::Error>,
) -> Result<Instrumented> {
    let checks = match settings.checks {
        Checks::Inline => ptxsan_instrument::Checks::Inline,
        Checks::Calls => ptxsan_instrument::Checks::Calls,
        Checks::None => ptxsan_instrument::Checks::None,
    };
    let hides =
        |frame: &ptxsan_instrument::Frame, fault| suppressions.find(kind_of(fault), None, &[frame_of(frame)]).is_some();
    let suppressor = (!suppressions.is_empty()).then_some(&hides as Suppressor);
    let is_named = |symbol: &str| Name::new(symbol).spellings().any(|spelling| Some(spelling) == kernel);
    let is_launched = kernel.map(|_| &is_named as &dyn Fn(&str) -> bool);
    let options = ptxsan_instrument::Options { checks, recover: settings.recover, suppressor, is_launched };
    run(&options).map_err(|error| Error::Ptx(error.to_string()))
}

/// A loaded module that is attached to its context.
#[derive(Debug)]
pub struct Module {
    pub(crate) id: u64,
    handle: CUmodule,
    pub(crate) table: Arc<SiteTable>,
    pub(crate) has_runtime: bool,
    /// Whether its kernels may report and go on: in recover mode, or at a suppressed fault.
    pub(crate) uses_slots: bool,
    /// The addresses of its variables: those of its table, and any that were adopted since.
    pub(crate) variables: Mutex<Vec<u64>>,
}

impl Module {
    /// [`instrument`], for PTX that the user keeps: the result carries its original, so that every release can open it.
    pub fn instrument_for_storage(ptx: &str, settings: &Settings, suppressions: &Suppressions) -> Result<Instrumented> {
        with_options(settings, suppressions, None, |options| ptxsan_instrument::instrument_for_storage(ptx, options))
    }

    /// [`instrument`], for one kernel as a module of its own. `None` if it cannot do without the rest.
    pub fn instrument_alone(
        whole: &Extractor,
        kernel: &str,
        settings: &Settings,
        suppressions: &Suppressions,
    ) -> Option<Result<Instrumented>> {
        let module = whole.kernel(kernel)?;
        Some(with_options(settings, suppressions, None, |options| {
            ptxsan_instrument::instrument_module(module, options)
        }))
    }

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
    index: usize,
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

impl Sanitizer {
    /// Fills a loaded module's link and registers its variables. Without `table`, reads the one that it carries.
    ///
    /// A module that has no checks in it may be attached with its table: its kernels are then listed as unchecked.
    ///
    /// # Safety
    /// `handle` must be a module of this context, and stay loaded until it is detached.
    pub unsafe fn attach(&self, handle: CUmodule, table: Option<Arc<SiteTable>>) -> Result<Arc<Module>> {
        let entered = self.context.enter()?;
        let link = find_global(&entered, handle, LINK_SYMBOL)?;
        let is_launched_unseen = table.is_none();
        let table = match table {
            Some(table) => table,
            None => Arc::new(read_table(&entered, handle)?),
        };
        let mut variables = vec![0u64; table.variables.len()];
        if let Some((addresses, _)) = find_global(&entered, handle, ADDRESSES_SYMBOL)? {
            entered.download(addresses, &mut variables)?;
        }
        for (&address, &index) in variables.iter().zip(&table.variables) {
            let symbol = &table.symbols[index as usize];
            if symbol.size > 0 && address != 0 {
                self.register_variable(&symbol.name, address, symbol.size)?;
            }
        }

        let mut state = self.state.lock();
        let id = state.modules.len() as u64 + 1;
        if let Some(((address, _), ring)) = link.zip(state.ring.as_ref()) {
            entered.upload([(address, &[Link { shadow: self.shadow, control: ring.control(), module: id }][..])])?;
            self.heap.reporter().update_stats(|stats| stats.modules += 1);
        }
        let uses_slots = link.is_some() && (table.recover || !self.heap.reporter().suppressions().is_empty());
        state.uses_slots |= uses_slots;
        let variables = variables.into();
        let module = Arc::new(Module { id, handle, table, has_runtime: link.is_some(), uses_slots, variables });
        state.modules.push(Arc::downgrade(&module.table));
        drop(state);
        self.adopt_heap_users(&module.table, is_launched_unseen);
        module.table.kernels.iter().filter(|_| is_launched_unseen).for_each(|kernel| self.expect_stack(kernel));
        Ok(module)
    }

    /// Forgets a module that is about to be unloaded, and whose kernels have ended. Drain first.
    pub fn detach(&self, module: &Module) {
        module.variables.lock().iter().for_each(|&address| self.heap.forget(address));
        self.state.lock().launches.retain(|launch| launch.kernel.module.id != module.id);
    }

    /// The address and size of a module's variable.
    pub fn variable(&self, module: &Module, symbol: &str) -> Result<Option<(u64, u64)>> {
        find_global(&self.context.enter()?, module.handle, symbol)
    }

    /// Looks up a kernel by its mangled name, which loads it. Keep the result for its launches.
    pub fn kernel(&self, module: &Arc<Module>, symbol: &str) -> Result<Arc<Kernel>> {
        let index = module.table.kernels.iter().position(|kernel| kernel.name == symbol);
        let index = index.ok_or(Error::Driver { call: "cuModuleGetFunction", code: CUresult::NOT_FOUND.0 })?;
        let entered = self.context.enter()?;
        let function = find_function(&entered, module.handle, symbol)?;
        let find = |name: &str| find_function(&entered, module.handle, name);
        let entries = Entries::load(&entered, &module.table.kernels[index], find)?;
        let kernel = Arc::new(Kernel { module: module.clone(), index, function, entries, is_listed: false.into() });
        self.expect_kernel(&kernel);
        self.expect_stack(kernel.described());
        Ok(kernel)
    }
}

fn read_table(entered: &Entered, module: CUmodule) -> Result<SiteTable> {
    let missing = || Error::Invalid("the module has no site table: load PTX that `ptxsan instrument` wrote".into());
    let (address, size) = find_global(entered, module, TABLE_SYMBOL)?.ok_or_else(missing)?;
    let mut bytes = vec![0u8; size as usize];
    entered.download(address, &mut bytes)?;
    SiteTable::decode(&bytes).map_err(|error| Error::Ptx(error.to_string()))
}

fn find_global(entered: &Entered, module: CUmodule, symbol: &str) -> Result<Option<(u64, u64)>> {
    let Ok(symbol) = CString::new(symbol) else { return Ok(None) };
    let (mut address, mut size) = (0, 0);
    // SAFETY: the module is loaded, the name is a C string, and both results are valid for a write.
    match unsafe { entered.driver().cuModuleGetGlobal(&mut address, &mut size, module, symbol.as_ptr()) } {
        CUresult::NOT_FOUND => Ok(None),
        status => status.of("cuModuleGetGlobal").map(|()| Some((address, size as u64))),
    }
}

fn find_function(entered: &Entered, module: CUmodule, symbol: &str) -> Result<CUfunction> {
    let (symbol, mut function) = (CString::new(symbol).unwrap_or_default(), CUfunction::NULL);
    // SAFETY: the module is loaded, the name is a C string, and the result is valid for a write.
    unsafe { entered.driver().cuModuleGetFunction(&mut function, module, symbol.as_ptr()) }
        .of("cuModuleGetFunction")?;
    Ok(function)
}
