//! Cuts a module up, so that the driver compiles only the kernels that run. It also has the module as it came, the *image*.

mod imports;
mod rest;

use std::cell::OnceCell;
use std::collections::BTreeSet;

use ptxsan_ptx::op::Space;
use ptxsan_ptx::{Extractor, Function, Initial, Item, Linkage, Module, Op, StateSpace, Type, Variable};
use rustc_hash::FxHashSet;

use crate::module::{entry_alone, instrument};
use crate::{Error, Instrumented, Options, Origins, SiteTable, Symbol, SymbolKind, TABLE_SYMBOL};
pub use imports::{IMPORTS_SYMBOL, Imports};

/// How NVVM's names start for the strings and tables that it makes, which nothing writes or looks up.
const LITERALS: [&str; 3] = ["$str", "__unnamed_", "__cudart_"];

/// Whether each part that uses it may have a copy of its own.
fn is_literal(variable: &Variable) -> bool {
    variable.space == StateSpace::Global && LITERALS.iter().any(|start| variable.name.starts_with(start))
}

/// Whether it must exist once, whichever parts use it.
fn is_unique(variable: &Variable) -> bool {
    matches!(variable.space, StateSpace::Global | StateSpace::Const) && !is_literal(variable)
}

/// One part of a [`Split`].
#[derive(Clone, Copy, Debug)]
pub enum Part<'a> {
    /// The kernel with this symbol, and all that it calls. Its entries are for [`entry_module`].
    Kernel(&'a str),
    /// The variables that stay in the image. It has no code, and its table lists them.
    Variables,
    /// The kernels that cannot be had one by one, and their variables.
    Rest,
}

/// A module whose kernels can be checked one by one.
pub struct Split {
    whole: Extractor,
    runs_its_ptx: bool,
    /// Not sought until it is needed, since that reads every function.
    rest: OnceCell<Vec<bool>>,
}

impl Split {
    /// `None` if the text must be checked whole. Only an image that [`runs_its_ptx`](crate::Source::runs_its_ptx) can stand
    /// in for an entry, or keep its variables.
    pub fn new(text: &str, runs_its_ptx: bool) -> Option<Self> {
        let module = ptxsan_ptx::parse(text).ok().filter(can_split)?;
        Some(Self { whole: Extractor::new(module), runs_its_ptx, rest: OnceCell::new() })
    }

    /// Whether any kernel can do without the rest.
    pub fn has_separable_kernel(&self) -> bool {
        self.whole.module().functions().any(|function| self.reached_if_separable(&function.name).is_some())
    }

    /// Adds checks to a part; `None` if it is no kernel, or one of the rest.
    pub fn instrument(&self, part: Part<'_>, options: &Options<'_>) -> Result<Option<Instrumented>, Error> {
        match part {
            Part::Kernel(symbol) => self.kernel(symbol, options).transpose(),
            Part::Variables => Ok(Some(self.variables())),
            Part::Rest => {
                let is_kept = |&item: &usize| self.rest()[item] || rest::is_unified(&self.whole.module().items[item]);
                let kept = Vec::from_iter((0..self.rest().len()).filter(is_kept));
                instrument(self.whole.keeping(&self.whole.reached(&kept)), *options).map(Some)
            }
        }
    }

    fn kernel(&self, symbol: &str, options: &Options<'_>) -> Option<Result<Instrumented, Error>> {
        let module = self.whole.keeping(&self.reached_if_separable(symbol)?);
        let is_constant = |variable: &&Variable| variable.space == StateSpace::Const;
        let globals = Vec::from_iter(module.variables().filter(|it| is_unique(it) && !is_constant(it)));
        let uses_bank = module.items.iter().any(rest::uses_bank);
        let bank = if uses_bank { self.of_image().filter(is_constant).collect() } else { Vec::new() };
        let imports = Imports::new(&globals, &bank);
        Some(instrument(module, Options { specializes: true, ..*options }).map(|mut checked| {
            checked.table.imports = imports;
            for kernel in &mut checked.table.kernels {
                let unchecked = (!checked.has_runtime).then(|| kernel.name.clone());
                kernel.plain_entry = unchecked.or(kernel.plain_entry.take()).filter(|_| self.runs_its_ptx);
            }
            checked
        }))
    }

    fn variables(&self) -> Instrumented {
        let describe = |variable: &Variable| {
            let kind = if variable.space == StateSpace::Const { SymbolKind::Const } else { SymbolKind::Global };
            Symbol { name: variable.name.to_string(), kind, size: variable.size() }
        };
        let symbols = Vec::from_iter(self.of_image().map(describe));
        let has_bounds = |symbol: &Symbol| symbol.kind == SymbolKind::Global && symbol.size > 0;
        let variables = (0..).zip(&symbols).filter(|(_, symbol)| has_bounds(symbol)).map(|(index, _)| index).collect();
        let table = SiteTable { symbols, variables, ..SiteTable::default() };
        Instrumented { ptx: String::new(), table, has_runtime: false, origins: Origins::default() }
    }

    /// The variables that stay there.
    fn of_image(&self) -> impl Iterator<Item = &Variable> {
        self.whole.module().items.iter().zip(self.rest()).filter_map(|(item, is_of_rest)| match item {
            Item::Variable(variable) if is_unique(variable) && !is_of_rest => Some(variable),
            _ => None,
        })
    }

    fn rest(&self) -> &[bool] {
        self.rest.get_or_init(|| rest::members(&self.whole, self.runs_its_ptx))
    }

    fn reached_if_separable(&self, kernel: &str) -> Option<BTreeSet<usize>> {
        let (own, items) = (self.whole.named(kernel), &self.whole.module().items);
        own.iter().find(|&&item| matches!(items[item], Item::Function(Function { is_kernel: true, .. })))?;
        let reached = self.whole.reached(own);
        let is_of_rest = |&item: &usize| match &items[item] {
            Item::Variable(variable) if is_unique(variable) => self.rest()[item],
            function if rest::uses_bank(function) => self.rest()[item],
            _ => rest::is_bound(&self.whole, item),
        };
        (!reached.iter().any(is_of_rest)).then_some(reached)
    }
}

/// One entry of a checked [kernel](Part::Kernel) as a module of its own, with only as much of the runtime as it calls.
pub fn entry_module(checked: &str, imports: &Imports, entry: &str) -> Result<String, Error> {
    let alone = entry_alone(checked, entry);
    Ok(if imports.is_empty() { alone } else { imports.apply(ptxsan_ptx::parse(&alone)?).to_string() })
}

fn can_split(module: &Module) -> bool {
    // Its lines and local arrays are in DWARF that describes the whole.
    let is_debug = module.target.iter().any(|word| word == "debug");
    let needs_runtime = module.functions().any(|it| it.linkage == Linkage::Extern && it.name.starts_with("__asan_"));
    // The program binds a reference in the module that it has loaded.
    let has_references = module.variables().any(|it| matches!(it.ty, Type::TexRef | Type::SamplerRef | Type::SurfRef));
    let is_checked = module.variables().any(|it| it.name == TABLE_SYMBOL);
    let has_pragma = module.items.iter().any(|item| matches!(item, Item::Pragma(_)));
    !(is_debug || has_pragma || needs_runtime || has_references || is_checked || points_to_constants(module))
}

/// Such a pointer can reach any kernel, and is known for what it is only in its own module.
fn points_to_constants(module: &Module) -> bool {
    let constants: FxHashSet<_> =
        module.variables().filter(|it| it.space == StateSpace::Const).map(|it| &it.name).collect();
    let mut initials = module.variables().flat_map(|variable| variable.initializer.iter().flatten());
    let mut instructions = module.functions().flat_map(|function| &function.body).flat_map(|body| body.instructions());
    initials.any(|initial| matches!(initial, Initial::Address(to) if constants.contains(&to.symbol)))
        || instructions.any(|instruction| matches!(instruction.op(), Op::ToGeneric(Space::Const, _)))
}

#[cfg(test)]
mod tests;
