//! The shadows that the executor keeps itself, and how steps reach them. [`crate::tracker`] explains the terms.

mod bank;
mod local;
mod memory;
mod registers;

pub use self::registers::{Cell, WarpShadow};
use crate::context::Context;
use crate::observer::{Place, Threads};
use crate::registers::{Mask, each};
use crate::tracker::{ClusterTracker, Origin, Shadow, Source, Use};

/// A value of so many bytes with every bit set.
pub fn ones(size: u32) -> u64 {
    !u64::MAX.unbounded_shl(8 * size)
}

impl Context<'_> {
    /// Calls the tracker about one lane at `line`.
    pub fn ask<T: Default>(
        &mut self,
        (lane, line): (usize, u32),
        call: impl FnOnce(&mut dyn ClusterTracker, Threads, Place<'_>) -> T,
    ) -> T {
        let thread = Threads { rank: self.block.rank, warp: self.warp.index, lanes: 1 << lane };
        let place = Place { line, calls: &self.warp.calls };
        self.tracker.as_mut().map(|tracker| call(&mut **tracker, thread, place)).unwrap_or_default()
    }

    /// The origin of what a lane gets from `source` at `line`.
    pub fn origin(&mut self, by: (usize, u32), source: Source) -> Origin {
        self.ask(by, |tracker, thread, place| tracker.origin(thread, place, source))
    }

    /// Tells the tracker that a lane uses a value at `line`, if it is undefined.
    pub fn use_value(&mut self, by: (usize, u32), how: Use, shadow: Shadow) {
        if shadow.bits != 0 {
            self.ask(by, |tracker, thread, place| tracker.used(thread, place, how, shadow.origin));
        }
    }

    /// The same for a register. It then counts as defined, so that one bug is not reported at every later line.
    pub fn use_register(&mut self, cell: Cell, lanes: Mask, line: u32, how: Use) {
        let undefined = lanes & self.warp.shadow.undefined_lanes(cell);
        for lane in each(undefined) {
            self.use_value((lane, line), how, self.warp.shadow.get(cell, lane));
        }
        self.warp.shadow.define(cell, undefined);
    }
}
