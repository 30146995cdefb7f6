//! What a function does with memory, and where its addresses come from. Nothing here changes the code.

pub(crate) mod access;
pub(crate) mod conditions;
pub(crate) mod descriptors;
pub(crate) mod frame;
pub(crate) mod induction;
pub(crate) mod mbarriers;
pub(crate) mod provenance;
pub(crate) mod spin_loops;
pub(crate) mod symbols;
pub(crate) mod values;
pub(crate) mod wgmma;

use ptxsan_ptx::cfg::Cfg;
use ptxsan_ptx::{Body, Function};

use crate::source::StackVariable;

/// All that analysis knows of a function.
pub(crate) struct Analysis {
    pub cfg: Cfg,
    pub frame: frame::Frame,
    pub values: values::Values,
    pub provenance: provenance::Provenance,
}

impl Analysis {
    /// `variables` are those that debug data puts in the function's depot.
    pub fn new(
        function: &Function,
        body: &Body,
        module_objects: &symbols::Objects,
        variables: &[StackVariable],
        results: values::Results<'_>,
    ) -> Self {
        let (cfg, own) = (Cfg::new(body), symbols::of_function(function));
        let frame = frame::Frame::new(body, &own, variables);
        let values = values::Values::new(function, body, &cfg, [&own, module_objects], &frame, results);
        let provenance = provenance::Provenance::new(&values, &cfg, function.is_kernel);
        Self { cfg, frame, values, provenance }
    }

    /// How many loops a statement is in.
    pub fn loop_depth(&self, statement: usize) -> u32 {
        self.cfg.loop_depth(self.cfg.block_of(statement))
    }
}
