//! Internal to ptxsan: finds data races, misused barriers and uses of unwritten values in what the executor runs.
//!
//! Two accesses race if they overlap, one writes, and neither happens before the other in the PTX memory model. That
//! relation is kept as vector clocks, in `clock.rs`.
//!
//! A *job* is one launch, copy or fill. Each cluster of a launch writes its accesses to a log. It checks them against
//! each other by itself, in `cluster/`. Then it *commits* those to global memory, which `device/` checks against other
//! clusters and other jobs.
//!
//! `unwritten/` stands by itself.

mod clock;
mod cluster;
mod device;
mod findings;
mod job;
mod launch;
mod log;
mod record;
mod trie;
mod unwritten;

pub use clock::Clock;
pub use device::{Detector, Pending, Transfer};
pub use findings::Findings;
pub use job::{Kernel, Work};
pub use unwritten::Definedness;
