//! Files as earlier releases wrote them keep their meaning. Add to them with each new format; change none.
//!
//! Each `abi-N.ptx` is `fill.cu`, through `nvcc -ptx -lineinfo -arch=sm_80` and `ptxsan instrument --recover`.

use std::fs;
use std::process::Command;

use serde_json::Value;

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");

fn rows(path: impl AsRef<std::path::Path>) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

const MODULES: [&str; 2] = ["abi-1.ptx", "abi-2.ptx"];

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

/// Later releases may add fields, and addresses differ from run to run.
fn has_all_of(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (_, Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| key == "address" || has_all_of(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| has_all_of(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn stored_ptx_gives_the_stored_report() {
    let old = rows(format!("{HERE}/schema-1.jsonl"));
    let new = Value::from(launch(MODULES[0], &[]));
    assert!(has_all_of(&new, &old.clone().into()), "{new:#}");
    // Later modules execute other instructions, so only their finding is the same.
    for module in &MODULES[1..] {
        let new = launch(module, &[]).remove(0);
        assert!(has_all_of(&new, &old[0]), "{module}: {new:#}");
    }
}

#[test]
fn stored_suppressions_still_hide_what_they_hid() {
    let rows = launch(MODULES[0], &["--suppressions", "suppressions-1.txt"]);
    assert_eq!((&rows[0]["object"]["name"], &rows[1]["suppressed"]), (&"marks".into(), &1.into()));
}
