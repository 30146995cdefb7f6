//! Origins: the loads, shuffles and copies that have brought unwritten values in, each under a number.
//!
//! One origin stands for all that a place in the code has loaded from one object. It shows the first thread that did.

use std::sync::Arc;

use ptxsan_driver::{Bytes, DeviceFinding, Operation, Problem, Unwritten, UnwrittenUse};
use ptxsan_executor::Module;
use ptxsan_executor::tracker::Origin;
use rustc_hash::FxHashMap;

use crate::findings::Findings;

pub struct Load {
    pub operation: Operation,
    pub source: Unwritten,
    pub memory: Option<Bytes>,
    /// Those that `operation` and `memory` name.
    pub modules: Vec<Arc<Module>>,
    /// The launch, the block and the thread. The least is shown, whichever came first.
    pub rank: (u64, u32, u32),
}

/// The tag of the work, the module and the lines, and the object's id.
type Key = (u64, Option<(u64, Vec<u32>)>, u64, Unwritten);

#[derive(Default)]
pub struct Origins {
    list: Vec<Load>,
    numbers: FxHashMap<Key, u32>,
}

impl Origins {
    pub fn add(&mut self, load: Load, object: u64) -> Origin {
        let Operation { tag, thread, .. } = &load.operation;
        let key = (*tag, thread.as_ref().map(|it| (it.module, it.at.lines.clone())), object, load.source);
        let number = *self.numbers.entry(key).or_insert(self.list.len() as u32 + 1);
        match self.list.get_mut(number as usize - 1) {
            Some(known) if load.rank < known.rank => *known = load,
            Some(_) => {}
            None => self.list.push(load),
        }
        Origin::new(number)
    }

    /// The finding of `count` uses of a value from `origin`, once `findings` can give the text of its module.
    pub fn finding(
        &self,
        how: UnwrittenUse,
        operation: Operation,
        origin: Origin,
        count: u64,
        findings: &mut Findings,
    ) -> Option<DeviceFinding> {
        let load = self.list.get(origin.number().checked_sub(1)? as usize)?;
        load.modules.iter().for_each(|module| findings.add_module(module));
        Some(DeviceFinding {
            problem: Problem::Unwritten(how, load.source),
            count,
            memory: load.memory.clone(),
            operation,
            other: Some(load.operation.clone()),
            last_barrier: Vec::new(),
        })
    }
}
