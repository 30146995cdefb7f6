//! A context's part in the [descriptors](crate::descriptors) of the process.

use ptxsan_abi::descriptors::{Description, object_key};

use super::Sanitizer;
use crate::error::Result;
use crate::ring::Ring;

impl Sanitizer {
    fn control(&self) -> Option<u64> {
        self.state.lock().ring.as_ref().map(Ring::control)
    }

    /// The program has made a texture or a surface in this context.
    pub fn add_object(&self, handle: u64, is_surface: bool, description: Description) {
        if let Some(control) = self.control() {
            self.runtime.descriptors.add_object(object_key(control, handle, is_surface), description);
        }
    }

    /// Makes sure that the context has the tables.
    pub(super) fn need_descriptors(&self) -> Result<()> {
        self.control().map_or(Ok(()), |control| self.runtime.descriptors.add_context(&self.context, control))
    }
}
