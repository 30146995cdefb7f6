//! Several modules into one, as a device link (`-rdc`, `cuLink*`) would join them.
//!
//! Symbols that nothing defines stay `.extern`, for the device to supply (`vprintf`, `malloc`) or refuse. Device
//! functions that no kernel or variable reaches are dropped. Of the debug data, `.file`, `.loc` and `.debug_str`
//! survive; DWARF units describe one compilation each and are dropped, together with the target's `debug`.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::container::{self, Image};
use crate::*;

const STRINGS: &str = ".debug_str";

/// Why an image or a set of modules gave no module.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The image has no usable PTX.
    #[error(transparent)]
    Container(#[from] container::Error),
    /// A unit is not valid PTX.
    #[error(transparent)]
    Parse(#[from] ParseError),
    /// Two units give one symbol a definition that is not weak.
    #[error("`{0}` is defined in more than one of the linked units")]
    Duplicate(Name),
}

/// The module that `image` gives on a device of SM number `device`; `None` if the image holds no code at all.
pub fn load(image: &Image, device: u32) -> Result<Option<Module>, Error> {
    link_texts(&image.ptx(device)?)
}

/// Parses and links units of PTX; `None` if there are none.
pub fn link_texts(units: &[String]) -> Result<Option<Module>, Error> {
    let modules = units.iter().map(|unit| parse(unit)).collect::<Result<Vec<_>, _>>()?;
    (!modules.is_empty()).then(|| link(modules)).transpose()
}

/// Joins `modules`. A single module is returned as it is.
pub fn link(mut modules: Vec<Module>) -> Result<Module, Error> {
    if modules.len() <= 1 {
        return Ok(modules.pop().unwrap_or_default());
    }
    let newest = modules.iter().max_by_key(|module| (module.sm(), module.target.first().cloned()));
    let mut linked = Module {
        version: modules.iter().map(|module| module.version).max().unwrap_or_default(),
        target: newest.iter().flat_map(|module| &module.target).filter(|word| *word != "debug").cloned().collect(),
        address_size: modules[0].address_size,
        items: Vec::new(),
    };
    separate_internal_names(&mut modules);

    let mut symbols = Symbols::default();
    let (mut rest, mut strings, mut files) = (Vec::new(), Vec::new(), 0);
    for (unit, mut module) in modules.into_iter().enumerate() {
        files = separate_debug_data(&mut module, unit, files);
        for item in module.items {
            match item {
                Item::Function(_) | Item::Variable(_) => symbols.add(item)?,
                Item::Section(section) if section.name == STRINGS => strings.extend(section.data),
                Item::Section(_) => {}
                other if !rest.contains(&other) => rest.push(other),
                _ => {}
            }
        }
    }
    linked.items = symbols.into_items(&rest);
    linked.items.append(&mut rest);
    if !strings.is_empty() {
        linked.items.push(Item::Section(Section { name: STRINGS.into(), data: strings }));
    }
    Ok(linked)
}

fn symbol(item: &Item) -> Option<(&Name, Linkage)> {
    match item {
        Item::Function(function) => Some((&function.name, function.linkage)),
        Item::Variable(variable) => Some((&variable.name, variable.linkage)),
        _ => None,
    }
}

/// Calls `visit` on each name by which `item` refers to a symbol of the module.
pub(crate) fn for_each_reference(item: &mut Item, visit: &mut impl FnMut(&mut Name)) {
    fn in_initializer(variable: &mut Variable, visit: &mut impl FnMut(&mut Name)) {
        for initial in variable.initializer.iter_mut().flatten() {
            if let Initial::Address(address) = initial {
                visit(&mut address.symbol);
            }
        }
    }
    match item {
        Item::Variable(variable) => in_initializer(variable, visit),
        Item::Alias { alias, aliasee } => [alias, aliasee].into_iter().for_each(visit),
        Item::Function(Function { params, results, body: Some(body), .. }) => {
            let own: FxHashSet<Name> =
                params.iter().chain(&*results).chain(body.variables()).map(|variable| variable.name.clone()).collect();
            let mut visit = |name: &mut Name| {
                if !own.contains(name) {
                    visit(name);
                }
            };
            for statement in &mut body.statements {
                match statement {
                    Statement::Instruction(instruction) => instruction.operands.iter_mut().for_each(|operand| {
                        operand.for_each_leaf_mut(&mut |leaf| {
                            if let Operand::Symbol(name, _) = leaf {
                                visit(name);
                            }
                        });
                    }),
                    Statement::Variable(variable) => in_initializer(variable, &mut visit),
                    Statement::CallTargets(_, names) => names.iter_mut().for_each(&mut visit),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// Renames an internal symbol where another unit uses its name. The first to have it keeps it, for the host to find.
fn separate_internal_names(modules: &mut [Module]) {
    let declared = || modules.iter().flat_map(|module| &module.items).filter_map(symbol);
    let mut used: FxHashSet<Name> = declared().map(|(name, _)| name.clone()).collect();
    let mut taken: FxHashSet<Name> =
        declared().filter(|(_, linkage)| *linkage != Linkage::Internal).map(|(name, _)| name.clone()).collect();
    for module in modules {
        let mut internal: FxHashMap<Name, bool> = FxHashMap::default();
        for (name, linkage) in module.items.iter().filter_map(symbol) {
            *internal.entry(name.clone()).or_insert(true) &= linkage == Linkage::Internal;
        }
        let mut renamed: FxHashMap<Name, Name> = FxHashMap::default();
        for (name, _) in internal.into_iter().filter(|(name, internal)| *internal && !taken.insert(name.clone())) {
            let mut fresh = (1..).map(|number| Name::from(format!("{name}${number}")));
            renamed.extend(fresh.find(|fresh| used.insert(fresh.clone())).map(|fresh| (name.clone(), fresh)));
        }
        let mut rename = |name: &mut Name| {
            if let Some(fresh) = renamed.get(name) {
                *name = fresh.clone();
            }
        };
        for item in &mut module.items {
            for_each_reference(item, &mut rename);
            if let Item::Function(Function { name, .. }) | Item::Variable(Variable { name, .. }) = item {
                rename(name);
            }
        }
    }
}

/// Numbers the unit's files from `files` on and gives its string labels its number. Returns the last file number.
fn separate_debug_data(module: &mut Module, unit: usize, files: u32) -> u32 {
    let own = |label: &Name| Name::from(format!("$L__unit{unit}_{}", label.trim_start_matches('.')));
    let mut numbers: FxHashMap<u32, u32> = FxHashMap::default();
    let mut renumber = |file: &mut u32| {
        let next = files + 1 + numbers.len() as u32;
        *file = *numbers.entry(*file).or_insert(next);
    };
    for item in &mut module.items {
        match item {
            Item::File { index, .. } => renumber(index),
            Item::Section(section) if section.name == STRINGS => {
                section.data.insert(0, Datum::Label(STRINGS.into()));
                for datum in &mut section.data {
                    if let Datum::Label(label) = datum {
                        *label = own(label);
                    }
                }
            }
            Item::Function(Function { body: Some(body), .. }) => {
                for statement in &mut body.statements {
                    let Statement::Loc(loc) = statement else { continue };
                    renumber(&mut loc.position.file);
                    if let Some(inlined) = &mut loc.inlined {
                        renumber(&mut inlined.at.file);
                        inlined.function_label = own(&inlined.function_label);
                    }
                }
            }
            _ => {}
        }
    }
    files + numbers.len() as u32
}

/// How firmly an item lays claim to its name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// With the alignment that it asks for, which matters for dynamic shared memory.
    Declared(u64),
    /// With its size, since the largest of several `.common` variables wins.
    Weak(u64),
    Defined,
}

fn claim(item: &Item) -> Claim {
    match item {
        Item::Function(Function { body: None, linkage, .. }) => Claim::Declared((*linkage != Linkage::Extern).into()),
        Item::Function(Function { linkage: Linkage::Weak, .. }) => Claim::Weak(0),
        Item::Variable(variable) => match variable.linkage {
            Linkage::Extern => Claim::Declared(variable.alignment()),
            Linkage::Weak | Linkage::Common => Claim::Weak(variable.size()),
            Linkage::Internal | Linkage::Visible => Claim::Defined,
        },
        _ => Claim::Defined,
    }
}

/// The winning item for each name, in order of first mention.
#[derive(Default)]
struct Symbols {
    items: Vec<Item>,
    index: FxHashMap<Name, usize>,
}

impl Symbols {
    fn add(&mut self, item: Item) -> Result<(), Error> {
        let Some((name, _)) = symbol(&item) else { return Ok(()) };
        match self.index.entry(name.clone()) {
            Entry::Vacant(vacant) => {
                vacant.insert(self.items.len());
                self.items.push(item);
            }
            Entry::Occupied(known) => match (claim(&self.items[*known.get()]), claim(&item)) {
                (Claim::Defined, Claim::Defined) => return Err(Error::Duplicate(known.key().clone())),
                (old, new) if new > old => self.items[*known.get()] = item,
                _ => {}
            },
        }
        Ok(())
    }

    /// What is reachable, with each name declared before its use: prototypes, then variables, then bodies.
    fn into_items(mut self, aliases: &[Item]) -> Vec<Item> {
        let references = |item: &mut Item| {
            let mut found = Vec::new();
            for_each_reference(item, &mut |name| found.extend(self.index.get(name).copied()));
            found
        };
        let mut roots: Vec<usize> = aliases.iter().flat_map(|alias| references(&mut alias.clone())).collect();
        let edges: Vec<Vec<usize>> = self.items.iter_mut().map(references).collect();
        let is_function = |at: usize| matches!(self.items[at], Item::Function(_));
        let is_root = |item: &Item| !matches!(item, Item::Function(Function { is_kernel: false, .. }));
        let referenced: FxHashSet<usize> = edges.iter().flatten().chain(&roots).copied().collect();
        roots.extend((0..edges.len()).filter(|&at| is_root(&self.items[at])));

        // Depth first, so that a variable follows those that its initializer names.
        let (mut order, mut seen) = (Vec::new(), vec![false; edges.len()]);
        let mut pending: Vec<(usize, bool)> = roots.into_iter().rev().map(|at| (at, false)).collect();
        let mut later = Vec::new();
        while let Some((at, finished)) = pending.pop().or_else(|| later.pop()) {
            if finished {
                order.push(at);
            } else if !std::mem::replace(&mut seen[at], true) {
                pending.push((at, true));
                for &next in &edges[at] {
                    if is_function(next) { &mut later } else { &mut pending }.push((next, false));
                }
            }
        }

        let (mut prototypes, mut variables, mut bodies) = (Vec::new(), Vec::new(), Vec::new());
        for at in order {
            match std::mem::replace(&mut self.items[at], Item::Pragma(Vec::new())) {
                Item::Function(mut function) => {
                    let body = function.body.take();
                    if referenced.contains(&at) {
                        let directives = if function.is_kernel { Vec::new() } else { function.directives.clone() };
                        prototypes.push(Item::Function(Function { directives, ..function.clone() }));
                    }
                    bodies.extend(body.map(|body| Item::Function(Function { body: Some(body), ..function })));
                }
                variable => variables.push(variable),
            }
        }
        prototypes.into_iter().chain(variables).chain(bodies).collect()
    }
}
