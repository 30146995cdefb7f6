//! One kernel of a module, with all that it refers to, as a module of its own.
//!
//! A library such as Thrust puts thousands of kernels in a module, of which a program launches a few.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::link::for_each_reference;
use crate::*;

/// How NVVM's names start for the strings and tables that it makes, which nothing writes or looks up.
const LITERALS: [&str; 3] = ["$str", "__unnamed_", "__cudart_"];

/// A module, indexed for [`Extractor::kernel`].
pub struct Extractor {
    module: Module,
    /// The items that declare or define each name.
    items: FxHashMap<Name, Vec<usize>>,
}

impl Extractor {
    /// Parses and indexes a module.
    pub fn new(text: &str) -> Result<Self, ParseError> {
        let (module, mut items) = (parse(text)?, FxHashMap::<Name, Vec<usize>>::default());
        for (index, item) in module.items.iter().enumerate() {
            if let Item::Function(Function { name, .. })
            | Item::Variable(Variable { name, .. })
            | Item::Alias { alias: name, .. } = item
            {
                items.entry(name.clone()).or_default().push(index);
            }
        }
        Ok(Self { module, items })
    }

    /// `None` if there is no such kernel, or if it would not do the same by itself: it shares a variable or a
    /// function's address with the rest, or its lines are in DWARF that describes the whole.
    pub fn kernel(&self, name: &str) -> Option<Module> {
        let Module { version, target, address_size, items } = &self.module;
        let mut pending = self.items.get(name)?.clone();
        let is_kernel = |&index: &usize| matches!(items[index], Item::Function(Function { is_kernel: true, .. }));
        if !pending.iter().any(is_kernel) || target.iter().any(|word| word == "debug") {
            return None;
        }
        let mut reached = BTreeSet::new();
        while let Some(index) = pending.pop() {
            if reached.insert(index) {
                if self.shares_state(&items[index]) {
                    return None;
                }
                let mut follow = |name: &mut Name| pending.extend(self.items.get(name).into_iter().flatten());
                for_each_reference(&mut items[index].clone(), &mut follow);
            }
        }
        let is_kept = |(index, item): &(usize, &Item)| match item {
            Item::Function(_) | Item::Variable(_) | Item::Alias { .. } => reached.contains(index),
            Item::Section(section) => section.name == ".debug_str",
            Item::File { .. } | Item::Pragma(_) => true,
        };
        let items = items.iter().enumerate().filter(is_kept).map(|(_, item)| item.clone()).collect();
        Some(Module { version: *version, target: target.clone(), address_size: *address_size, items })
    }

    fn shares_state(&self, item: &Item) -> bool {
        let is_shared = |variable: &Variable| {
            !matches!(variable.space, StateSpace::Shared | StateSpace::Local | StateSpace::Param)
                && !LITERALS.iter().any(|start| variable.name.starts_with(start))
        };
        match item {
            Item::Variable(variable) => is_shared(variable),
            Item::Function(Function { body: Some(body), .. }) => {
                body.statements.iter().any(|statement| match statement {
                    Statement::Prototype(..) | Statement::CallTargets(..) => true,
                    Statement::Variable(variable) => is_shared(variable),
                    Statement::Instruction(instruction) => {
                        instruction.op() != crate::Op::Call
                            && instruction.operands.iter().any(|it| self.is_function(it))
                    }
                    _ => false,
                })
            }
            _ => false,
        }
    }

    fn is_function(&self, operand: &Operand) -> bool {
        let Operand::Symbol(name, _) = operand else { return false };
        self.items.get(name).is_some_and(|items| !matches!(self.module.items[items[0]], Item::Variable(_)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &str = "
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
        .entry points() { .reg .u64 %a; mov.u64 %a, leaf; ret; }
        .entry jumps(.param .u64 p) { .reg .u64 %a; ld.param.u64 %a, [p]; t: .callprototype _ (); call %a, (), t; ret; }
    ";

    #[test]
    fn a_kernel_takes_along_what_it_reaches_and_keeps_its_lines() {
        let module = Extractor::new(MODULE).unwrap().kernel("alone").unwrap();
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
    fn a_kernel_that_shares_a_variable_or_a_functions_address_stays() {
        let extractor = Extractor::new(MODULE).unwrap();
        for name in ["counts", "points", "jumps", "middle", "absent"] {
            assert_eq!(extractor.kernel(name), None, "{name}");
        }
    }
}
