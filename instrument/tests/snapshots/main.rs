//! Snapshots of instrumented PTX: each module of `in/` has its site table and its checked code in `out/`.
//!
//! `INSTA_UPDATE=always cargo test --workspace --test snapshots` rewrites them.

use std::fs;
use std::path::Path;

use ptxsan_instrument::{Checks, Instrumented, Options, SiteTable, instrument};
use ptxsan_ptx::{Item, Module};
use ptxsan_test_toolkit::{assemble, files};

/// The inputs that are also instrumented in another mode than the default, by the suffix of that snapshot.
const OTHER_MODES: [(&str, Checks, bool, &[&str]); 2] = [
    ("recover", Checks::Inline, true, &["global", "atomics", "async_copy", "mbarrier", "matrix"]),
    ("calls", Checks::Calls, false, &["global", "spaces"]),
];

/// The name of each snapshot, its input, and what the instrumenter makes of that.
fn cases() -> impl Iterator<Item = (String, Module, Instrumented)> {
    files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots/in"), "ptx").into_iter().flat_map(|path| {
        let (name, text) = (path.file_stem().unwrap().to_str().unwrap(), fs::read_to_string(&path).unwrap());
        let case = |name, options| (name, ptxsan_ptx::parse(&text).unwrap(), instrument(&text, &options).unwrap());
        let mut cases = vec![case(name.to_owned(), Options::default())];
        for (suffix, checks, recover, _) in OTHER_MODES.into_iter().filter(|mode| mode.3.contains(&name)) {
            cases.push(case(format!("{name}-{suffix}"), Options { checks, recover, ..Options::default() }));
        }
        cases
    })
}

/// The input's functions and variables and the copies made of them, without the linked runtime and the encoded table.
fn own_code(input: &Module, output: &str) -> String {
    let own: Vec<_> = input.functions().map(|it| &it.name).chain(input.variables().map(|it| &it.name)).collect();
    let is_own = |name: &str| own.iter().any(|own| *own == name || name.starts_with(&format!("{own}$")));
    let mut module = ptxsan_ptx::parse(output).unwrap();
    module.items.retain(|item| match item {
        Item::Function(function) => is_own(&function.name),
        Item::Variable(variable) => is_own(&variable.name),
        _ => false,
    });
    module.to_string()
}

/// A line for each symbol, each site and each property of a kernel.
fn readable(table: &SiteTable) -> String {
    let mut lines = Vec::new();
    for (index, symbol) in table.symbols.iter().enumerate() {
        lines.push(format!("symbol {index}: {:?} {}, {} bytes", symbol.kind, symbol.name, symbol.size));
    }
    for (site, stack) in (1..).map(|site| (site, table.stack(site, 0))).take_while(|(_, it)| !it.frames.is_empty()) {
        let frames =
            stack.frames.iter().map(|it| format!("{} at {}:{}", it.function, it.file.unwrap_or("PTX"), it.line));
        let param = stack.param.map(|param| format!("parameter {param}"));
        let symbol = table.symbol_at(site).map(|symbol| format!("symbol {}", symbol.name));
        lines.push(format!("site {site}: {}", frames.chain(param).chain(symbol).collect::<Vec<_>>().join(", ")));
    }
    for kernel in &table.kernels {
        lines.push(format!("kernel {}:", kernel.name));
        let properties = serde_json::to_value(kernel).unwrap();
        for (key, value) in properties.as_object().unwrap() {
            if !matches!(key.as_str(), "name" | "params") && !matches!(&*value.to_string(), "null" | "false" | "[]") {
                lines.push(format!("  {key}: {}", value.to_string().replace('"', "")));
            }
        }
    }
    lines.iter().map(|line| format!("// {line}\n")).collect()
}

#[test]
fn the_output_matches_its_snapshot() {
    insta::with_settings!({ snapshot_path => "out", prepend_module_to_snapshot => false, omit_expression => true }, {
        for (name, input, Instrumented { ptx, table, .. }) in cases() {
            insta::assert_snapshot!(name, readable(&table) + &own_code(&input, &ptx));
        }
    });
}

#[test]
fn ptxas_assembles_the_output() {
    // ptxas does not know that module's instructions either.
    cases().filter(|(name, ..)| name != "unknown").for_each(|(.., checked)| assemble(&checked.ptx));
}
