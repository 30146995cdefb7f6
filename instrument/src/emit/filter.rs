//! The tuned path's inline compare.
//!
//! It only ever lets accesses pass. Whatever it turns away goes to the exact check, so its bounds may be too narrow, or
//! those of the wrong object, and only time is lost.

use ptxsan_abi::check::Origin;
use ptxsan_abi::ring::Fault;
use ptxsan_ptx::{Guard, Label, Operand, Reg, StateSpace, Type};
use smol_str::format_smolstr;

use super::code::{at, symbol, unsigned, when};
use super::context::LAUNCH;
use super::{Emitter, Flavor};
use crate::SymbolKind;
use crate::analysis::provenance::Root;
use crate::analysis::values::Field;
use crate::plan::{Check, Limits, Lineage};
use crate::runtime::{self, DYNAMIC_SHARED};
use crate::table::Window;

/// Accesses at constant distances from one another, which one compare covers.
pub(super) struct Group<'a> {
    /// The first of them.
    pub statement: usize,
    pub leader: &'a Check,
    pub guard: Option<Guard>,
    /// The bytes that they touch, from the base of the leader's address.
    pub first: i64,
    pub end: i64,
    /// What they need of their root.
    pub root_alignment: u64,
}

/// What a compare reads besides the address. In a loop it is worked out once, when the function starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Invariant {
    limits: Limits,
    space: Option<StateSpace>,
    bytes: u64,
    first: i64,
    end: i64,
    root_alignment: u64,
}

/// A predicate that tests are or-ed into.
struct Failure {
    predicate: Reg,
    is_set: bool,
}

impl Emitter<'_> {
    /// Branches to `cold` unless every access of the group is inside its limits and aligned.
    pub(super) fn filter(&mut self, group: &Group<'_>, limits: Limits, cold: Label) {
        let access = &group.leader.access;
        let (mut address, bytes) = match (&access.base, self.address_bytes(access), limits) {
            (Operand::Register(_), 4, Limits::SharedWindow | Limits::Root(Root::Symbol(_)))
                if access.space.is_some() =>
            {
                (access.base.clone(), 4)
            }
            _ => (self.wide_base(group.statement, access), 8),
        };
        let Group { first, end, root_alignment, .. } = *group;
        let invariant = Invariant { limits, space: access.space, bytes, first, end, root_alignment };
        let mut failure = Failure { predicate: self.code.scratch(Type::Pred), is_set: false };

        if let Limits::Root(root @ (Root::Parameter(_) | Root::Loaded(_))) = limits {
            if let Some(space) = access.space {
                address = self.make_generic(address, space);
            }
            let [lowest, highest] = match self.window(root, invariant) {
                Some(offset) => self.invariant(group.statement, invariant, |emitter| emitter.load_pair(LAUNCH, offset)),
                None => {
                    let [start, stop] = self.bounds(root).map(Operand::Register);
                    [self.code.plus(Type::U64, start, -first), self.code.plus(Type::U64, stop, -end)]
                }
            };
            self.test(&mut failure, "lt", Type::S64, [address.clone(), lowest]);
            self.test(&mut failure, "gt", Type::S64, [address.clone(), highest]);
        } else {
            let [origin, count] = self.invariant(group.statement, invariant, |emitter| emitter.extent(invariant));
            let offset = self.code.compute(unsigned(bytes), "sub", [address.clone(), origin]);
            self.test(&mut failure, "ge", unsigned(bytes), [offset, count]);
        }

        if !group.leader.is_aligned_with_root && access.width > 1 {
            let (ty, mask) = (if bytes == 8 { Type::B64 } else { Type::B32 }, access.width as i64 - 1);
            let low_bits = self.code.compute(ty, "and", [address, Operand::int(mask)]);
            self.test(&mut failure, "ne", ty, [low_bits, Operand::int(access.offset.wrapping_neg() & mask)]);
        }
        if let Some(Guard { predicate, negated }) = group.guard {
            let runs = if negated { Operand::Not(predicate) } else { Operand::Register(predicate) };
            self.code.assign(failure.predicate, "and", [Operand::Register(failure.predicate), runs]);
        }
        self.code.branch(when(failure.predicate, true), cold);
    }

    fn test(&mut self, failure: &mut Failure, comparison: &str, ty: Type, [left, right]: [Operand; 2]) {
        let (predicate, ty) = (Operand::Register(failure.predicate), ty.name());
        if std::mem::replace(&mut failure.is_set, true) {
            self.code.guarded(
                None,
                format_smolstr!("setp.{comparison}.or.{ty}"),
                [predicate.clone(), left, right, predicate],
            );
        } else {
            self.code.guarded(None, format_smolstr!("setp.{comparison}.{ty}"), [predicate, left, right]);
        }
    }

    fn invariant(
        &mut self,
        statement: usize,
        key: Invariant,
        make: impl FnOnce(&mut Self) -> [Operand; 2],
    ) -> [Operand; 2] {
        if let Some(known) = self.invariants.get(&key) {
            return known.clone();
        }
        if self.loop_depth(statement) == 0 {
            return make(self);
        }
        let made = self.in_prologue(make);
        self.invariants.insert(key, made.clone());
        made
    }

    fn load_pair(&mut self, param: &str, offset: u64) -> [Operand; 2] {
        let pair = [(); 2].map(|()| Operand::Register(self.code.scratch(Type::U64)));
        self.code.guarded(None, "ld.param.v2.u64", [Operand::Vector(pair.to_vec()), at(param, offset)]);
        pair
    }

    /// The lowest address that passes for a symbol or the shared window, and how many do.
    fn extent(&mut self, Invariant { limits, space, bytes, first, end, .. }: Invariant) -> [Operand; 2] {
        let (ty, span) = (unsigned(bytes), end - first);
        let (start, size) = if let Limits::Root(Root::Symbol(object)) = limits {
            let object = &self.subject.analysis.values.objects[object as usize];
            let start = self.address_of(object, space, bytes);
            if object.kind != Some(SymbolKind::DynamicShared) {
                let count =
                    (object.size as i64 - span + 1).clamp(0, if bytes == 8 { i64::MAX } else { i32::MAX.into() });
                return [self.code.plus(ty, start, -first), Operand::int(count)];
            }
            (start, self.dynamic_shared_size())
        } else {
            let dynamic = [self.code.compute(Type::U32, "mov", [symbol(DYNAMIC_SHARED)]), self.dynamic_shared_size()];
            (Operand::int(0), self.code.compute(Type::U32, "add", dynamic))
        };
        let count = self.code.plus(Type::S32, size, 1 - span);
        let mut count = self.code.compute(Type::S32, "max", [count, Operand::int(0)]);
        if bytes == 8 {
            count = self.code.widen(count, 4);
        }
        [self.code.plus(ty, start, -first), count]
    }

    /// In a direct entry with room for it, the offset of the limits that the host appends for this compare.
    fn window(&mut self, root: Root, Invariant { first, end, root_alignment, .. }: Invariant) -> Option<u64> {
        let (Flavor::Direct { max_windows }, Root::Parameter(Field { param, offset })) = (self.flavor, root) else {
            return None;
        };
        let window = Window { param, field: offset, first, end, alignment: root_alignment };
        let index = self.windows.get_index_of(&window);
        let index = index.or_else(|| (self.windows.len() < max_windows).then(|| self.windows.insert_full(window).0))?;
        Some(16 + 16 * index as u64)
    }

    /// The registers that hold the bounds of a pointer. A parameter's are looked up when the function starts.
    pub(super) fn bounds(&mut self, root: Root) -> [Reg; 2] {
        if let Some(&known) = self.bounds.get(&root) {
            return known;
        }
        let bounds = [(); 2].map(|()| self.code.register(Type::U64));
        self.bounds.insert(root, bounds);
        if let Root::Parameter(_) = root {
            self.in_prologue(|emitter| emitter.look_up(root));
        }
        bounds
    }

    pub(super) fn look_up(&mut self, root: Root) {
        let bounds = self.bounds(root).map(Operand::Register);
        let [base, origin] = match root {
            Root::Parameter(field) if self.inherited.contains(&field) => self.lineage(Lineage::Inherited(field), None),
            _ => [Operand::int(0), Operand::int(Origin::UNKNOWN.0 as i64)],
        };
        let launch = self.launch(if self.fleeting.contains(&root) { Fault::FLEETING } else { 0 });
        let arguments = vec![self.pointer(root), base, origin, Operand::int(self.uses[&root].alignment as i64), launch];
        let result = self.code.result(16);
        self.keeping_carry(|emitter| {
            emitter.code.call(None, vec![symbol(&result)], symbol(runtime::BOUNDS), arguments);
            emitter.code.guarded(None, "ld.param.v2.u64", [Operand::Vector(bounds.to_vec()), at(&result, 0)]);
        });
    }
}
