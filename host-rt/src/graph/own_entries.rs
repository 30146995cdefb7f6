//! Puts the own entries into the program's graph, where the entries of its replays cannot be [chosen](super::twin).

use ptxsan_driver::{CUfunction, CUgraph, CUgraphNode, CUkernel};

use super::read::{function_of, nodes_of};
use super::twin::with_shared_memory;
use super::{GraphReader, Parameters};
use crate::module::Kernel;

impl GraphReader<'_> {
    /// Gives each node with a [plain](Kernel::is_plain) function its kernel's `own`, also in child graphs. Returns whether
    /// it changed any.
    pub fn give_own_entries(&self, graph: CUgraph, own: &dyn Fn(&Kernel) -> CUfunction) -> bool {
        let nodes = nodes_of(&self.runtime.driver, graph);
        nodes.unwrap_or_default().into_iter().filter(|&node| self.give_own_entry(node, own)).count() > 0
    }

    /// The same for one node.
    pub fn give_own_entry(&self, node: CUgraphNode, own: &dyn Fn(&Kernel) -> CUfunction) -> bool {
        let mut parameters = match self.parameters(node) {
            Ok(Parameters::Kernel(parameters)) => parameters,
            Ok(Parameters::Child(child)) => return self.give_own_entries(child, own),
            _ => return false,
        };
        let plain = (self.kernel)(&parameters).filter(|kernel| kernel.is_plain(function_of(&parameters, kernel)));
        let Some(kernel) = plain else { return false };
        (parameters.v1.func, parameters.kern) = (own(&kernel), CUkernel::NULL);
        let (driver, need) = (&self.runtime.driver, (parameters.v1.func, parameters.v1.shared_mem_bytes));
        // SAFETY: the parameters are the node's, but for a function with the same signature.
        let set = || unsafe { driver.cuGraphKernelNodeSetParams(node, &parameters) }.ok();
        let refuse = |code: &_| {
            self.runtime.reporter.unchecked(kernel.symbol(), &format!("a graph refused its checked code with {code}"))
        };
        with_shared_memory(driver, [need], set).inspect_err(refuse).is_ok()
    }
}
