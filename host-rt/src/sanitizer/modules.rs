//! Attaches a loaded module to its context: fills in its *link*, the variable through which its checks find the shadow
//! and the ring, and registers its variables as allocations.

use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ptxsan_abi::control::{LINK_SYMBOL, Link};
use ptxsan_driver::{CUfunction, CUfunction_attribute, CUmodule, CUresult};
use ptxsan_instrument::{ADDRESSES_SYMBOL, FOR_ANY_GRID, IMPORTS_SYMBOL, SiteTable, TABLE_SYMBOL};

use super::Sanitizer;
use crate::context::Entered;
use crate::error::{DriverCall, Error, Result, driver_code};
use crate::memory::{Memory, Owner};
use crate::module::{Chooser, Kernel, LoadEntry, Module, OnDemand};
use crate::names::variable_name;
use crate::ring::Ring;
use crate::stack::Stack;

impl Sanitizer {
    /// Fills a loaded module's link and registers its variables. Without `table`, reads the one that it carries.
    ///
    /// A module that has no checks in it may be attached with its table: its kernels are then listed as unchecked.
    ///
    /// # Safety
    /// `handle` must be a module of this context, and stay loaded until it is detached.
    pub unsafe fn attach(&self, handle: CUmodule, table: Option<Arc<SiteTable>>) -> Result<Arc<Module>> {
        let entered = self.context.enter()?;
        let has_runtime = find_global(&entered, handle, LINK_SYMBOL)?.is_some();
        // A caller who loads checked PTX itself also launches it itself.
        let bypasses_launch = table.is_none();
        let table = match table {
            Some(table) => table,
            None => Arc::new(read_table(&entered, handle)?),
        };
        let module = self.add_module(handle, table, has_runtime, None)?;
        self.link(&entered, &module, handle)?;
        self.note_heap_users(&module.table, bypasses_launch);
        module.table.kernels.iter().filter(|_| bypasses_launch).for_each(|kernel| self.reserve_stack(kernel));
        Ok(module)
    }

    /// Attaches kernels that `handle` has without checks. Their checked entries, which `table` describes, are loaded by
    /// `load` as they are needed.
    ///
    /// # Safety
    /// As for [`Sanitizer::attach`].
    pub unsafe fn attach_on_demand(
        &self,
        handle: CUmodule,
        table: Arc<SiteTable>,
        has_runtime: bool,
        load: LoadEntry,
    ) -> Result<Arc<Module>> {
        let entered = self.context.enter()?;
        let imports = table.imports.resolve(|symbol| find_variable(&entered, handle, symbol))?;
        let on_demand = OnDemand { load, loaded: Default::default(), imports };
        let module = self.add_module(handle, table, has_runtime, Some(on_demand))?;
        // The kernel as it came, which some launches run, may hand out the image's copies of its literals.
        for symbol in module.table.variable_symbols().map(|symbol| &symbol.name) {
            let found = find_global(&entered, handle, symbol)?;
            found.map_or(Ok(()), |(address, size)| self.adopt_variable(&module, symbol, address, size))?;
        }
        self.note_heap_users(&module.table, false);
        Ok(module)
    }

    /// Registers the variables of a module that has no checks, which `table` lists.
    ///
    /// # Safety
    /// As for [`Sanitizer::attach`].
    pub unsafe fn attach_variables(&self, handle: CUmodule, table: Arc<SiteTable>) -> Result<Arc<Module>> {
        let (entered, module) = (self.context.enter()?, self.add_module(handle, table, false, None)?);
        for symbol in module.table.variable_symbols() {
            let (address, _) = find_variable(&entered, handle, &symbol.name)?;
            self.register_variable(&symbol.name, address, symbol.size)?;
            module.variables.lock().push(address);
        }
        Ok(module)
    }

    fn add_module(
        &self,
        handle: CUmodule,
        table: Arc<SiteTable>,
        has_runtime: bool,
        on_demand: Option<OnDemand>,
    ) -> Result<Arc<Module>> {
        if table.uses_descriptors {
            self.need_descriptors()?;
        }
        self.runtime.reporter.update_stats(|stats| stats.modules += u64::from(has_runtime));
        let may_continue = has_runtime && (table.recover || !self.runtime.reporter.suppressions().is_empty());
        let mut state = self.state.lock();
        state.may_continue |= may_continue;
        state.modules.push(Arc::downgrade(&table));
        let (id, context, variables) = (state.modules.len() as u64, self.context.handle(), Default::default());
        Ok(Arc::new(Module { id, context, handle, on_demand, table, has_runtime, may_continue, variables }))
    }

    /// Registers the variables of `code`, which is checked code of `module`, and fills its link if it has one.
    fn link(&self, entered: &Entered, module: &Module, code: CUmodule) -> Result<()> {
        let table = &module.table;
        let mut variables = vec![0u64; table.variables.len()];
        if let Some((addresses, _)) = find_global(entered, code, ADDRESSES_SYMBOL)? {
            entered.download(addresses, &mut variables)?;
        }
        for (&address, symbol) in variables.iter().zip(table.variable_symbols()) {
            if symbol.size > 0 && address != 0 {
                self.register_variable(&symbol.name, address, symbol.size)?;
            }
        }
        module.variables.lock().append(&mut variables);
        let link = find_global(entered, code, LINK_SYMBOL)?;
        let Some(((address, _), control)) = link.zip(self.state.lock().ring.as_ref().map(Ring::control)) else {
            return Ok(());
        };
        entered.upload([(address, &[Link { shadow: self.shadow, control, module: module.id }][..])])
    }

    /// Forgets a module that is about to be unloaded, and whose kernels have ended. Drain first.
    pub fn detach(&self, module: &Module) {
        module.variables.lock().iter().for_each(|&address| self.runtime.allocations.forget(address));
        self.state.lock().launches.retain(|launch| launch.kernel.module.id != module.id);
        if let Some(on_demand) = &module.on_demand
            && let Ok(entered) = self.context.enter()
        {
            // SAFETY: the modules are ours. It fails only where the context is past use.
            on_demand.loaded.lock().drain(..).for_each(|code| _ = unsafe { entered.driver().cuModuleUnload(code) });
        }
    }

    /// The address and size of a module's variable.
    pub fn variable(&self, module: &Module, symbol: &str) -> Result<Option<(u64, u64)>> {
        find_global(&self.context.enter()?, module.handle, symbol)
    }

    /// Looks up a kernel by its mangled name. Keep the result for its launches.
    pub fn kernel(&self, module: &Arc<Module>, symbol: &str) -> Result<Arc<Kernel>> {
        let index = module.table.kernels.iter().position(|kernel| kernel.name == symbol);
        let index = index.ok_or(Error::Driver { call: "cuModuleGetFunction", code: CUresult::NOT_FOUND.0 })?;
        let entered = self.context.enter()?;
        let function = find_function(&entered, module.handle, symbol)?;
        let keeps_occupancy = module.table.kernels[index].allows_any_grid
            && u64::from(entered.function_attribute(function, CUfunction_attribute::NUM_REGS)?) <= FOR_ANY_GRID;
        let kernel = Arc::new(Kernel::new(module.clone(), index, function, keeps_occupancy));
        self.expect_kernel(&kernel);
        self.reserve_stack(kernel.described());
        Ok(kernel)
    }

    /// Loads all of a kernel's entries, so that none is loaded at a launch.
    pub fn preload(&self, kernel: &Kernel) {
        self.chooser(kernel).load_all();
    }

    /// The function that runs the kernel with checks and with its own parameters. If the driver refuses that, it is the
    /// one without checks, and the kernel is listed.
    pub fn own_entry(&self, kernel: &Kernel) -> CUfunction {
        self.chooser(kernel).own().unwrap_or_else(|error| {
            if !driver_code(error).is_sticky() {
                self.runtime.reporter.unchecked(kernel.symbol(), &error.to_string());
            }
            kernel.function
        })
    }

    /// The function for a new node of a graph. That is the [plain](Kernel::is_plain) one where the choice can wait until the
    /// graph is instantiated.
    pub fn node_entry(&self, kernel: &Kernel) -> CUfunction {
        if self.runtime.has_conditional_nodes.load(Ordering::Acquire) {
            self.own_entry(kernel)
        } else {
            kernel.function
        }
    }

    pub(super) fn chooser<'a>(&'a self, kernel: &'a Kernel) -> Chooser<'a, impl Fn(&str) -> Result<CUfunction>> {
        let find = move |entry: &str| {
            let (entered, module) = (self.context.enter()?, &kernel.module);
            let Some(on_demand) = &module.on_demand else { return find_function(&entered, module.handle, entry) };
            if kernel.described().plain_entry.as_deref() == Some(entry) {
                return Ok(kernel.function);
            }
            let code = (on_demand.load)(entry)?;
            on_demand.loaded.lock().push(code);
            self.link(&entered, module, code)?;
            if !on_demand.imports.is_empty() {
                entered.upload([(find_variable(&entered, code, IMPORTS_SYMBOL)?.0, &on_demand.imports[..])])?;
            }
            find_function(&entered, code, entry)
        };
        Chooser { kernel, context: &self.context, find }
    }

    /// Turns a module's checks off, by zeroing its link, or on again. That holds for all streams, so it waits for them.
    pub fn switch_checks(&self, module: &Module, are_on: bool) -> Result<()> {
        let Some((address, _)) = self.variable(module, LINK_SYMBOL)? else { return Ok(()) };
        let control = self.state.lock().ring.as_ref().filter(|_| are_on).map(Ring::control);
        let link = control.map(|control| Link { shadow: self.shadow, control, module: module.id });
        let entered = self.context.enter()?;
        entered.wait_for_all()?;
        entered.upload([(address, &[link.unwrap_or_default()][..])])
    }

    /// Gives bounds to a variable that has been looked up, if it has none. That is so for a `__constant__` variable,
    /// whose address for copies only the driver knows. It keeps them until `module` is detached.
    pub fn adopt_variable(&self, module: &Module, symbol: &str, address: u64, size: u64) -> Result<()> {
        let _alone = self.adopting.lock();
        if self.runtime.allocations.find(address).is_none() {
            self.register_variable(symbol, address, size)?;
            module.variables.lock().push(address);
        }
        Ok(())
    }

    fn register_variable(&self, symbol: &str, address: u64, size: u64) -> Result<()> {
        self.register(address, size, Memory::Device, Owner::Module, Stack::default())?;
        self.runtime.allocations.set_name(address, &variable_name(symbol));
        Ok(())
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

fn find_variable(entered: &Entered, module: CUmodule, symbol: &str) -> Result<(u64, u64)> {
    let missing = || Error::Invalid(format!("the driver does not know the variable `{symbol}`, which the PTX has"));
    find_global(entered, module, symbol)?.ok_or_else(missing)
}

fn find_function(entered: &Entered, module: CUmodule, symbol: &str) -> Result<CUfunction> {
    let (symbol, mut function) = (CString::new(symbol).unwrap_or_default(), CUfunction::NULL);
    // SAFETY: the module is loaded, the name is a C string, and the result is valid for a write.
    unsafe { entered.driver().cuModuleGetFunction(&mut function, module, symbol.as_ptr()) }
        .of("cuModuleGetFunction")?;
    Ok(function)
}
