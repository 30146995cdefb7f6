//! Small rewrites that make room for checks, and change no result.

use std::borrow::Cow;

use ptxsan_ptx::{Body, Item, Module, Name, Op, Statement};
use rustc_hash::FxHashSet;

use crate::analysis::access::{is_param_store, overwrites};
use crate::call_graph::{CallGraph, defined};

/// The body to plan checks on, and for each of its statements where it stood in `body`.
///
/// Labels that only debug data refers to are gone, since they would cut the code into tiny blocks. Each `st.param` has
/// moved down to its call or return: PTX allows no branch and no other call between the two, and compilers do put
/// loads there.
pub(crate) fn for_checks(body: &Body) -> (Cow<'_, Body>, Vec<usize>) {
    let is_target = body.referenced_labels();
    let (mut order, mut held) = (Vec::with_capacity(body.statements.len()), Vec::new());
    for (index, statement) in body.statements.iter().enumerate() {
        let must_follow_held = match statement {
            Statement::Label(label) if !is_target[label.0 as usize] => continue,
            Statement::Instruction(instruction) if is_param_store(instruction) => {
                held.push(index);
                continue;
            }
            Statement::Instruction(instruction) => {
                matches!(instruction.op(), Op::Call | Op::Return | Op::Exit | Op::Branch | Op::IndexedBranch)
                    || held
                        .iter()
                        .filter_map(|&store| body.statements[store].instruction())
                        .any(|store| overwrites(instruction, &store.operands))
            }
            other => matches!(other, Statement::Label(_)),
        };
        if must_follow_held {
            order.append(&mut held);
        }
        order.push(index);
    }
    order.append(&mut held);
    if order.iter().copied().eq(0..body.statements.len()) {
        return (Cow::Borrowed(body), order);
    }
    let statements = order.iter().map(|&index| body.statements[index].clone()).collect();
    (Cow::Owned(Body { registers: body.registers.clone(), labels: body.labels.clone(), statements }), order)
}

/// Removes the kernels that neither the host nor any code launches, unless the host launches none.
pub(crate) fn drop_idle_kernels(module: &mut Module, is_launched: &dyn Fn(&str) -> bool) {
    let kernels = defined(module).zip(CallGraph::new(module).nodes).filter(|(function, _)| function.is_kernel);
    let (launched, others): (Vec<_>, Vec<_>) = kernels.partition(|(kernel, _)| is_launched(&kernel.name));
    let idle = others.into_iter().filter(|(_, node)| !launched.is_empty() && !node.is_address_taken);
    let idle: FxHashSet<Name> = idle.map(|(kernel, _)| kernel.name.clone()).collect();
    module.items.retain(|item| !matches!(item, Item::Function(function) if idle.contains(&function.name)));
}

/// Removes the DWARF, which checks would make wrong. Line information stays.
pub(crate) fn drop_dwarf(module: &mut Module) {
    module.items.retain(|item| !matches!(item, Item::Section(section) if section.name != ".debug_str"));
}

/// Removes `debug`, which turns the assembler's optimizer off. The optimizer must then not contract a multiplication and
/// an addition into an `fma`, since that changes results.
pub(crate) fn allow_optimizing(module: &mut Module) {
    if !module.target.iter().any(|word| word == "debug") {
        return;
    }
    module.target.retain(|word| word != "debug");
    for body in module.functions_mut().filter_map(|function| function.body.as_mut()) {
        for statement in &mut body.statements {
            if let Statement::Instruction(instruction) = statement {
                instruction.mnemonic.forbid_contraction();
            }
        }
    }
}
