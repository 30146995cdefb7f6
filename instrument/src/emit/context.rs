//! The values that checks pass to the runtime: addresses, roots, and what the function's caller handed down.

use ptxsan_abi::check::{Origin, Space};
use ptxsan_ptx::{Name, Operand, StateSpace, Statement, Type, Variable};
use smol_str::format_smolstr;

use super::builder::{at, unsigned, when};
use super::choice::Part;
use super::{Convention, Emitter};
use crate::analysis::access::MemoryAccess;
use crate::analysis::provenance::Root;
use crate::analysis::symbols::Object;
use crate::analysis::values::Field;
use crate::plan::{BasePointer, Check, Live, Plan};
use crate::{Checks, SymbolKind};

const CALL_PATH: &str = "__ptxsan_call_path";
pub(super) const CHAIN: &str = "__ptxsan_chain";
pub(super) const CALLERS_TERMS: &str = "__ptxsan_terms";
/// In a direct entry, the launch id is followed by the windows.
pub(super) const LAUNCH: &str = "__ptxsan_launch";

fn inherited_names(index: usize) -> [Name; 2] {
    [format_smolstr!("__ptxsan_base{index}"), format_smolstr!("__ptxsan_origin{index}")]
}

/// The parameters that come before an extended function's own.
pub(crate) fn added_params(plan: &Plan) -> Vec<Variable> {
    let context = [CALL_PATH, LAUNCH].into_iter().chain(matches!(plan.live, Live::Listed(_)).then_some(CHAIN));
    let context = context.chain((!plan.index_params.is_empty()).then_some(CALLERS_TERMS));
    let names = context.map(Name::from).chain((0..plan.inherited.len()).flat_map(inherited_names));
    names.map(|name| Variable::scalar(StateSpace::Param, Type::B64, name)).collect()
}

fn constant(origin: Origin) -> Operand {
    Operand::int(origin.0 as i64)
}

impl Emitter<'_> {
    pub(super) fn load_param(&mut self, name: &str, offset: u64) -> Operand {
        self.code.compute(Type::U64, "ld.param", [at(name, offset)])
    }

    pub(super) fn call_path(&mut self) -> Operand {
        if self.convention == Convention::Extended { self.load_param(CALL_PATH, 0) } else { Operand::int(0) }
    }

    /// The launch id, with the `suppressed` bits added to those of the callers.
    pub(super) fn launch(&mut self, suppressed: u64) -> Operand {
        let suppressed = suppressed as i64;
        if matches!(self.convention, Convention::Standalone | Convention::Chained) {
            return Operand::int(suppressed);
        }
        let launch = self.load_param(LAUNCH, 0);
        if suppressed == 0 { launch } else { self.code.compute(Type::B64, "or", [launch, Operand::int(suppressed)]) }
    }

    /// The address of `object` as an access to `space` spells it.
    pub(super) fn address_of(&mut self, object: &Object, space: Option<StateSpace>, bytes: u64) -> Operand {
        let address =
            self.code.compute(unsigned(bytes), "mov", [Operand::Symbol(object.name.clone(), object.offset as i64)]);
        if space.is_some() { address } else { self.make_generic(address, object.space) }
    }

    pub(super) fn make_generic(&mut self, address: Operand, from: StateSpace) -> Operand {
        if from == StateSpace::Global {
            return address;
        }
        let generic = Operand::Register(self.code.scratch(Type::U64));
        self.code.dotted(None, &["cvta", from.name(), "u64"], &[generic.clone(), address]);
        generic
    }

    /// The width of the register that holds the access's address.
    pub(super) fn address_bytes(&self, access: &MemoryAccess) -> u64 {
        access.base.register().map_or(8, |reg| self.code.names.register(reg).ty.size())
    }

    /// The base of the access's address in a 64-bit register or a constant.
    pub(super) fn wide_base(&mut self, statement: usize, access: &MemoryAccess) -> Operand {
        match (&access.base, self.address_bytes(access)) {
            (Operand::Symbol(..), _) => match self.subject.analysis.values.object_at(statement, access.position) {
                Some(object) => self.address_of(object, access.space, 8),
                None => self.code.compute(Type::U64, "mov", [access.base.clone()]),
            },
            (base, 8) => base.clone(),
            (base, bytes) => self.code.widen(base.clone(), bytes),
        }
    }

    /// The value of a parameter or of a loaded root.
    pub(super) fn pointer(&mut self, root: Root) -> Operand {
        match root {
            Root::Parameter(Field { param, offset }) => {
                self.load_param(&self.subject.function.params[param as usize].name, offset.into())
            }
            Root::Loaded(value) => Operand::Register(self.captured[&value]),
            Root::Chosen(_) => self.part(BasePointer::Pointer(root), Part::Base),
            Root::Symbol(_) | Root::Driver => Operand::int(0),
        }
    }

    pub(super) fn dynamic_shared_size(&mut self) -> Operand {
        self.code.compute(Type::U32, "mov", [Operand::Special("%dynamic_smem_size".into())])
    }

    /// In 32 bits.
    pub(super) fn narrow_size_of(&mut self, object: &Object) -> Operand {
        if object.kind == Some(SymbolKind::DynamicShared) { self.dynamic_shared_size() } else { self.size_of(object) }
    }

    pub(super) fn size_of(&mut self, object: &Object) -> Operand {
        if object.kind != Some(SymbolKind::DynamicShared) {
            return Operand::int(object.size as i64);
        }
        let size = self.dynamic_shared_size();
        self.code.widen(size, 4)
    }

    /// The runtime's `base` and `origin` for an address in `space`.
    pub(super) fn base_pointer(&mut self, base_pointer: BasePointer, space: Option<StateSpace>) -> [Operand; 2] {
        [self.base(base_pointer, space), self.origin(base_pointer)]
    }

    pub(super) fn base(&mut self, base_pointer: BasePointer, space: Option<StateSpace>) -> Operand {
        match base_pointer {
            BasePointer::Unknown | BasePointer::Driver => Operand::int(0),
            BasePointer::Word(rounding) => self.remainder(rounding),
            BasePointer::Pointer(root) => self.pointer(root),
            BasePointer::Inherited(field) => self.inherited(field, 0),
            BasePointer::Symbol { object, .. } => {
                self.address_of(&self.subject.analysis.values.objects[object as usize], space, 8)
            }
        }
    }

    pub(super) fn origin(&mut self, base_pointer: BasePointer) -> Operand {
        match base_pointer {
            BasePointer::Unknown => constant(Origin::UNKNOWN),
            BasePointer::Driver => constant(Origin::DRIVER),
            BasePointer::Word(_) => constant(Origin::WORD),
            BasePointer::Pointer(Root::Chosen(_)) => self.part(base_pointer, Part::Origin),
            BasePointer::Pointer(_) => self.pointer_origin(),
            BasePointer::Inherited(field) => self.inherited(field, 1),
            BasePointer::Symbol { object, index } => {
                self.origin_of(&self.subject.analysis.values.objects[object as usize], index)
            }
        }
    }

    /// The baseline does not hold an access to its pointer's allocation.
    pub(super) fn pointer_origin(&self) -> Operand {
        constant(if self.plan.checks == Checks::Inline { Origin::POINTER } else { Origin::UNKNOWN })
    }

    fn inherited(&mut self, field: Field, which: usize) -> Operand {
        let index = self.plan.inherited.iter().position(|&found| found == field).unwrap_or(0);
        self.load_param(&inherited_names(index)[which], 0)
    }

    /// `index` is the object's in the site table.
    pub(super) fn origin_of(&mut self, object: &Object, index: u32) -> Operand {
        let origin = constant(Origin::symbol(index, object.size));
        if object.kind != Some(SymbolKind::DynamicShared) {
            return origin;
        }
        let (size, sized) = (self.dynamic_shared_size(), Operand::Register(self.code.scratch(Type::U64)));
        self.code.guarded(None, "mad.wide.u32", [sized.clone(), size, Operand::int(1 << Origin::SIZE_SHIFT), origin]);
        sized
    }

    /// How far the base of the check's address is from a root that would otherwise have to be kept, if that is fixed.
    pub(super) fn distance_from_root(&self, check: &Check) -> Option<i64> {
        check.fact.exact.filter(|_| match check.base_pointer {
            BasePointer::Pointer(Root::Chosen(value)) => self.plan.candidates[&value].are_pointers,
            base_pointer => matches!(base_pointer, BasePointer::Pointer(Root::Loaded(_))),
        })
    }

    /// The first byte of the access, as the check's word describes it.
    pub(super) fn exact_address(&mut self, statement: usize, check: &Check) -> Operand {
        let (access, base) = (&check.access, self.wide_base(statement, &check.access));
        let mut address = self.code.plus(Type::U64, base, access.offset.wrapping_add(access.used.start as i64));
        if check.word.is_mapped_to_own_cta() {
            address = self.map_to_own_cta(address, access.space.is_some(), 8);
        }
        match (check.word.space(), access.space) {
            (Space::Generic, Some(space)) => self.make_generic(address, space),
            _ => address,
        }
    }

    /// The `base` and `origin` that go with that `address`.
    pub(super) fn base_pointer_of(&mut self, check: &Check, address: &Operand) -> [Operand; 2] {
        let access = &check.access;
        if let Some(distance) = self.distance_from_root(check) {
            let distance = distance.wrapping_add(access.offset).wrapping_add(access.used.start as i64);
            return [self.code.plus(Type::U64, address.clone(), distance.wrapping_neg()), self.pointer_origin()];
        }
        let [base, origin] = self.base_pointer(check.base_pointer, access.space);
        let may_be_remote = check.word.is_mapped_to_own_cta()
            && matches!(check.base_pointer, BasePointer::Pointer(_) | BasePointer::Inherited(_));
        [if may_be_remote { self.map_to_own_cta(base, false, 8) } else { base }, origin]
    }

    /// An address in the shared memory of a block of the cluster, as the same place in this block's. Any other stays.
    pub(super) fn map_to_own_cta(&mut self, address: Operand, is_in_space: bool, bytes: u64) -> Operand {
        let (ty, space) = (unsigned(bytes), if is_in_space { ".shared::cluster" } else { "" });
        let (home, done) = (self.code.compute(ty, "mov", [address]), self.code.label());
        let is_remote = self.code.scratch(Type::Pred);
        if !is_in_space {
            self.code.guarded(None, "isspacep.shared::cluster", [Operand::Register(is_remote), home.clone()]);
            self.code.branch(when(is_remote, false), done);
        }
        let rank = Operand::Register(self.code.scratch(Type::U32));
        self.code.guarded(None, format_smolstr!("getctarank{space}.{}", ty.name()), [rank.clone(), home.clone()]);
        let [own, blocks] = ["%cluster_ctarank", "%cluster_nctarank"]
            .map(|name| self.code.compute(Type::U32, "mov", [Operand::Special(name.into())]));
        self.code.guarded(None, "setp.lt.u32", [Operand::Register(is_remote), rank, blocks]);
        self.code.guarded(
            when(is_remote, true),
            format_smolstr!("mapa{space}.{}", ty.name()),
            [home.clone(), home.clone(), own],
        );
        self.code.push(Statement::Label(done));
        home
    }
}
