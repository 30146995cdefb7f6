//! Whether an address left its root's allocation on purpose, as its [terms](TermList) tell.

use core::mem::offset_of;

use ptxsan_abi::check::{Origin, TermList};
use ptxsan_abi::ring::Ambiguity;

use crate::case::{Case, get, set};
use crate::context::Context;
use crate::machine::Local;
use crate::shadow::Allocation;

impl Case {
    /// Changes the root if a term of the address explains why it lies in the allocation that was hit.
    #[inline(never)]
    pub fn follow_terms(self, context: Context) {
        if self.root().is_none() || Allocation::at(get!(self, hit)).is_none_or(|hit| hit.holds(get!(self, base), 1)) {
            return;
        }
        self.start_list(get!(self, origin).terms());
        set!(self, largest_term = 0);
        while self.next_term() {
            if self.is_difference_from_root(context) || self.follow_term(context).is_some() {
                return;
            }
            self.note_size_of_term();
        }
        self.follow_offset_in_block(context);
    }

    #[inline(never)]
    fn note_size_of_term(self) -> Option<()> {
        let hit = self.inside()?;
        let reach = (hit.base() + hit.size()).checked_sub(get!(self, base))?;
        (get!(self, largest_term)..reach)
            .contains(&get!(self, term))
            .then(|| set!(self, largest_term = get!(self, term)))
    }

    /// Forgets a root that is both a pool's block and its first piece, if the address is an index from an offset that by
    /// itself leaves that piece.
    #[inline(never)]
    fn follow_offset_in_block(self, context: Context) -> Option<()> {
        set!(self, largest_term = self.access().displacement()?.max(get!(self, largest_term)));
        // An allocation's redzone has the allocation's own record. That of a divided block has another, with no bytes.
        set!(self, next = self.inside().filter(|hit| hit.base() > get!(self, base))?.base() - 1);
        context.lookup(get!(self, next)).filter(|before| before.address() != get!(self, hit))?;
        context
            .lookup(get!(self, base) - 1)
            .filter(|before| before.base() == get!(self, base) && before.size() == 0)?;
        context.lookup(get!(self, base)).filter(|first| (1..=get!(self, largest_term)).contains(&first.size()))?;
        set!(self, origin = Origin::UNKNOWN);
        set!(self, report.fault = Ambiguity::BlockOrPiece as u32);
        Some(())
    }

    fn start_list(self, list: u32) {
        set!(self, terms = list);
        // SAFETY: checked code keeps each list until the call that it was written for returns.
        let count = (list != 0).then(|| unsafe { Local::at(list).read::<u32, { offset_of!(TermList, count) }>() });
        set!(self, terms_left = count.unwrap_or(0));
    }

    /// Loads the next term, if any is left.
    #[inline(never)]
    fn next_term(self) -> bool {
        while get!(self, terms) != 0 {
            let (list, left) = (Local::at(get!(self, terms)), get!(self, terms_left));
            if left != 0 {
                // SAFETY: the list has at least `left` terms after its head, which is as large as one.
                set!(self, term = unsafe { list.plus(8 * left).read::<u64, 0>() });
                set!(self, terms_left = left - 1);
                return true;
            }
            // SAFETY: as in `start_list`.
            self.start_list(unsafe { list.read::<u32, { offset_of!(TermList, next) }>() });
        }
        false
    }

    /// Forgets the root if the term is a pointer into its allocation, as the second `a` is in `a + (b - a)`.
    #[inline(never)]
    fn is_difference_from_root(self, context: Context) -> bool {
        set!(self, next = context.lookup(get!(self, term)).map_or(0, Allocation::address));
        let is_difference = context.lookup(get!(self, base)).is_some_and(|root| root.address() == get!(self, next));
        if is_difference {
            set!(self, origin = Origin::UNKNOWN);
        }
        is_difference
    }

    /// Takes the allocation that was hit for the root, if the term moves the root to its very start. A stride does so
    /// in several steps, from the start of one allocation to that of the next.
    #[inline(never)]
    fn follow_term(self, context: Context) -> Option<()> {
        let step = || get!(self, next).wrapping_add(get!(self, term));
        set!(self, next = Some(get!(self, base)).filter(|_| get!(self, term) != 0)?);
        // A term that leads to the root's own end is its length.
        context.lookup(get!(self, next)).filter(|root| root.base() + root.size() != step())?;
        loop {
            set!(self, next = step());
            if Allocation::at(get!(self, hit))?.base() == get!(self, next) {
                set!(self, base = get!(self, next));
                return Some(());
            }
            context.lookup(get!(self, next)).filter(|found| found.base() == get!(self, next))?;
        }
    }
}
