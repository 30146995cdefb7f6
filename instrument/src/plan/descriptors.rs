//! The checks of accesses whose address a descriptor gives, and the changes to tensor maps that must be followed.

use ptxsan_abi::check::{Access, Space};
use ptxsan_ptx::{Instruction, Op, Statement};

use super::{BasePointer, Check, Jump, Plan, Planner, Subject};
use crate::Frame;
use crate::analysis::access::{Amount, MemoryAccess, address_of, is_param_load};
use crate::analysis::descriptors::{Described, array_behind};
use crate::analysis::provenance::{Fact, Root};

/// Where a `tensormap.replace` stands in a straight run of them on one map. Only the run's result is entered in the
/// table of descriptors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Replacement {
    pub is_first: bool,
    pub is_last: bool,
}

impl Planner<'_> {
    /// For an access that is [`Amount::Described`], and has no address among its operands.
    pub(super) fn described_check(
        &mut self,
        subject: &Subject<'_>,
        statement: usize,
        access: MemoryAccess,
        frames: &[Frame<'_>],
    ) -> Check {
        let values = &subject.analysis.values;
        let is_matrix = matches!(access.amount, Amount::Described(Described::Matrix(_)));
        let array =
            is_matrix.then(|| array_behind(values, values.uses(statement).addresses[access.position])).flatten();
        let base_pointer = self.base_pointer_of_root(subject, array.map(Root::Symbol));
        let space = if is_matrix { Space::Shared } else { Space::Generic };
        let site = self.site(subject, frames, base_pointer, (access.operation, space, access.position));
        let word = Access::new(site, access.operation, space, access.width, self.options.recover);
        Check {
            access,
            word: if is_matrix { word } else { word.global() },
            base_pointer,
            full_base_pointer: BasePointer::Unknown,
            jump: Jump::default(),
            rounding: None,
            limits: None,
            fact: Fact::UNKNOWN,
            is_whole_or_nothing: false,
            is_aligned_with_root: false,
            may_hit_unnamed_object: false,
            suppressed: self.suppressed(frames),
        }
    }
}

impl Plan {
    /// Fills in [`Plan::replacements`].
    pub(super) fn find_replacements(&mut self, subject: &Subject<'_>) {
        let values = &subject.analysis.values;
        let map_of = |statement: usize, it: &Instruction| {
            let (uses, Op::ReplaceTensorMap(_, space)) = (values.uses(statement), it.op()) else { return None };
            Some((values.linear(uses.addresses[0])?, address_of(it)?.1, space, it.guard, uses.guard))
        };
        let mut open = None;
        for (index, statement) in subject.body.statements.iter().enumerate() {
            match statement {
                Statement::Instruction(it) if matches!(it.op(), Op::ReplaceTensorMap(..)) => {
                    let map = map_of(index, it);
                    let earlier = open.filter(|&(_, earlier)| Some(earlier) == map);
                    let earlier = earlier.and_then(|(statement, _)| self.replacements.get_mut(&statement));
                    let is_first = earlier.map(|earlier| earlier.is_last = false).is_none();
                    self.replacements.insert(index, Replacement { is_first, is_last: true });
                    open = map.map(|map| (index, map));
                }
                Statement::Instruction(it) if it.op().is_arithmetic() || is_param_load(it) => {}
                Statement::Loc(_) => {}
                _ => open = None,
            }
        }
    }

    /// Whether it reads or writes the tables of descriptors.
    pub fn uses_descriptors(&self) -> bool {
        let looks_up =
            |check: &Check| matches!(check.access.amount, Amount::Described(Described::Tensor | Described::Texel));
        !self.replacements.is_empty() || self.steps.iter().any(|(_, step)| step.checks().iter().any(looks_up))
    }
}
