//! Parts of a module as modules of their own, such as one kernel with all that it refers to.
//!
//! A library such as Thrust puts thousands of kernels in a module, of which a program launches a few.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::link::for_each_reference;
use crate::*;

/// A module, indexed for taking parts of it. They lack its DWARF, which describes the whole.
///
/// Items go by their indices in [`Module::items`].
pub struct Extractor {
    module: Module,
    items: FxHashMap<Name, Vec<usize>>,
    references: Vec<Vec<usize>>,
}

impl Extractor {
    /// Indexes a module.
    pub fn new(mut module: Module) -> Self {
        let mut items = FxHashMap::<Name, Vec<usize>>::default();
        for (index, item) in module.items.iter().enumerate() {
            if let Item::Function(Function { name, .. })
            | Item::Variable(Variable { name, .. })
            | Item::Alias { alias: name, .. } = item
            {
                items.entry(name.clone()).or_default().push(index);
            }
        }
        let references_of = |item: &mut Item| {
            let mut found = BTreeSet::<usize>::new();
            for_each_reference(item, &mut |name| found.extend(items.get(name).into_iter().flatten()));
            Vec::from_iter(found)
        };
        let references = module.items.iter_mut().map(references_of).collect();
        Self { module, items, references }
    }

    /// The whole.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The items that declare or define a name.
    pub fn named(&self, name: &str) -> &[usize] {
        self.items.get(name).map_or(&[], Vec::as_slice)
    }

    /// The items that an item names, each once.
    pub fn references(&self, item: usize) -> &[usize] {
        &self.references[item]
    }

    /// These items, and all that they refer to, directly or not.
    pub fn reached(&self, items: &[usize]) -> BTreeSet<usize> {
        let (mut reached, mut pending) = (BTreeSet::new(), items.to_vec());
        while let Some(item) = pending.pop() {
            if reached.insert(item) {
                pending.extend(self.references(item));
            }
        }
        reached
    }

    /// A module with no other functions and variables than these.
    pub fn keeping(&self, reached: &BTreeSet<usize>) -> Module {
        let Module { version, target, address_size, items } = &self.module;
        let labels: FxHashSet<_> = reached.iter().flat_map(|&index| inlined_names(&items[index])).collect();
        let kept = |(index, item): (usize, &Item)| match item {
            Item::Function(_) | Item::Variable(_) | Item::Alias { .. } => {
                reached.contains(&index).then(|| item.clone())
            }
            Item::Section(section) => (section.name == ".debug_str").then(|| Item::Section(strings(section, &labels))),
            Item::File { .. } | Item::Pragma(_) => Some(item.clone()),
        };
        let is_empty = |item: &Item| matches!(item, Item::Section(section) if section.data.is_empty());
        let items = items.iter().enumerate().filter_map(kept).filter(|item| !is_empty(item)).collect();
        Module { version: *version, target: target.clone(), address_size: *address_size, items }
    }
}

/// The labels in `.debug_str` by which an item names the functions that were inlined into it, each with an offset.
fn inlined_names(item: &Item) -> impl Iterator<Item = (&Name, u64)> {
    let body = if let Item::Function(function) = item { function.body.as_ref() } else { None };
    body.into_iter().flat_map(|body| &body.statements).filter_map(|statement| match statement {
        Statement::Loc(loc) => loc.inlined.as_ref().map(|it| (&it.function_label, it.function_offset)),
        _ => None,
    })
}

/// The strings that have these labels; all, if any is found by an offset.
fn strings(section: &Section, labels: &FxHashSet<(&Name, u64)>) -> Section {
    let needs_all = labels.iter().any(|&(label, offset)| offset != 0 || *label == section.name);
    let (mut is_wanted, mut has_bytes) = (false, false);
    let wanted = section.data.iter().filter(|datum| {
        match datum {
            // Labels in a row name one string.
            Datum::Label(label) => {
                is_wanted = labels.contains(&(label, 0)) | (is_wanted & !std::mem::take(&mut has_bytes))
            }
            _ => has_bytes = true,
        }
        needs_all || is_wanted
    });
    Section { name: section.name.clone(), data: wanted.cloned().collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(text: &str, name: &str) -> Module {
        let extractor = Extractor::new(parse(text).unwrap());
        extractor.keeping(&extractor.reached(extractor.named(name)))
    }

    #[test]
    fn a_kernel_takes_along_what_it_reaches_and_keeps_its_lines() {
        let text = "
            .version 8.0
            .target sm_80
            .address_size 64
            .global .u32 counter;
            .global .b8 $str[2] = {33};
            .shared .u32 tile;
            .func leaf();
            .func middle() { call leaf; ret; }
            .func leaf() { .reg .u64 %a; mov.u64 %a, $str; st.shared.u32 [tile], 1; ret; }
            .func count() { red.global.add.u32 [counter], 1; ret; }
            .entry alone() { call middle; ret; }
            .entry counts() { call count; ret; }
        ";
        let module = kernel(text, "alone");
        let name = |item: &Item| match item {
            Item::Function(Function { name, line, .. }) | Item::Variable(Variable { name, line, .. }) => {
                format!("{name}:{}", line.0)
            }
            other => panic!("{other:?}"),
        };
        let names: Vec<_> = module.items.iter().map(name).collect();
        assert_eq!(names, ["$str:6", "tile:7", "leaf:8", "middle:9", "leaf:10", "alone:12"]);
        assert_eq!(parse(&module.to_string()).unwrap(), module);
    }

    #[test]
    fn a_kernel_takes_only_the_names_of_what_was_inlined_into_it() {
        let strings_with = |label: &str| {
            let text = format!(
                ".version 8.0\n.target sm_80\n.entry k() {{\n.loc 1 2 3, function_name {label}, inlined_at 1 9 1\nret; }}\n\
                 .section .debug_str {{\na:\n.b8 1,0\nb:\n.b8 2,0\nc:\n.b8 3,0\n}}\n"
            );
            kernel(&text, "k").section(".debug_str").unwrap().data.clone()
        };
        assert_eq!(strings_with("b"), [Datum::Label("b".into()), Datum::Bytes(vec![2, 0])]);
        assert_eq!(strings_with("a+2").len(), 6);
    }
}
