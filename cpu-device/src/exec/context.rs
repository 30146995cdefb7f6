//! All that an instruction can see and change: the state of its warp, its block and its grid.

use std::time::Instant;

use super::memory::{Bytes, MappingCache};
use super::program::Program;
use super::reach::Needs;
use super::registers::{Mask, Registers, Row};
use super::{AddressSpace, Environment, FaultKind, Launch};

/// A fault, and the lane that met it.
pub type Stop = Box<(usize, FaultKind)>;

#[cold]
pub fn stop(lane: usize, kind: FaultKind) -> Stop {
    Box::new((lane, kind))
}

/// Loop iterations that a warp may run before others get a turn.
pub const FUEL: i64 = 1 << 18;

/// The same, of iterations that look at memory which another thread may be about to change.
const POLLS: i64 = 64;

pub struct Context<'a> {
    pub registers: Registers,
    /// The local address of the running function's variables.
    pub local_base: u32,
    pub warp: &'a mut WarpState,
    pub block: &'a mut BlockState,
    pub grid: &'a GridState<'a>,
    pub mappings: &'a mut MappingCache,
}

impl Context<'_> {
    /// Notes that the running lanes may be waiting for another thread.
    pub fn poll(&mut self) {
        self.warp.toll = FUEL / POLLS;
    }
}

pub struct WarpState {
    /// Its place in the block.
    pub index: usize,
    pub fuel: i64,
    /// What the current loop iteration will cost beyond the usual 1.
    pub toll: i64,
    /// `CC.CF`
    pub carry: Mask,
    /// The threads' stacks, one after another. Frames grow down from the top of each, and `alloca` up from its bottom.
    pub local: Bytes,
    /// Bytes that `alloca` has taken.
    pub allocated: Row,
}

pub struct BlockState {
    /// `%ctaid`
    pub id: [u32; 3],
    pub shared: Bytes,
}

pub struct GridState<'a> {
    pub program: &'a Program,
    pub kernel: usize,
    pub needs: &'a Needs,
    pub launch: Launch<'a>,
    pub environment: &'a dyn Environment,
    pub memory: &'a AddressSpace,
    pub parameters: Bytes,
    /// `%tid` of each warp.
    pub thread_ids: Vec<[Row; 3]>,
    /// Bytes in a thread's stack.
    pub stack_size: u32,
    /// `%gridid`
    pub id: u64,
    /// When clocks read zero.
    pub epoch: Instant,
}
