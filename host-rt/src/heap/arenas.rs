//! Allocations that a program divides without declaring the pieces. It shows when a kernel dereferences several
//! pointers into one, and the summary then says that overflows between them are not seen.

use smallvec::SmallVec;

use super::table::Table;
use super::{Allocation, Extent, Heap, Owner};
use crate::report::counted;
use crate::{Access, Kernel, Kind, Report, Stack};

/// Pointers that are closer than this are taken for neighbours in one array, as a stencil's are.
const LEAST_PIECE: u64 = 16;
/// How many places in the program the summary names.
const MOST_NAMED: usize = 8;
/// CUB and Thrust divide their own temporary storage, which is not the user's to declare.
const LIBRARIES: [&str; 2] = ["_ZN3cub", "_ZN6thrust"];

impl Table {
    /// The id of the allocation and of the part in which `address` is usable, if it is in no declared piece.
    fn undeclared(&self, address: u64) -> Option<(u64, Option<u64>)> {
        let block = self.at(address).filter(|block| block.freed.is_none() && !block.is_named_as_arena)?;
        let part = self.parts.at(address);
        let is_whole = matches!(block.extent.owner, Owner::Heap | Owner::Reserved | Owner::Imported);
        (is_whole && block.extent.bytes().contains(&address) && part.is_none_or(|part| part.piece.is_none()))
            .then(|| (block.id, part.map(|part| part.id)))
    }

    /// Marks an allocation that holds two of the pointers, and gives it if it is the first from its place.
    fn new_arena(&mut self, pointers: &[u64]) -> Option<Allocation> {
        let mut found: SmallVec<[_; 16]> =
            pointers.iter().filter_map(|&address| Some((self.undeclared(address)?, address))).collect();
        found.sort_unstable();
        let pair = found.windows(2).find(|pair| pair[0].0 == pair[1].0 && pair[1].1 - pair[0].1 >= LEAST_PIECE)?;
        let arena = self.held_mut(pair[0].0.0)?;
        arena.is_named_as_arena = true;
        let arena = arena.clone();
        let is_new = self.arenas.iter().all(|known| known.key() != arena.allocated.key());
        (is_new && self.arenas.len() < MOST_NAMED).then(|| self.arenas.push(arena.allocated.clone())).map(|()| arena)
    }
}

impl Heap {
    /// Takes the pointers that a launch of `kernel` dereferences. In Python, such pointers are views of one array.
    pub(crate) fn look_for_arena(&self, kernel: &Kernel, launched: &Stack, pointers: impl Iterator<Item = u64>) {
        let is_library = || LIBRARIES.iter().any(|start| kernel.symbol().starts_with(start));
        if kernel.described().touches.len() < 2 || launched.is_from_python() || is_library() {
            return;
        }
        let pointers: SmallVec<[u64; 16]> = pointers.collect();
        let Some(arena) = self.table.lock().new_arena(&pointers) else { return };
        let why = format!(
            "{} was passed several pointers into it, and an overflow from one's part into another's is not seen; if \
             it is a pool, declare its pieces with ptxsan.h",
            crate::Name::new(kernel.symbol()).plain
        );
        let Extent { base, size, .. } = arena.extent;
        let about = Report::new(Kind::OutOfBounds, arena.extent.space(), Access::None, base, size);
        let place = Report { frames: arena.allocated.frames(), ..about }.place();
        let place = place.map(|place| format!(" at {place}")).unwrap_or_default();
        self.reporter.unchecked_call(&format!("the allocation of {}{place}", counted(size, "byte")), &why);
    }
}
