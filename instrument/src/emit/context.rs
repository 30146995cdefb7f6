//! The values that checks pass to the runtime: addresses, roots, and what the function's caller handed down.

use ptxsan_abi::check::Origin;
use ptxsan_ptx::{Name, Operand, StateSpace, Type, Variable};
use smol_str::format_smolstr;

use super::code::{at, symbol, unsigned};
use super::{Emitter, Flavor};
use crate::SymbolKind;
use crate::analysis::access::MemoryAccess;
use crate::analysis::provenance::Root;
use crate::analysis::symbols::Object;
use crate::analysis::values::Field;
use crate::plan::Lineage;

const TRAIL: &str = "__ptxsan_trail";
/// In a direct entry, the launch id is followed by the windows.
pub(super) const LAUNCH: &str = "__ptxsan_launch";

fn inherited_names(index: usize) -> [Name; 2] {
    [format_smolstr!("__ptxsan_base{index}"), format_smolstr!("__ptxsan_origin{index}")]
}

/// The parameters that come before an extended function's own.
pub(crate) fn added_params(inherited: usize) -> Vec<Variable> {
    let names = [TRAIL, LAUNCH].map(Name::from).into_iter().chain((0..inherited).flat_map(inherited_names));
    names.map(|name| Variable::scalar(StateSpace::Param, Type::B64, name)).collect()
}

fn constant(origin: Origin) -> Operand {
    Operand::int(origin.0 as i64)
}

impl Emitter<'_> {
    fn load_param(&mut self, name: &str, offset: u64) -> Operand {
        self.code.compute(Type::U64, "ld.param", [at(name, offset)])
    }

    pub(super) fn trail(&mut self) -> Operand {
        if self.flavor == Flavor::Extended { self.load_param(TRAIL, 0) } else { Operand::int(0) }
    }

    /// The launch id, with the `suppressed` bits added to those of the callers.
    pub(super) fn launch(&mut self, suppressed: u64) -> Operand {
        let suppressed = suppressed as i64;
        if self.flavor == Flavor::Standalone {
            return Operand::int(suppressed);
        }
        let launch = self.load_param(LAUNCH, 0);
        if suppressed == 0 { launch } else { self.code.compute(Type::B64, "or", [launch, Operand::int(suppressed)]) }
    }

    /// The address of `object` as an access to `space` spells it.
    pub(super) fn address_of(&mut self, object: &Object, space: Option<StateSpace>, bytes: u64) -> Operand {
        let address = self.code.compute(unsigned(bytes), "mov", [symbol(&object.name)]);
        if space.is_some() { address } else { self.make_generic(address, object.space) }
    }

    pub(super) fn make_generic(&mut self, address: Operand, from: StateSpace) -> Operand {
        if from == StateSpace::Global {
            return address;
        }
        self.code.compute(Type::U64, &format_smolstr!("cvta.{}", from.name()), [address])
    }

    /// The width of the register that holds the access's address.
    pub(super) fn address_bytes(&self, access: &MemoryAccess) -> u64 {
        access.base.register().map_or(8, |reg| self.code.body.register(reg).ty.size())
    }

    /// The base of the access's address in a 64-bit register or a constant.
    pub(super) fn wide_base(&mut self, statement: usize, access: &MemoryAccess) -> Operand {
        match (&access.base, self.address_bytes(access)) {
            (Operand::Symbol(..), _) => match self.subject.analysis.values.object_at(statement) {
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
            Root::Symbol(_) | Root::Driver => Operand::int(0),
        }
    }

    pub(super) fn dynamic_shared_size(&mut self) -> Operand {
        self.code.compute(Type::U32, "mov", [Operand::Special("%dynamic_smem_size".into())])
    }

    /// The runtime's `base` and `origin` for an address in `space`.
    pub(super) fn lineage(&mut self, lineage: Lineage, space: Option<StateSpace>) -> [Operand; 2] {
        match lineage {
            Lineage::Unknown => [Operand::int(0), constant(Origin::UNKNOWN)],
            Lineage::Driver => [Operand::int(0), constant(Origin::DRIVER)],
            Lineage::Pointer(root) => [self.pointer(root), constant(Origin::POINTER)],
            Lineage::Inherited(field) => {
                let index = self.inherited.iter().position(|&found| found == field).unwrap_or(0);
                inherited_names(index).map(|name| self.load_param(&name, 0))
            }
            Lineage::Symbol { object, index } => {
                let object = &self.subject.analysis.values.objects[object as usize];
                let mut origin = constant(Origin::symbol(index, object.size));
                if object.kind == Some(SymbolKind::DynamicShared) {
                    let (size, sized) = (self.dynamic_shared_size(), self.code.scratch(Type::U64));
                    let shift = Operand::int(1 << Origin::SIZE_SHIFT);
                    self.code.guarded(None, "mad.wide.u32", [Operand::Register(sized), size, shift, origin]);
                    origin = Operand::Register(sized);
                }
                [self.address_of(object, space, 8), origin]
            }
        }
    }
}
