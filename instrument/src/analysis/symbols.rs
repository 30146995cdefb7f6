//! The variables that a function can name, as objects with bounds.

use ptxsan_ptx::{Function, Linkage, Module, Name, StateSpace, Variable};
use rustc_hash::FxHashMap;

use crate::SymbolKind;

/// A variable, or an array in a function's frame, whose address can be a root.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Object {
    pub name: Name,
    /// The space in which `mov` gives its address.
    pub space: StateSpace,
    /// `None` where another module has the last word on its size.
    pub kind: Option<SymbolKind>,
    /// Where it starts in the variable. That is 0 but for an array of a frame.
    pub offset: u64,
    pub size: u64,
    pub alignment: u64,
    /// What debug data calls an array of a frame.
    pub label: Option<Name>,
}

impl Object {
    /// Whether no kernel may write it.
    pub fn is_read_only(&self) -> bool {
        matches!(self.space, StateSpace::Const | StateSpace::Param)
    }

    fn new(variable: &Variable, space: StateSpace) -> Self {
        let kind = match space {
            StateSpace::Shared if variable.is_dynamic_shared() => Some(SymbolKind::DynamicShared),
            _ if variable.linkage == Linkage::Extern || variable.size() == 0 || variable.ty.is_opaque() => None,
            StateSpace::Shared => Some(SymbolKind::Shared),
            StateSpace::Global => Some(SymbolKind::Global),
            StateSpace::Local => Some(SymbolKind::Local),
            StateSpace::Const | StateSpace::Param => Some(SymbolKind::Const),
            StateSpace::Reg | StateSpace::Tex => None,
        };
        let size = if kind == Some(SymbolKind::DynamicShared) { 0 } else { variable.size() };
        Self { name: variable.name.clone(), space, kind, offset: 0, size, alignment: variable.alignment(), label: None }
    }
}

pub(crate) type Objects = FxHashMap<Name, Object>;

pub(crate) fn of_module(module: &Module) -> Objects {
    of_variables(module.variables())
}

pub(crate) fn of_variables<'a>(variables: impl Iterator<Item = &'a Variable>) -> Objects {
    variables.map(|variable| (variable.name.clone(), Object::new(variable, variable.space))).collect()
}

/// Its parameters and variables, less the `.param` variables of its calls.
pub(crate) fn of_function(function: &Function) -> Objects {
    // Taking the address of a device function's parameter puts it on the stack.
    let param_space = if function.is_kernel { StateSpace::Param } else { StateSpace::Local };
    let params = function.params.iter().chain(&function.results).map(|param| Object::new(param, param_space));
    let variables = function.body.iter().flat_map(|body| body.variables());
    let variables = variables.filter(|variable| variable.space != StateSpace::Param);
    let objects = params.chain(variables.map(|variable| Object::new(variable, variable.space)));
    objects.map(|object| (object.name.clone(), object)).collect()
}
