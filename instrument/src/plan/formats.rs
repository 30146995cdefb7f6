//! The calls to `vprintf` that need no check: most have a literal format with no `%s`.

use ptxsan_ptx::{Constant, Initial, Module, Name, Variable};
use rustc_hash::FxHashSet;

use super::{Planner, Subject};
use crate::analysis::values::Field;

fn is_plain_format(variable: &Variable) -> bool {
    let Some(initials) = variable.initializer.as_ref().filter(|_| variable.ty.size() == 1) else { return false };
    let byte = |initial: &Initial| if let Initial::Constant(Constant::Int(byte)) = initial { *byte as u8 } else { 0 };
    let text: Vec<u8> = initials.iter().map(byte).take_while(|&byte| byte != 0).collect();
    let is_string =
        |conversion: &[u8]| conversion.iter().find(|byte| !b"-+ #.*0123456789hl".contains(byte)) == Some(&b's');
    (text.len() as u64) < variable.size() && !text.split(|&byte| byte == b'%').skip(1).any(is_string)
}

/// The variables that start out as a format which reads no string.
pub(crate) fn plain_formats(module: &Module) -> FxHashSet<Name> {
    module.variables().filter(|variable| is_plain_format(variable)).map(|variable| variable.name.clone()).collect()
}

impl Planner<'_> {
    pub(super) fn has_plain_format(&self, subject: &Subject<'_>, call: usize) -> bool {
        let format = subject.analysis.values.argument(call, Field { param: 0, offset: 0 });
        let fact = format.map(|format| subject.analysis.provenance.fact(format)).filter(|fact| fact.exact == Some(0));
        fact.and_then(|fact| subject.object(fact.root?)).is_some_and(|object| self.plain_formats.contains(&object.name))
    }
}
