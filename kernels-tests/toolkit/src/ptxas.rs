//! Has ptxas judge a module, and reads its register counts.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::cache::{cached, run};

/// Panics unless ptxas assembles `ptx` for sm_80 and sm_90; for sm_90 alone if that is the module's own target.
///
/// In the GPU bundle it does nothing: there the driver assembles the module.
pub fn assemble(ptx: &str) {
    if crate::prebuilt().is_some() {
        return;
    }
    let target = ptx.lines().find_map(|line| line.trim_start().strip_prefix(".target")).unwrap_or_default();
    let architectures: &[&str] = match target.split(',').next().unwrap_or_default().trim() {
        "sm_90a" => &["sm_90a"],
        "sm_90" => &["sm_90"],
        _ => &["sm_80", "sm_90"],
    };
    for architecture in architectures {
        verbose_log(ptx, architecture);
    }
}

/// The registers per thread that ptxas gives each entry of `ptx` on `architecture`, such as `sm_90`.
pub fn registers(ptx: &str, architecture: &str) -> BTreeMap<String, u32> {
    let log = verbose_log(ptx, architecture);
    let entry = |text: &str| {
        let (name, rest) = text.split_once('\'')?;
        let (count, _) = rest.split_once("Used ")?.1.split_once(" registers")?;
        Some((name.to_owned(), count.parse().ok()?))
    };
    let entries = log.split("Compiling entry function '").skip(1);
    entries.map(|text| entry(text).unwrap_or_else(|| panic!("no register count in ptxas's log:\n{text}"))).collect()
}

fn verbose_log(ptx: &str, architecture: &str) -> String {
    let log = cached("ptxas.log", (ptx, architecture), |log| {
        // Outside the unfinished folder, so that a refused module stays where the message says it is.
        let module = log.ancestors().nth(2).expect("the log is inside the cache").join("module.ptx");
        fs::write(&module, ptx).expect("the cache can be written");
        let mut ptxas = Command::new(crate::tool("ptxas"));
        let text = run(ptxas.args(["-v", "-arch", architecture, "-o"]).arg(log.with_extension("cubin")).arg(&module));
        fs::remove_file(module).and_then(|()| fs::write(log, text)).expect("the cache can be written");
    });
    fs::read_to_string(log).expect("the cache can be read")
}

#[cfg(test)]
mod tests {
    const EMPTY: &str = ".version 7.0\n.target sm_52\n.address_size 64\n.entry a() { ret; }\n.entry b() { ret; }\n";

    #[test]
    fn counts_the_registers_of_each_entry() {
        assert_eq!(super::registers(EMPTY, "sm_90").into_keys().collect::<Vec<_>>(), ["a", "b"]);
    }

    #[test]
    #[should_panic(expected = "line 4")]
    fn a_refused_module_fails_the_test() {
        super::assemble(&EMPTY.replace("ret", "retire"));
    }
}
