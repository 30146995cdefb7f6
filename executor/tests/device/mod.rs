//! Memory and nothing else, for kernels that neither allocate nor print. The observer's tests use it too.

use ptxsan_executor::{AddressSpace, Environment, Heap};

pub struct Device(pub AddressSpace);

impl Environment for Device {
    fn memory(&self) -> &AddressSpace {
        &self.0
    }

    fn heap(&self) -> Option<&Heap> {
        None
    }

    fn print(&self, _text: &[u8]) {}
}
