//! How the chain of live objects gets through a function pointer.
//!
//! A function whose address is taken must keep its signature, since the pointer may reach another module. So its body
//! moves to `NAME$checked`, which also takes a chain, and `NAME` becomes a *thunk* that calls that with an open chain. A
//! call through a pointer goes to the *dispatcher* for its signature. That calls the `$checked` form if the pointer is
//! one of the module's thunks, and otherwise makes the original call.

use std::fmt::Write;

use ptxsan_abi::check::live::Chain;
use ptxsan_ptx::{Function, Name, StateSpace, Type, Variable};

use super::context::CHAIN;
use crate::plan::{Signature, extended_name};

const POINTER: &str = "__ptxsan_pointer";
/// A register for each size of which parameters are copied.
const REGISTERS: &str =
    "\t.reg .b16 %san8_, %san16_;\n\t.reg .b32 %san32_;\n\t.reg .b64 %san64_, %chain_, %pointer_, %target_;\n";

macro_rules! line {
    ($text:expr, $($format:tt)*) => {
        writeln!($text, $($format)*).expect("a string takes any text")
    };
}

/// The parameter that comes before a chained function's own.
pub(crate) fn chain_param() -> Variable {
    Variable::scalar(StateSpace::Param, Type::B64, CHAIN.into())
}

/// Copies one `.param` variable to another of the same shape.
fn copy(text: &mut String, to: &str, from: &str, shape: &Variable) {
    let bytes = 1 << (shape.alignment() | shape.size() | 8).trailing_zeros();
    for offset in (0..shape.size()).step_by(bytes) {
        let bits = 8 * bytes;
        line!(
            text,
            "\tld.param.b{bits} %san{bits}_, [{from}+{offset}];\n\tst.param.b{bits} [{to}+{offset}], %san{bits}_;"
        );
    }
}

/// A call that passes on `chain`, if any, and the function's `params`, and returns the callee's results as its own.
fn forward(
    text: &mut String,
    results: &[Variable],
    params: &[Variable],
    chain: Option<&str>,
    callee: &str,
    prototype: &str,
) {
    // A register can be passed as it is.
    let passed = |own: &Variable| {
        if own.space == StateSpace::Reg { own.name.clone() } else { Name::from(format!("{}$copy", own.name)) }
    };
    let in_memory = |own: &&Variable| own.space != StateSpace::Reg;
    text.push_str("\t{\n");
    for own in results.iter().chain(params).filter(in_memory) {
        line!(text, "\t{};", Variable { name: passed(own), pointer: None, ..own.clone() });
    }
    params.iter().filter(in_memory).for_each(|own| copy(text, &passed(own), &own.name, own));
    let names = |all: &[Variable]| all.iter().map(passed).collect::<Vec<_>>();
    let returned = if results.is_empty() { String::new() } else { format!("({}), ", names(results).join(", ")) };
    let arguments: Vec<Name> = chain.map(Name::from).into_iter().chain(names(params)).collect();
    line!(text, "\tcall {returned}{callee}, ({}){prototype};", arguments.join(", "));
    results.iter().filter(in_memory).for_each(|own| copy(text, &own.name, &passed(own), own));
    text.push_str("\t}\n\tret;\n");
}

/// The body of the thunk that stands in for `function`.
pub(crate) fn thunk(function: &Function) -> String {
    let (mut text, open) = (String::from(REGISTERS), Chain::OPEN.0.to_string());
    forward(&mut text, &function.results, &function.params, Some(&open), &extended_name(&function.name), "");
    text
}

/// The head and the body of a dispatcher, which knows the thunks of these `targets`.
pub(crate) fn dispatcher<'a>(
    name: &Name,
    signature: &Signature,
    targets: impl Iterator<Item = &'a Name>,
) -> (Function, String) {
    let Signature { results, params } = signature;
    let mut text = format!("{REGISTERS}\t.reg .pred %known_;\n");
    line!(text, "\tld.param.u64 %chain_, [{CHAIN}];\n\tld.param.u64 %pointer_, [{POINTER}];\n\tmov.u64 %target_, 0;");
    for target in targets {
        line!(text, "\tmov.u64 %san64_, {target};\n\tsetp.eq.u64 %known_, %san64_, %pointer_;");
        line!(text, "\t@%known_ mov.u64 %target_, {};", extended_name(target));
    }
    let declared = |all: &mut dyn Iterator<Item = &Variable>| {
        all.map(|own| Variable { name: "_".into(), ..own.clone() }.to_string()).collect::<Vec<_>>().join(", ")
    };
    let returned = declared(&mut results.iter());
    line!(text, "$chained: .callprototype ({returned}) _ ({});", declared(&mut [chain_param()].iter().chain(params)));
    line!(text, "$plain: .callprototype ({returned}) _ ({});", declared(&mut params.iter()));
    line!(text, "\tsetp.ne.u64 %known_, %target_, 0;\n\t@!%known_ bra $unknown;");
    forward(&mut text, results, params, Some("%chain_"), "%target_", ", $chained");
    text.push_str("$unknown:\n");
    forward(&mut text, results, params, None, "%pointer_", ", $plain");

    let added = [chain_param(), Variable::scalar(StateSpace::Param, Type::B64, POINTER.into())];
    let params = added.into_iter().chain(params.iter().cloned()).collect();
    (Function { name: name.clone(), results: results.clone(), params, ..Function::default() }, text)
}
