//! Runs batches under `ptxsan run`, and judges its reports.
//!
//! A miss is a result. A false report, a wrong one, a wrong value and a hang are failures.

use std::fs;
use std::path::Path;
use std::process::Command;

use ptxsan_test_toolkit::{assemble, files};
use serde_json::Value;

use crate::Result;
use crate::batch::{Batch, Ran};
use crate::cases::{Effect, Fault, Kernel, Space};
use crate::source::line_of;

pub struct Ptxsan<'a> {
    pub command: &'a Path,
    pub device: &'a str,
}

/// What ptxsan wrote about one process.
struct Said {
    findings: Vec<Value>,
    summary: Value,
}

impl Ptxsan<'_> {
    fn run(&self, batch: &mut Batch, options: &[&str]) -> Result<(Ran, Said)> {
        let report = tempfile::NamedTempFile::new()?;
        let mut tool = Command::new(self.command);
        tool.args(["run", "--device", self.device, "--report"]).arg(report.path()).args(options).arg("--");
        let ran = batch.run_under(&tool)?;
        let mut findings =
            serde_json::Deserializer::from_reader(report).into_iter().collect::<serde_json::Result<Vec<Value>>>()?;
        let summary =
            findings.pop_if(|last| last["type"] == "summary").ok_or_else(|| ran.failure("there is no summary"))?;
        Ok((ran, Said { findings, summary }))
    }

    /// Each twin must give the right values, with no report and nothing left unchecked. With `assembles`, ptxas must
    /// also accept the checked module.
    pub fn run_twins(&self, mut batch: Batch, assembles: bool) -> Result<()> {
        let dumps = tempfile::tempdir()?;
        let (ran, said) = self.run(&mut batch, &["--recover", &format!("--dump-ptx={}", dumps.path().display())])?;
        if !ran.output.status.success()
            || !said.findings.is_empty()
            || said.summary["unchecked"] != Value::Array(vec![])
        {
            return Err(ran.failure("a correct twin did not pass"));
        }
        for dump in files(dumps.path(), "ptx").iter().filter(|_| assembles) {
            assemble(&fs::read_to_string(dump)?);
        }
        Ok(())
    }

    /// Whether each kernel's fault was found.
    pub fn run_faults(&self, mut batch: Batch, recover: bool) -> Result<Vec<(Kernel, bool)>> {
        let (fault, mut verdicts) = (batch.fault.ok_or("the batch has no fault")?, Vec::new());
        while !batch.kernels.is_empty() {
            let (ran, said) = self.run(&mut batch, &["--recover"][..usize::from(recover)])?;
            let mut findings = said.findings;
            // A stray read that is missed may bring in bytes that nothing wrote. That does not name the fault.
            findings.retain(|finding| finding["kind"] != "uninitialized-read");
            for &(kernel, has_ended) in &ran.kernels {
                let mut own: Vec<_> = findings.extract_if(.., |finding| finding["kernel"] == kernel.name()).collect();
                // True of an address outside all objects, but it does not name the one that was meant.
                own.retain(|finding| finding["kind"] != "wild-pointer");
                let is_found = !own.is_empty();
                if let Some(flaw) = own.iter().find_map(|finding| flaw(finding, batch.space, fault, kernel)) {
                    return Err(format!("{}: {flaw}", kernel.name()).into());
                } else if is_found && has_ended != recover {
                    return Err(ran.failure(if recover { "it did not recover" } else { "it did not abort" }));
                } else if !is_found && !has_ended && said.summary["failures"].as_array().is_none_or(Vec::is_empty) {
                    return Err(ran.failure("it stopped, and not for a fault of the device"));
                }
                verdicts.push((kernel, is_found));
            }
            if let Some(finding) = findings.first() {
                return Err(ran.failure(&format!("a report belongs to no case: {finding}")));
            }
        }
        Ok(verdicts)
    }
}

/// What is wrong with a report of this case, if anything is.
fn flaw(finding: &Value, space: Space, fault: Fault, kernel: Kernel) -> Option<String> {
    let kind = if fault <= Fault::Underflow { "out-of-bounds" } else { "use-after-free" };
    let accesses: &[&str] = match kernel.access.shape().0 {
        Effect::Read => &["read"],
        Effect::Write => &["write"],
        Effect::AddInteger | Effect::AddFloat => &["atomic"],
        Effect::Barrier => &["write", "atomic", "read"],
    };
    let line = line_of(kernel.access);
    let is_at_line =
        |frame: &Value| frame["line"] == line && frame["file"].as_str().is_some_and(|file| file.ends_with(".cu"));
    let is_right = finding["kind"] == kind
        && finding["space"] == space.reported()
        && accesses.iter().any(|access| finding["access"] == *access)
        && finding["frames"].as_array().is_some_and(|frames| frames.iter().any(is_at_line));
    (!is_right).then(|| format!("expected {kind}, {}, {accesses:?} and line {line}, in {finding}", space.reported()))
}
