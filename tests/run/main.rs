//! `ptxsan run`, on programs that nvcc built. The corpus has its own script.

mod allocators;
mod api_errors;
mod arenas;
mod clusters;
mod cmake;
mod compute_sanitizer;
mod costs;
mod cublas;
mod descriptors;
mod device_heap;
mod driver_api;
mod early_ends;
mod endless;
mod exporters;
mod flags;
mod freed;
mod graph_entries;
mod hopper;
mod llvm;
mod loading;
mod outputs;
mod panics;
mod permissions;
mod pools;
mod processes;
mod races;
mod recursion;
mod runtime_api;
mod rust;
mod specialized;
mod speculation;
mod static_runtime;
mod stream_order;
mod stress;
mod uninitialized;
mod variables;
mod warnings;
mod xml;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use ptxsan_test_toolkit::{nvcc, repository};
use serde_json::{Value, json};

const CHECKABLE: [&str; 5] = ["-arch=sm_80", "-lineinfo", "-g", "-cudart", "shared"];

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/run/programs").join(name)
}

fn example(path: &str) -> PathBuf {
    repository().join("examples").join(path)
}

/// The first block of code in this language that holds `text`, on a page of the docs.
fn block(page: &str, language: &str, text: &str) -> String {
    let page = fs::read_to_string(repository().join(format!("docs/{page}.md"))).unwrap();
    let fence = format!("```{language}\n");
    let blocks = page.split(&fence).skip(1).filter_map(|rest| Some(rest.split_once("```")?.0.to_owned()));
    blocks.into_iter().find(|block| block.contains(text)).unwrap()
}

/// The command, with the `ptxsan` under test first on its `PATH`.
fn with_ptxsan(mut command: Command) -> Command {
    let folder = Path::new(env!("CARGO_BIN_EXE_ptxsan")).parent().unwrap();
    command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    command.env("PTXSAN_CACHE_DIR", cache()).env("PTXSAN_OPTIONS", "device=cpu");
    command
}

#[track_caller]
fn assert_marked(file: &str, line: u64, marker: &str) {
    let text = fs::read_to_string(file).unwrap();
    let line = text.lines().nth(line as usize - 1).unwrap();
    assert!(line.ends_with(&format!("// @{marker}")), "{line}");
}

/// What follows `@` on the innermost of these frames' lines in a program.
fn mark(program: &str, frames: &Value) -> String {
    let is_own = |it: &&Value| it["file"].as_str().is_some_and(|it| it.ends_with(program));
    let line = frames.as_array().into_iter().flatten().find(is_own).and_then(|it| it["line"].as_u64());
    let text = fs::read_to_string(source(program)).unwrap();
    line.and_then(|line| text.lines().nth(line as usize - 1)?.split_once(" @")).map_or("", |(_, mark)| mark).into()
}

fn build(name: &str, more_flags: &[&str]) -> PathBuf {
    nvcc(&source(name), &[&CHECKABLE, more_flags].concat())
}

/// The program of scenarios.
fn runtime() -> PathBuf {
    build("runtime.cu", &[])
}

fn cache() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")
}

/// `ptxsan run OPTIONS`, on the CPU device unless they say otherwise.
fn ptxsan_run(options: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ptxsan"));
    command.env("PTXSAN_CACHE_DIR", cache()).env_remove("PTXSAN_OPTIONS");
    command.args(["run", "--device", "cpu"]).args(options.split_whitespace());
    command
}

/// Runs these scenarios of `runtime.cu`.
fn scenarios(options: &str, names: &str) -> Ran {
    run(ptxsan_run(options), runtime(), names.split_whitespace())
}

/// Runs these scenarios of `verdicts.cu`.
fn verdicts(options: &str, names: &str) -> Ran {
    run(ptxsan_run(options), build("verdicts.cu", &[]), names.split_whitespace())
}

fn run(mut command: Command, program: impl AsRef<OsStr>, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Ran {
    let report = tempfile::NamedTempFile::new().unwrap();
    let output = command.arg("--report").arg(report.path()).arg(program).args(args).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    // Shown when a test fails.
    println!("{command:?}\n{stdout}{stderr}");
    Ran::of(output.status, stdout, stderr, report.path())
}

struct Ran {
    status: ExitStatus,
    stdout: String,
    stderr: String,
    findings: Vec<Value>,
    warnings: Vec<Value>,
    summaries: Vec<Value>,
    report: String,
}

impl Ran {
    fn of(status: ExitStatus, stdout: String, stderr: String, report: &Path) -> Self {
        let report = fs::read_to_string(report).unwrap();
        let rows = report.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let [findings, warnings, summaries] =
            ["finding", "warning", "summary"].map(|wanted| rows.clone().filter(|row| row["type"] == wanted).collect());
        Self { status, stdout, stderr, findings, warnings, summaries, report }
    }

    /// The status and the output of `ptxsan report` on this run's file.
    fn merged(&self, format: &str) -> (i32, String) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &self.report).unwrap();
        let mut command = with_ptxsan(Command::new("ptxsan"));
        let output = command.args(["report", "--format", format]).arg(file.path()).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    }

    #[track_caller]
    fn summary(&self) -> &Value {
        assert_eq!(self.summaries.len(), 1);
        &self.summaries[0]
    }

    fn kinds(&self) -> Vec<&str> {
        self.findings.iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
    }

    /// The values of `field` in one of the summary's lists.
    fn listed(&self, list: &str, field: &str) -> Vec<&str> {
        self.summary()[list].as_array().into_iter().flatten().map(|entry| entry[field].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn assert_passed(&self) -> &Self {
        assert_eq!((self.status.code(), self.kinds(), self.stdout.lines().last()), (Some(0), vec![], Some("ok")));
        self
    }

    #[track_caller]
    fn assert_clean(&self) -> &Self {
        assert_eq!(self.assert_passed().listed("unchecked", "kernel"), [""; 0]);
        assert_eq!(self.warnings, [""; 0]);
        self
    }

    /// The one finding is of this kind, and its innermost line in `programs/` or `examples/` ends with `// @marker`.
    #[track_caller]
    fn assert_found(&self, kind: &str, marker: &str) -> &Value {
        assert_eq!((self.status.code(), self.kinds()), (Some(1), vec![kind]));
        let frames = self.findings[0]["frames"].as_array().unwrap();
        let is_ours = |file: &str| file.contains("/programs/") || file.contains("/examples/");
        let frame = frames.iter().find(|frame| frame["file"].as_str().is_some_and(is_ours));
        let frame = frame.expect("a frame is in the program");
        assert_marked(frame["file"].as_str().unwrap(), frame["line"].as_u64().unwrap(), marker);
        &self.findings[0]
    }

    #[track_caller]
    fn assert_says(&self, status: i32, text: &str) -> &Self {
        assert_eq!(self.status.code(), Some(status));
        assert!(self.stderr.contains(text));
        self
    }
}
