//! What one access needs: nothing, the exact check, or an inline compare in front of that.

use ptxsan_abi::check::{Access, Operation, Space};
use ptxsan_ptx::{Operand, StateSpace};

use super::rounding::WORD;
use super::{BasePointer, Jump, Plan, Planner, Rounding, Subject};
use crate::analysis::access::{Amount, MemoryAccess};
use crate::analysis::descriptors::Described;
use crate::analysis::provenance::{Fact, Root};
use crate::analysis::symbols::Object;
use crate::analysis::values::{Choice, Field, Node, Value, Values};
use crate::{Checks, Frame, SymbolKind};

/// Offsets and sizes beyond this get no inline compare, so that sums of them fit a 32-bit address.
pub(crate) const MAX_COMPARED_OFFSET: u64 = 1 << 28;
/// Each set of [`Limits::Recent`] takes four registers for the whole function.
const MAX_RECENT: usize = 3;
/// Triton nests one selection of a copy's size in another for each mask.
const MAX_SELECTS: u32 = 4;

/// Whose bounds let an access pass without the exact check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Limits {
    Root(Root),
    /// All of the block's shared memory.
    SharedWindow,
    /// Those that were last looked up under this number. A loop over a list or a tree mostly stays in one allocation.
    Recent(usize),
}

/// An access that needs a check.
#[derive(Clone, Debug)]
pub(crate) struct Check {
    pub access: MemoryAccess,
    pub word: Access,
    pub base_pointer: BasePointer,
    /// Its base pointer, also where the mode keeps that from the exact check.
    pub full_base_pointer: BasePointer,
    pub jump: Jump,
    /// If it is meant for one of its bytes only. The inline compare still asks for all.
    pub rounding: Option<Rounding>,
    pub limits: Option<Limits>,
    /// What is known of the base of its address.
    pub fact: Fact,
    /// Whether it touches all of its used bytes, if any.
    pub is_whole_or_nothing: bool,
    /// Whether it is aligned if its root is.
    pub is_aligned_with_root: bool,
    /// Whether it may be meant for a local, shared or constant object that its base pointer does not name.
    pub may_hit_unnamed_object: bool,
    /// Suppression bits.
    pub suppressed: u64,
}

impl Check {
    /// What it needs of its root for the inline compare to leave out the alignment test.
    pub fn root_alignment(&self) -> u64 {
        if self.is_aligned_with_root { self.access.width } else { 1 }
    }

    /// Whether its compare fails only for an access that is reported, given that it must stay within its limits.
    pub fn is_compare_exact(&self) -> bool {
        self.suppressed == 0
            && self.is_whole_or_nothing
            && self.rounding.is_none()
            && !self.may_hit_unnamed_object
            // The exact check also knows an address in another block of the cluster, however it got there.
            && !self.word.is_mapped_to_own_cta()
    }
}

impl Plan {
    /// The parameters that may be the check's root, if a launch's arguments tell whether it may leave their allocations.
    pub fn decisive_parameters<'a>(&'a self, check: &'a Check) -> &'a [Field] {
        let is_known = !check.jump.is_free && check.jump.terms.iter().all(|term| term.loaded().next().is_none());
        let is_global = check.access.space.is_none_or(|space| space == StateSpace::Global);
        match &check.base_pointer {
            &BasePointer::Pointer(root) if check.limits != Some(Limits::Root(root)) => &[],
            _ if !(is_known && is_global && check.is_compare_exact()) => &[],
            BasePointer::Pointer(Root::Parameter(field)) => std::slice::from_ref(field),
            BasePointer::Pointer(Root::Chosen(value)) => &self.candidates[value].parameters,
            _ => &[],
        }
    }
}

fn space_code(space: Option<StateSpace>) -> Space {
    match space {
        Some(StateSpace::Shared) => Space::Shared,
        Some(StateSpace::Local) => Space::Local,
        Some(StateSpace::Const | StateSpace::Param) => Space::Const,
        _ => Space::Generic,
    }
}

/// Whether the access is at a constant place inside `object`, its root.
fn is_always_inside(access: &MemoryAccess, fact: Fact, object: &Object) -> bool {
    let offset = fact.exact.and_then(|exact| u64::try_from(exact.checked_add(access.offset)?).ok());
    let is_generic_enough = access.space.is_some() || !fact.is_in_space || matches!(access.base, Operand::Symbol(..));
    is_generic_enough
        && !access.amount.may_be_more()
        && object.alignment >= access.width
        && offset.is_some_and(|offset| offset + access.used.end <= object.size && offset.is_multiple_of(access.width))
}

/// Whether the value is 0 or `size`, by way of at most `depth` selections.
fn is_zero_or(values: &Values, value: Value, size: u64, depth: u32) -> bool {
    match values.node(value) {
        &Node::Constant(constant) => constant == 0 || constant as u64 == size,
        Node::Merge { inputs, by: Choice::Select(_) } => {
            depth > 0 && inputs.iter().all(|&input| is_zero_or(values, input, size, depth - 1))
        }
        _ => false,
    }
}

impl Planner<'_> {
    pub(super) fn check<'f>(
        &mut self,
        subject: &Subject<'_>,
        plan: &mut Plan,
        statement: usize,
        mut access: MemoryAccess,
        frames: impl FnOnce() -> Vec<Frame<'f>>,
        unchecked: &mut Option<String>,
    ) -> Option<Check> {
        if matches!(access.amount, Amount::Described(described) if described != Described::Box) {
            return Some(self.described_check(subject, statement, access, &frames()));
        }
        let uses = subject.analysis.values.uses(statement);
        if let Node::Constant(constant) = *subject.analysis.values.node(uses.amount) {
            u32::try_from(constant).into_iter().for_each(|constant| access.fold_constant(constant));
        }
        let is_whole_or_nothing = match access.amount {
            Amount::Prefix(_) => is_zero_or(&subject.analysis.values, uses.amount, access.used.end, MAX_SELECTS),
            _ => !access.amount.may_be_more(),
        };
        let (address, provenance) = (uses.addresses[access.position], &subject.analysis.provenance);
        let mut fact = provenance.fact(address);
        let may_be_widened = access.operation != Operation::Write
            && access.offset == 0
            && access.amount == Amount::Fixed
            && (2..=WORD).contains(&access.width)
            && access.used == (0..access.width);
        let rounding =
            may_be_widened.then(|| self.rounding(subject, address, access.operation == Operation::Atomic)).flatten();
        let rounding = rounding.filter(|rounding| rounding.unit <= access.width);
        if let Some(pointer) = rounding.and_then(|rounding| rounding.masked) {
            fact = fact.unmasked(provenance.fact(pointer));
        }
        let space = space_code(access.space);
        // A root counts only where its address can be put in the access's own terms.
        fact.root = fact.root.filter(|&root| match (root, subject.object(root)) {
            (_, Some(object)) => access.space.is_none_or(|space| space == object.space),
            _ if access.space == Some(StateSpace::Param) => false,
            (Root::Parameter(_), _) if self.graph.nodes[subject.id].is_extended => true,
            _ => space == Space::Generic || fact.is_in_space && root != Root::Driver,
        });
        let object = fact.root.and_then(|root| subject.object(root));

        let writes = access.operation != Operation::Read;
        let writes_constant = writes && object.is_some_and(Object::is_read_only);

        // The baseline checks every access, but the stack's and the parameters' are the compiler's own.
        let may_be_dropped = |object: &Object| {
            self.options.checks == Checks::Inline || matches!(object.kind, Some(SymbolKind::Local | SymbolKind::Const))
        };
        if access.used.is_empty()
            || !writes_constant
                && object.is_some_and(|object| may_be_dropped(object) && is_always_inside(&access, fact, object))
        {
            return None;
        }

        let (mut base_pointer, jump) = match rounding {
            // The word may start before the object.
            Some(Rounding { remainder: None, .. }) => (BasePointer::Unknown, Jump::default()),
            _ => self.access_base_pointer(subject, plan, statement, &access, fact),
        };
        let full_base_pointer = base_pointer;
        let is_named = plan.names_its_object(base_pointer);
        let is_from_host = subject.function.is_kernel && matches!(fact.root, Some(Root::Parameter(_)));
        let may_hit_unnamed_object = !is_named
            && !is_from_host
            && match access.space {
                None | Some(StateSpace::Local) => true,
                Some(StateSpace::Shared | StateSpace::Const) => base_pointer != BasePointer::Unknown,
                _ => false,
            };
        match base_pointer {
            BasePointer::Driver => return None,
            BasePointer::Unknown if space == Space::Const => {
                let name = access.space.map_or("", StateSpace::name);
                *unchecked = Some(format!("a `.{name}` access whose variable is not known"));
                return None;
            }
            BasePointer::Pointer(Root::Parameter(_) | Root::Loaded(_))
                if !may_hit_unnamed_object && self.options.checks == Checks::Calls =>
            {
                base_pointer = BasePointer::Unknown;
            }
            _ => {}
        }

        let frames = frames();
        let site = self.site(subject, &frames, base_pointer, (access.operation, access.width, space, access.position));
        let may_write_constant = writes_constant
            || writes
                && matches!(base_pointer, BasePointer::Pointer(Root::Chosen(value)) if plan.candidates[&value].may_be_read_only);
        let limits = self
            .limits(subject, plan, (statement, site), &access, fact.root, base_pointer)
            .filter(|_| !may_write_constant);
        let is_aligned_with_root =
            matches!(limits, Some(Limits::Root(Root::Symbol(_) | Root::Parameter(_) | Root::Loaded(_))))
                && 1 << fact.zeros.min(access.offset.trailing_zeros()) >= access.width
                && object.is_none_or(|object| object.alignment >= access.width);
        // Only a symbol's address can be had in its own space, so for any other root the address is made generic.
        let is_in_space =
            matches!(base_pointer, BasePointer::Symbol { .. } | BasePointer::Unknown) && !may_hit_unnamed_object;
        let space = if is_in_space { space } else { Space::Generic };
        let word = Access::new(site, access.operation, space, access.width, self.options.recover);
        let mut word = self.word(subject, word).skewed(access.used.start);
        if access.is_in_cluster || access.space.is_none() && !is_from_host && self.maps_addresses[subject.id] {
            word = word.mapped_to_own_cta();
        }
        if access.space == Some(StateSpace::Global) {
            word = word.global();
        }
        if matches!(base_pointer, BasePointer::Pointer(_) | BasePointer::Inherited(_))
            && !is_named
            && let Some(bytes) =
                subject.displacement(address, access.offset, matches!(base_pointer, BasePointer::Inherited(_)))
        {
            word = word.indexed(bytes);
        }
        let suppressed = self.suppressed(&frames);
        Some(Check {
            access,
            word,
            base_pointer,
            full_base_pointer,
            jump,
            rounding,
            limits,
            fact,
            is_whole_or_nothing,
            is_aligned_with_root,
            may_hit_unnamed_object,
            suppressed,
        })
    }

    fn limits(
        &self,
        subject: &Subject<'_>,
        plan: &mut Plan,
        (statement, site): (usize, u32),
        access: &MemoryAccess,
        root: Option<Root>,
        base_pointer: BasePointer,
    ) -> Option<Limits> {
        let is_comparable = access.offset.unsigned_abs().max(access.used.end) < MAX_COMPARED_OFFSET;
        if self.options.checks != Checks::Inline
            || !is_comparable
            || matches!(access.amount, Amount::Bytes(_) | Amount::Described(_))
        {
            return None;
        }
        let analysis = subject.analysis;
        let depth = analysis.loop_depth(statement);
        // The copies that unrolling made of a pointer start at the same site, and so share their bounds.
        let recent = |plan: &mut Plan| {
            let first_site = root.map_or(site, |root| *plan.first_sites.entry(root).or_insert(site));
            let has_room = plan.recent.len() < MAX_RECENT || plan.recent.contains(&first_site);
            (depth > 0 && has_room).then(|| Limits::Recent(plan.recent.insert_full(first_site).0))
        };
        match (root, base_pointer) {
            (Some(Root::Driver), _) => None,
            (_, BasePointer::Pointer(chosen @ Root::Chosen(value))) if plan.candidates[&value].are_at_hand => {
                Some(Limits::Root(chosen))
            }
            (_, BasePointer::Unknown)
                if access.space == Some(StateSpace::Shared) && !matches!(root, Some(Root::Symbol(_))) =>
            {
                Some(Limits::SharedWindow)
            }
            (None | Some(Root::Chosen(_)), _) => recent(plan),
            (Some(loaded @ Root::Loaded(_)), _) => {
                let block = loaded.block(&analysis.values, &analysis.cfg);
                let is_loaded_each_time = block.is_some_and(|block| analysis.cfg.loop_depth(block) >= depth);
                is_loaded_each_time.then(|| recent(plan)).flatten().or(Some(Limits::Root(loaded)))
            }
            (Some(root), _) => Some(Limits::Root(root)),
        }
    }
}
