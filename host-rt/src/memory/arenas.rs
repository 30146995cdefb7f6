//! Notices arenas: allocations that a program divides without declaring the pieces.
//!
//! The sign is a kernel that dereferences several pointers into one allocation. The summary then says that overflows
//! between them are not seen.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::table::Table;
use super::{Allocation, Allocations, Owner};
use crate::finding::{first_user_frame, short_place};
use crate::module::{Arguments, Launch};
use crate::names::Name;
use crate::report::{Gap, Reporter};
use crate::stack::Stack;

/// Pointers that are closer than this are taken for neighbours in one array, as a stencil's are.
const LEAST_PIECE: u64 = 16;
/// How many places in the program the summary names.
const MOST_NAMED: usize = 8;
/// CUB and Thrust divide their own temporary storage, which is not the user's to declare.
const LIBRARIES: [&str; 2] = ["_ZN3cub", "_ZN6thrust"];

pub(crate) struct ArenaDetector {
    allocations: Arc<Allocations>,
    reporter: Arc<Reporter>,
    /// Where the arenas that the summary names were allocated.
    named: Mutex<Vec<Stack>>,
}

impl ArenaDetector {
    pub fn new(allocations: Arc<Allocations>, reporter: Arc<Reporter>) -> Self {
        Self { allocations, reporter, named: Mutex::default() }
    }

    /// Looks at a launch. Those from Python are left out, since there such pointers are views of one array.
    pub fn note_launch(&self, launch: &Launch, arguments: Arguments) {
        let kernel = launch.kernel;
        let is_library = || LIBRARIES.iter().any(|start| kernel.symbol().starts_with(start));
        if kernel.described().touches.len() < 2 || launch.stack.is_from_python() || is_library() {
            return;
        }
        let Some(arena) = mark_arena(&mut self.allocations.lock(), arguments) else { return };
        let mut named = self.named.lock();
        if named.len() == MOST_NAMED || named.iter().any(|known| known.key() == arena.allocated.key()) {
            return;
        }
        named.push(arena.allocated.clone());
        drop(named);
        let frames = arena.allocated.frames();
        let place = frames.get(first_user_frame(&frames)).map(short_place);
        self.reporter.note_gap(Gap::UndeclaredPool {
            size: arena.extent.size,
            place,
            kernel: Name::new(kernel.symbol()),
        });
    }
}

/// Finds an allocation that holds two of the pointers, and marks it so that it is not found again.
fn mark_arena(table: &mut Table, arguments: Arguments) -> Option<Allocation> {
    let mut found: SmallVec<[_; 16]> =
        arguments.pointers().filter_map(|(_, address)| Some((undeclared_at(table, address)?, address))).collect();
    found.sort_unstable();
    let pair = found.windows(2).find(|pair| pair[0].0 == pair[1].0 && pair[1].1 - pair[0].1 >= LEAST_PIECE)?;
    let arena = table.get_mut(pair[0].0.0)?;
    arena.is_named_as_arena = true;
    Some(arena.clone())
}

/// The ids of the allocation and of the segment that hold `address`, if it is in no declared piece.
fn undeclared_at(table: &Table, address: u64) -> Option<(u64, Option<u64>)> {
    let block = table.at(address).filter(|block| block.freed.is_none() && !block.is_named_as_arena)?;
    let segment = table.segments.at(address);
    let is_whole = matches!(block.extent.owner, Owner::Heap | Owner::Reserved | Owner::Imported);
    (is_whole && block.extent.bytes().contains(&address) && segment.is_none_or(|segment| segment.piece.is_none()))
        .then(|| (block.id, segment.map(|segment| segment.id)))
}
