//! A module's variables that the host deals with after it is attached: its link, and those that its table leaves out.

use ptxsan_abi::control::{LINK_SYMBOL, Link};

use crate::findings::variable_name;
use crate::{Memory, Module, Owner, Result, Sanitizer, Stack};

impl Sanitizer {
    /// Turns a module's checks off, by zeroing its link, or on again. That holds for all streams, so it waits for them.
    pub fn switch_checks(&self, module: &Module, are_on: bool) -> Result<()> {
        let Some((address, _)) = self.variable(module, LINK_SYMBOL)? else { return Ok(()) };
        let control = self.state.lock().ring.as_ref().filter(|_| are_on).map(crate::ring::Ring::control);
        let link = control.map(|control| Link { shadow: self.shadow, control, module: module.id });
        let entered = self.context.enter()?;
        entered.wait_for_all()?;
        entered.upload([(address, &[link.unwrap_or_default()][..])])
    }

    /// Gives bounds to a variable that has been looked up, if it has none. Such is a `__constant__` one, whose address
    /// for copies only the driver knows. It keeps them until `module` is detached.
    pub fn adopt_variable(&self, module: &Module, symbol: &str, address: u64, size: u64) -> Result<()> {
        let mut variables = module.variables.lock();
        if self.heap.find(address).is_none() {
            self.register_variable(symbol, address, size)?;
            variables.push(address);
        }
        Ok(())
    }

    pub(crate) fn register_variable(&self, symbol: &str, address: u64, size: u64) -> Result<()> {
        self.register(address, size, Memory::Device, Owner::Module, Stack::default())?;
        self.heap.set_name(address, &variable_name(symbol));
        Ok(())
    }
}
