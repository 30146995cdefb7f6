//! A module's functions, what its symbols stand for, and the code lowered so far.

use std::sync::OnceLock;

use ptxsan_ptx::{self as ptx, Function, Item, Name};
use rustc_hash::FxHashMap;

use super::code::{LoweredFunction, Mode};
use super::conditions::CallUses;
use super::{FaultKind, Mapping, lower};

/// A function's address is its index, scaled and moved clear of null.
const FIRST_FUNCTION: u32 = 0x1000;
const FUNCTION_SPACING: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symbol {
    Function(usize),
    /// Its address.
    Global(u64),
    /// Its offset in the bank.
    Const(u64),
    /// Its index in [`Program::shared`]. Its address depends on the kernel.
    Shared(usize),
}

/// The function that declares a symbol, or `None` for the module.
pub type Scope = Option<usize>;

pub struct Program {
    /// Each with its code in every [`Mode`].
    functions: Vec<(Function, [[OnceLock<LoweredFunction>; 2]; 2])>,
    symbols: FxHashMap<(Scope, Name), Symbol>,
    pub call_uses: CallUses,
    pub shared: Vec<ptx::Variable>,
    /// The global address and the bytes of the `.const` bank.
    pub const_bank: Option<(u64, Mapping)>,
}

impl Program {
    /// Takes the functions, and gives back every variable of module or function scope.
    pub fn new(items: Vec<Item>) -> (Self, Vec<(Scope, ptx::Variable)>) {
        let mut program = Self {
            functions: Vec::new(),
            symbols: FxHashMap::default(),
            call_uses: CallUses::default(),
            shared: Vec::new(),
            const_bank: None,
        };
        let (mut variables, mut aliases) = (Vec::new(), Vec::new());
        for item in items {
            match item {
                Item::Function(function) => {
                    let index = program.functions.len();
                    if function.body.is_some() || program.symbol(None, &function.name).is_none() {
                        program.define(None, &function.name, Symbol::Function(index));
                    }
                    let inner = function.body.iter().flat_map(|body| body.variables());
                    let is_static = |variable: &&ptx::Variable| {
                        !matches!(variable.space, ptx::StateSpace::Param | ptx::StateSpace::Local)
                    };
                    variables.extend(inner.filter(is_static).map(|variable| (Some(index), variable.clone())));
                    program.functions.push((function, Default::default()));
                }
                Item::Variable(variable) => variables.push((None, variable)),
                Item::Alias { alias, aliasee } => aliases.push((alias, aliasee)),
                _ => {}
            }
        }
        for (alias, aliasee) in aliases {
            if let Some(symbol) = program.symbol(None, &aliasee) {
                program.define(None, &alias, symbol);
            }
        }
        (program, variables)
    }

    pub fn define(&mut self, scope: Scope, name: &Name, symbol: Symbol) {
        self.symbols.insert((scope, name.clone()), symbol);
    }

    /// What `name` means in `scope`, frame variables aside.
    pub fn symbol(&self, scope: Scope, name: &Name) -> Option<Symbol> {
        self.symbols.get(&(scope, name.clone())).or_else(|| self.symbols.get(&(None, name.clone()))).copied()
    }

    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.functions.iter().map(|(function, _)| function)
    }

    pub fn function(&self, index: usize) -> &Function {
        &self.functions[index].0
    }

    #[inline]
    pub fn code(&self, index: usize, mode: Mode) -> &LoweredFunction {
        let code = &self.functions[index].1[usize::from(mode.is_observed)][usize::from(mode.is_tracked)];
        code.get_or_init(|| lower::function(self, index, mode))
    }

    pub fn address_of(&self, index: usize) -> u32 {
        FIRST_FUNCTION + index as u32 * FUNCTION_SPACING
    }

    /// What an indirect call to `address` runs.
    pub fn function_at(&self, address: u32) -> Result<usize, FaultKind> {
        let index = (address.wrapping_sub(FIRST_FUNCTION) / FUNCTION_SPACING) as usize;
        match self.functions.get(index) {
            Some((function, _)) if !function.is_kernel && self.address_of(index) == address => Ok(index),
            _ => Err(FaultKind::InvalidPc(address.into())),
        }
    }
}
