//! All that decides which entry a launch can take.

use ptxsan_instrument::{RootArgument, Shape};

use super::Arguments;

/// What one launch may rely on of the program's memory.
pub(crate) trait Objects {
    /// The base and size that the entry's compares are to go by, for a pointer.
    fn bounds(&self, pointer: u64) -> Option<(u64, u64)>;

    /// Whether the exact check would report every access from `root` that leaves those, given the terms of its address.
    fn confines(&self, root: u64, terms: &mut dyn Iterator<Item = u64>) -> bool;
}

/// A launch, or a graph's kernel node before a replay.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub shape: Shape,
    /// Whether the driver must hold blocks of it at once.
    pub cooperative: bool,
    pub arguments: Arguments<'a>,
    pub objects: &'a dyn Objects,
    pub may_specialize: bool,
}

impl Request<'_> {
    /// Whether it can take a specialized entry with these roots.
    pub fn confines(&self, roots: &[RootArgument]) -> bool {
        self.may_specialize
            && roots.iter().all(|root| {
                let mut terms = root.terms(self.shape, self.arguments.reader());
                root.pointer(self.arguments.reader()).is_some_and(|pointer| self.objects.confines(pointer, &mut terms))
            })
    }
}
