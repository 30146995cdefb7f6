//! Attaches a loaded module to its context: fills in its *link*, the variable through which its checks find the shadow
//! and the ring, and registers its variables as allocations.

use std::ffi::CString;
use std::sync::Arc;

use ptxsan_abi::control::{LINK_SYMBOL, Link};
use ptxsan_driver::{CUfunction, CUmodule, CUresult};
use ptxsan_instrument::{ADDRESSES_SYMBOL, SiteTable, TABLE_SYMBOL};

use super::Sanitizer;
use crate::context::Entered;
use crate::error::{DriverCall, Error, Result};
use crate::memory::{Memory, Owner};
use crate::module::{Entries, Kernel, Module};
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
        let link = find_global(&entered, handle, LINK_SYMBOL)?;
        // A caller who loads checked PTX itself also launches it itself.
        let bypasses_launch = table.is_none();
        let table = match table {
            Some(table) => table,
            None => Arc::new(read_table(&entered, handle)?),
        };
        if table.uses_descriptors {
            self.need_descriptors()?;
        }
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
            self.runtime.reporter.update_stats(|stats| stats.modules += 1);
        }
        let may_continue = link.is_some() && (table.recover || !self.runtime.reporter.suppressions().is_empty());
        state.may_continue |= may_continue;
        let variables = variables.into();
        let module = Arc::new(Module { id, handle, table, has_runtime: link.is_some(), may_continue, variables });
        state.modules.push(Arc::downgrade(&module.table));
        drop(state);
        self.note_heap_users(&module.table, bypasses_launch);
        module.table.kernels.iter().filter(|_| bypasses_launch).for_each(|kernel| self.reserve_stack(kernel));
        Ok(module)
    }

    /// Forgets a module that is about to be unloaded, and whose kernels have ended. Drain first.
    pub fn detach(&self, module: &Module) {
        module.variables.lock().iter().for_each(|&address| self.runtime.allocations.forget(address));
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
        self.reserve_stack(kernel.described());
        Ok(kernel)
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
        let mut variables = module.variables.lock();
        if self.runtime.allocations.find(address).is_none() {
            self.register_variable(symbol, address, size)?;
            variables.push(address);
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

fn find_function(entered: &Entered, module: CUmodule, symbol: &str) -> Result<CUfunction> {
    let (symbol, mut function) = (CString::new(symbol).unwrap_or_default(), CUfunction::NULL);
    // SAFETY: the module is loaded, the name is a C string, and the result is valid for a write.
    unsafe { entered.driver().cuModuleGetFunction(&mut function, module, symbol.as_ptr()) }
        .of("cuModuleGetFunction")?;
    Ok(function)
}
