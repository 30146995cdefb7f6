//! Which items of a module must stay together, as its [rest](super::Part::Rest).

use ptxsan_ptx::op::Space;
use ptxsan_ptx::{
    Body, Extractor, Function, Initial, Instruction, Item, Linkage, Op, Operand, StateSpace, Statement, Variable,
};

use super::{is_literal, is_unique};
use crate::analysis::Analysis;
use crate::analysis::symbols::{self, Objects};
use crate::plan::{Subject, measured_from};
use crate::prepare;

/// Whether the host can look the function up. The rest has a copy of it for that.
pub(super) fn is_unified(item: &Item) -> bool {
    matches!(item, Item::Function(function) if function.attribute.is_some())
}

/// Whether it is a constant, or may load any. An address in `.const` counts from the start of one bank, so all these stay
/// in the image or all go to the rest.
pub(super) fn uses_bank(item: &Item) -> bool {
    match item {
        Item::Variable(variable) => variable.space == StateSpace::Const,
        Item::Function(Function { body: Some(body), .. }) => {
            body.instructions().any(|it| it.op().access().is_some_and(|access| access.space == Space::Const))
        }
        _ => false,
    }
}

/// For each item, whether no other part can have it.
pub(super) fn members(whole: &Extractor, image_keeps_variables: bool) -> Vec<bool> {
    let items = &whole.module().items;
    let is_variable = |item: usize| variable(whole, item).is_some_and(is_unique);
    let mut of_bank = Vec::from_iter((0..items.len()).filter(|&item| uses_bank(&items[item])));
    let mut users = vec![Vec::new(); items.len()];
    (0..items.len()).for_each(|user| whole.references(user).iter().for_each(|&used| users[used].push(user)));

    let is_seed = |&item: &usize| is_bound(whole, item) || !image_keeps_variables && is_variable(item);
    let mut joining = Vec::from_iter((0..items.len()).filter(is_seed));
    let mut needed = Vec::from_iter((0..items.len()).filter(|&item| is_unified(&items[item])));
    let (mut is_member, mut is_needed) = (vec![false; items.len()], vec![false; items.len()]);
    // What uses a member is one too, and so is each variable that the rest needs. Of a function, it can take a copy.
    while !(joining.is_empty() && needed.is_empty()) {
        if let Some(item) = joining.pop().filter(|&item| !std::mem::replace(&mut is_member[item], true)) {
            joining.extend(&users[item]);
            needed.push(item);
            if of_bank.binary_search(&item).is_ok() {
                joining.append(&mut of_bank);
            }
        }
        if let Some(item) = needed.pop().filter(|&item| !std::mem::replace(&mut is_needed[item], true)) {
            needed.extend(whole.references(item));
            joining.extend(is_variable(item).then_some(item));
        }
    }
    is_member
}

fn variable(whole: &Extractor, item: usize) -> Option<&Variable> {
    if let Item::Variable(variable) = &whole.module().items[item] { Some(variable) } else { None }
}

/// Whether the item belongs to the rest, whatever uses it and whatever it uses.
pub(super) fn is_bound(whole: &Extractor, item: usize) -> bool {
    match &whole.module().items[item] {
        Item::Variable(variable) => {
            is_unique(variable) && variable.linkage == Linkage::Extern || points_into_other_part(whole, variable)
        }
        Item::Function(function @ Function { body: Some(body), .. }) => {
            let is_bound = |statement: &Statement| match statement {
                Statement::Prototype(..) | Statement::CallTargets(..) => true,
                // Nothing can look it up.
                Statement::Variable(variable) => is_unique(variable) || points_into_other_part(whole, variable),
                Statement::Instruction(instruction) => {
                    takes_function_address(whole, instruction) || prefetches_constant(instruction)
                }
                _ => false,
            };
            body.statements.iter().any(is_bound) || stores_distance(whole, item, function, body)
        }
        _ => false,
    }
}

/// Whether its initializer has an address that differs between the image and an entry: of a function, or across the line
/// between literals, which entries copy, and variables, which they do not.
fn points_into_other_part(whole: &Extractor, holder: &Variable) -> bool {
    holder.initializer.iter().flatten().any(|initial| {
        let Initial::Address(to) = initial else { return false };
        let is_alike = |&item: &usize| variable(whole, item).is_some_and(|it| is_literal(it) == is_literal(holder));
        !whole.named(&to.symbol).iter().all(is_alike)
    })
}

fn takes_function_address(whole: &Extractor, instruction: &Instruction) -> bool {
    let is_function = |name: &str| whole.named(name).first().is_some_and(|&item| variable(whole, item).is_none());
    instruction.op() != Op::Call
        && instruction.operands.iter().any(|operand| matches!(operand, Operand::Symbol(name, _) if is_function(name)))
}

/// An entry that imports constants has only their loads redirected.
fn prefetches_constant(instruction: &Instruction) -> bool {
    instruction.op() == Op::CacheHint && instruction.mnemonic.space() == Space::Const
}

/// Whether it stores the distance between two variables. The checks of every kernel that uses those must know that.
fn stores_distance(whole: &Extractor, item: usize, function: &Function, body: &Body) -> bool {
    let variables = || whole.references(item).iter().filter_map(|&item| variable(whole, item));
    variables().filter(|it| is_unique(it)).nth(1).is_some() && {
        let (objects, (body, _)): (Objects, _) = (symbols::of_variables(variables()), prepare::for_checks(body));
        let analysis = Analysis::new(function, &body, &objects, &[], &|_| None);
        measured_from(&Subject { id: 0, function, body: &body, analysis: &analysis }).next().is_some()
    }
}
