//! Has ptxas judge a module, and reads its registers and spills.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use crate::cache::{cached, run};

/// Panics unless ptxas assembles `ptx` for sm_80 and sm_90; for sm_90 alone if that is the module's own target.
///
/// Unless the run [is complete](crate::is_complete), that is for sm_90 alone, and without the optimizer, which for a
/// checked module takes most of ptxas's time. In the GPU bundle it does nothing: there the driver assembles the module.
pub fn assemble(ptx: &str) {
    if crate::prebuilt().is_some() {
        return;
    }
    let target = ptx.lines().find_map(|line| line.trim_start().strip_prefix(".target")).unwrap_or_default();
    let architectures: &[&str] = match target.split(',').next().unwrap_or_default().trim() {
        "sm_90a" => &["sm_90a"],
        "sm_90" => &["sm_90"],
        _ if !crate::is_complete() => &["sm_90"],
        _ => &["sm_80", "sm_90"],
    };
    let quick = (!crate::is_complete()).then_some("--Ofast-compile=max");
    for architecture in architectures {
        assembled(ptx, architecture, quick.as_slice());
    }
}

/// Panics unless ptxas assembles `ptx` as relocatable code, as `nvcc -rdc` has it do.
pub fn assemble_relocatable(ptx: &str) {
    assembled(ptx, "sm_90", &["--compile-only"]);
}

/// How many times ptxas says that it gives up some performance, such as the pipelining of `wgmma`.
pub fn performance_notices(ptx: &str, architecture: &str) -> usize {
    let log = fs::read_to_string(assembled(ptx, architecture, &[]).join("log")).expect("the cache can be read");
    log.matches("(C75").count()
}

/// The least time of three runs of ptxas.
pub fn assembling_time(ptx: &str, architecture: &str) -> Duration {
    let module = tempfile::Builder::new().suffix(".ptx").tempfile().expect("a temporary file can be made");
    fs::write(&module, ptx).expect("a temporary file can be written");
    let time = |_| {
        let start = Instant::now();
        run(Command::new(crate::tool("ptxas")).args(["-arch", architecture, "-o", "/dev/null"]).arg(module.path()));
        start.elapsed()
    };
    (0..3).map(time).min().unwrap_or_default()
}

pub(crate) fn cubin(ptx: &str, architecture: &str) -> PathBuf {
    assembled(ptx, architecture, &[]).join("cubin")
}

/// What ptxas gives one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resources {
    /// For each thread.
    pub registers: u32,
    /// The bytes that the entry's own code stores for want of registers.
    pub spilled: u32,
}

const COMPILE_TIME_MODE: &str = "-sanitize=memcheck";

/// What ptxas gives each entry of `ptx` on `architecture`, such as `sm_90`.
pub fn resources(ptx: &str, architecture: &str) -> BTreeMap<String, Resources> {
    resources_in(&assembled(ptx, architecture, &[]))
}

/// As [`resources`], in NVIDIA's compile-time mode.
pub fn resources_under_memcheck(ptx: &str, architecture: &str) -> BTreeMap<String, Resources> {
    resources_in(&assembled(ptx, architecture, &[COMPILE_TIME_MODE]))
}

/// The registers per thread that ptxas gives each entry of `ptx` on `architecture`.
pub fn registers(ptx: &str, architecture: &str) -> BTreeMap<String, u32> {
    resources(ptx, architecture).into_iter().map(|(name, resources)| (name, resources.registers)).collect()
}

/// The cubin of `ptx` in NVIDIA's compile-time mode. It runs only under compute-sanitizer.
pub fn cubin_under_memcheck(ptx: &str, architecture: &str) -> PathBuf {
    assembled(ptx, architecture, &[COMPILE_TIME_MODE]).join("cubin")
}

fn resources_in(assembled: &Path) -> BTreeMap<String, Resources> {
    let log = fs::read_to_string(assembled.join("log")).expect("the cache can be read");
    let before = |text: &str, unit: &str| text.split_once(unit)?.0.rsplit(' ').next()?.parse().ok();
    let entry = |text: &str| {
        let (name, rest) = text.split_once('\'')?;
        let own = rest.split_once(&format!("Function properties for {name}\n"))?.1;
        let resources =
            Resources { registers: before(own, " registers")?, spilled: before(own, " bytes spill stores")? };
        Some((name.to_owned(), resources))
    };
    let entries = log.split("Compiling entry function '").skip(1);
    entries.map(|text| entry(text).unwrap_or_else(|| panic!("no register count in ptxas's log:\n{text}"))).collect()
}

/// A folder with ptxas's `log` and `cubin`.
fn assembled(ptx: &str, architecture: &str, flags: &[&str]) -> PathBuf {
    cached("assembled", (ptx, architecture, flags), |folder| {
        // Outside the unfinished folder, so that a refused module stays where the message says it is.
        let module = folder.ancestors().nth(2).expect("the folder is inside the cache").join("module.ptx");
        fs::create_dir(folder).and_then(|()| fs::write(&module, ptx)).expect("the cache can be written");
        let mut ptxas = Command::new(crate::tool("ptxas"));
        let log =
            run(ptxas.args(flags).args(["-v", "-arch", architecture, "-o"]).arg(folder.join("cubin")).arg(&module));
        fs::remove_file(module).and_then(|()| fs::write(folder.join("log"), log)).expect("the cache can be written");
    })
}

#[cfg(test)]
mod tests {
    const EMPTY: &str = ".version 7.0\n.target sm_52\n.address_size 64\n.entry a() { ret; }\n.entry b() { ret; }\n";

    #[test]
    fn counts_the_registers_of_each_entry() {
        assert_eq!(super::registers(EMPTY, "sm_90").into_keys().collect::<Vec<_>>(), ["a", "b"]);
    }

    #[test]
    fn counts_spills() {
        let loads: String = (0..64).map(|at| format!("ld.volatile.u32 %r{at}, [%p+{}];\n", 4 * at)).collect();
        let stores: String = (0..64).rev().map(|at| format!("st.volatile.u32 [%p], %r{at};\n")).collect();
        let spilled = |cap: u32| {
            let head = format!(".entry c(.param .u64 p) .maxnreg {cap} {{ .reg .b32 %r<64>; .reg .b64 %p;");
            let ptx = format!("{EMPTY}{head} ld.param.u64 %p, [p];\n{loads}{stores} ret; }}");
            super::resources(&ptx, "sm_90")["c"].spilled
        };
        assert_eq!((spilled(32) > 0, spilled(128)), (true, 0));
    }

    #[test]
    #[should_panic(expected = "line 4")]
    fn a_refused_module_fails_the_test() {
        super::assemble(&EMPTY.replace("ret", "retire"));
    }
}
