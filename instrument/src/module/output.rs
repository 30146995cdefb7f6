//! The text of the result.

use std::fmt::{Display, Write};

use ptxsan_ptx::{Directive, Function, Item, Module, Name};
use rustc_hash::FxHashMap;

use super::link::Linked;
use crate::emit::Emitted;
use crate::{Instrumented, Origins, SiteTable};

/// A function that has its checks.
pub(super) struct Checked {
    /// With no body.
    pub head: Function,
    pub body: Emitted,
}

/// The functions that take the place of each defined one, by its name.
pub(super) type Replacements = FxHashMap<Name, Vec<Checked>>;

fn write_line(text: &mut String, value: impl Display) {
    writeln!(text, "{value}").expect("a string takes any text");
}

/// A module whose functions stay as they are.
pub(crate) fn unchanged(module: Module, table: SiteTable, has_runtime: bool) -> Instrumented {
    Instrumented { has_runtime, ..replaced(module, table, &Linked::default(), Replacements::default()) }
}

pub(super) fn replaced(
    mut module: Module,
    table: SiteTable,
    linked: &Linked,
    mut replacements: Replacements,
) -> Instrumented {
    let (items, mut origins) = (std::mem::take(&mut module.items), Origins::default());
    let mut ptx = module.to_string();
    let bodies: usize = replacements.values().flatten().map(|checked| checked.body.text.len()).sum();
    ptx.reserve(linked.before.len() + bodies + bodies / 4 + 8192);
    ptx.push_str(&linked.before);
    for item in items {
        let Item::Function(function) = &item else {
            write_line(&mut ptx, item);
            continue;
        };
        match (replacements.get_mut(&function.name).map(Vec::as_mut_slice), &function.body) {
            (Some(all), Some(_)) => {
                for Checked { head, body } in all {
                    write_line(&mut ptx, head.head());
                    ptx.extend(["{\n", &std::mem::take(&mut body.text), "}\n"]);
                    origins.insert(head.name.clone(), std::mem::take(&mut body.origins));
                }
            }
            // A declaration must say what the definition now says.
            (Some(all), None) => {
                // No code names a kernel's copies.
                for Checked { head, .. } in all.iter().take(if function.is_kernel { 1 } else { all.len() }) {
                    let mut head = head.clone();
                    head.directives.retain(
                        |directive| !matches!(directive, Directive::Tuning(name, _) if name.ends_with("maxnreg")),
                    );
                    write_line(&mut ptx, head);
                }
            }
            (_, body) => {
                write_line(&mut ptx, function);
                if let Some(body) = body {
                    origins.insert(function.name.clone(), body.instructions().map(|found| found.line.0).collect());
                }
            }
        }
    }
    ptx.push_str(&linked.after);
    Instrumented { ptx, table, has_runtime: true, origins }
}
