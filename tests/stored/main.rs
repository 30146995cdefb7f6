//! Files as earlier releases wrote them keep their meaning. Add to them with each new format; change none.
//!
//! Each `.ptx` file is `fill.cu`, through `nvcc -ptx -lineinfo -arch=sm_80` and `ptxsan instrument --recover`.

use std::fs;
use std::process::Command;

use ptxsan_test_toolkit::with_abi;
use serde_json::Value;

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");

fn rows(path: impl AsRef<std::path::Path>) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

const WITH_ORIGINAL: &str = "abi-2-with-original.ptx";
const MODULES: [&str; 2] = ["abi-2.ptx", WITH_ORIGINAL];

fn launch(module: &str, options: &[&str]) -> Vec<Value> {
    let report = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_ptxsan"));
    command
        .current_dir(HERE)
        .args(["launch", module])
        .args("--device cpu --grid 1 --block 6 --arg i32[5] --stats".split(' '));
    let output = command.args(options).arg("--report").arg(report.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", String::from_utf8_lossy(&output.stderr));
    rows(report.path())
}

/// Later releases may add fields. Addresses differ from run to run, and the count of instructions from module to module.
fn has_all_of(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (_, Value::Object(old)) => {
            let varies = |key: &str| matches!(key, "address" | "executed_instructions");
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| varies(key) || has_all_of(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| has_all_of(new, old))
        }
        _ => new == old,
    }
}

fn assert_gives_the_stored_report(module: &str) {
    let new = Value::from(launch(module, &[]));
    assert!(has_all_of(&new, &rows(format!("{HERE}/schema-1.jsonl")).into()), "{module}: {new:#}");
}

#[test]
fn stored_ptx_gives_the_stored_report() {
    MODULES.into_iter().for_each(assert_gives_the_stored_report);
}

#[test]
fn stored_ptx_of_another_abi_is_instrumented_again() {
    let folder = tempfile::tempdir().unwrap();
    let [foreign, renewed] = ["foreign.ptx", "renewed.ptx"].map(|name| folder.path().join(name).display().to_string());
    let stored = fs::read_to_string(format!("{HERE}/{WITH_ORIGINAL}")).unwrap();
    fs::write(&foreign, with_abi(&stored, 99)).unwrap();
    assert_gives_the_stored_report(&foreign);

    let mut instrument = Command::new(env!("CARGO_BIN_EXE_ptxsan"));
    assert!(instrument.args(["instrument", &foreign, "-o", &renewed]).status().unwrap().success());
    fs::write(&foreign, with_abi(&fs::read_to_string(renewed).unwrap(), 99)).unwrap();
    assert_gives_the_stored_report(&foreign);
}

#[test]
fn stored_suppressions_still_hide_what_they_hid() {
    let rows = launch(MODULES[0], &["--suppressions", "suppressions-1.txt"]);
    assert_eq!((&rows[0]["object"]["name"], &rows[1]["suppressed"]), (&"marks".into(), &1.into()));
}
