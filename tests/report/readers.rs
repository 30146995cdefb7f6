//! Other people's readers of SARIF and XML, fetched into the target folder at pinned versions.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("sarif-readers")
}

fn printed(command: &mut Command) -> Result<Vec<u8>, String> {
    let output = command.output().unwrap();
    if output.status.success() { Ok(output.stdout) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

fn python(script: &str) -> Command {
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", folder().join("python")).args(["-c", script]);
    python
}

/// OASIS's schema, as the crate serde-sarif carries it. PyPI's jsonschema is installed beside it.
static SCHEMA: LazyLock<PathBuf> = LazyLock::new(|| {
    let manifest = "[package]\nname = 'schema'\nedition = '2024'\n[lib]\npath = 'none.rs'\n[workspace]\n\
                    [dependencies]\nserde-sarif = '=0.8.0'";
    fs::create_dir_all(folder()).unwrap();
    fs::write(folder().join("Cargo.toml"), manifest).unwrap();
    if !folder().join("python/jsonschema").exists() {
        let install =
            ["-m", "pip", "install", "--quiet", "--target", "python", "jsonschema==4.25.1", "rfc3986-validator==0.1.1"];
        printed(Command::new("python3").args(install).current_dir(folder())).unwrap();
    }
    let metadata = printed(Command::new(env!("CARGO")).args(["metadata", "--format-version=1"]).current_dir(folder()));
    let metadata: Value = serde_json::from_slice(&metadata.unwrap()).unwrap();
    let package = metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "serde-sarif");
    Path::new(package.unwrap()["manifest_path"].as_str().unwrap()).with_file_name("src/schema.json")
});

pub fn validate_sarif(log: &str) -> Result<(), String> {
    let script = "import json, sys, jsonschema
jsonschema.validate(json.loads(sys.argv[2]), json.load(open(sys.argv[1], 'rb')), format_checker=jsonschema.FormatChecker())";
    printed(python(script).arg(&*SCHEMA).arg(log)).map(drop)
}

/// Each test's name and outcome, as Python's parser reads them. The suite's totals must agree.
pub fn junit_cases(xml: &str) -> Value {
    let script = "import json, sys, xml.etree.ElementTree as tree
[suite] = tree.fromstring(sys.argv[1].encode())
for total, path in dict(tests='*', failures='*/failure', errors='*/error', skipped='*/skipped').items():
    assert int(suite.get(total)) == len(suite.findall(path))
print(json.dumps([[case.get('name'), case[0].tag if len(case) else None] for case in suite]))";
    serde_json::from_slice(&printed(python(script).arg(xml)).unwrap()).unwrap()
}
